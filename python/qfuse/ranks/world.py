"""The ring of ranks, through mpi4py. A failure of any rank ends them all."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..arguments import describe_error
from ..errors import Error

Value = TypeVar("Value")

# The variables in which MPICH's and Open MPI's launchers give the number of processes.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_WORK_TAG, _BEAT_TAG = 0, 1
_BEAT_SECONDS, _LONGEST_NAP_SECONDS = 0.25, 0.01


def _await(poll: Callable[[], Value | None]) -> Value:
    """MPI's own waiting spins, on a core that another rank of the machine may need. These naps
    lengthen a wait by at most a hundredth."""
    start = time.monotonic()
    while not (found := poll()):
        time.sleep(min((time.monotonic() - start) / 100, _LONGEST_NAP_SECONDS))
    return found


class World:
    """This process among the others. One thread may send while another receives."""

    def __init__(self, timeout_seconds: float) -> None:
        # MPI's start waits for every rank, even one that has ended. An alarm ends this process.
        signal.alarm(math.ceil(timeout_seconds))
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            note = "note: pip install 'qfuse[mpi]', and use the MPI of this mpirun"
            raise Error(f"several ranks need mpi4py: {error}\n{note}") from error
        signal.alarm(0)
        self._all: Any = MPI.COMM_WORLD
        self.rank: int = self._all.Get_rank()
        self.size: int = self._all.Get_size()
        if self.size == 1:
            raise Error("mpi4py has another MPI than the mpirun that started it")
        if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
            raise Error("this MPI was built without MPI_THREAD_MULTIPLE")
        self._previous, self._next = (self.rank - 1) % self.size, (self.rank + 1) % self.size
        self.before_leaving = contextlib.ExitStack()
        self._is_leaving = threading.Event()
        self._heart = self.start(lambda: self._beat(timeout_seconds))

    def send(self, value: object) -> None:
        """To the next rank, in order."""
        _await(self._all.isend(value, self._next, _WORK_TAG).Test)

    def receive(self) -> Any:
        """From the rank before."""
        return _await(lambda: self._all.improbe(self._previous, _WORK_TAG)).recv()

    def gather(self, value: Value) -> list[Value]:
        """Every rank gives one, and gets them all."""
        _await(self._all.Ibarrier().Test)
        return list(self._all.allgather(value))

    @contextlib.contextmanager
    def _abort_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, Error | OSError):
                message = describe_error(error).replace("error:", f"error: rank {self.rank}:", 1)
                print(message, file=sys.stderr, flush=True)
            else:
                traceback.print_exception(error)
            self.abort(1)

    def abort(self, status: int) -> None:
        """Ends every rank."""
        time.sleep(_BEAT_SECONDS)  # After that, mpirun drops what it has yet to print.
        self._all.Abort(status)

    def start(self, work: Callable[[], None]) -> threading.Thread:
        """Runs `work` in a thread whose failure ends the job."""
        thread = threading.Thread(target=self._abort_on_failure()(work), daemon=True)
        thread.start()
        return thread

    def _beat(self, timeout_seconds: float) -> None:
        """mpirun notices a process that ends, but not one that is frozen or cut off. So each rank
        tells the next that it lives, and at last that it leaves."""
        sending, has_left, previous_has_left, silent_beats = None, False, False, 0
        while not (has_left and previous_has_left):
            if not has_left and (not sending or sending.Test()):
                has_left = self._is_leaving.is_set()
                sending = self._all.isend(has_left, self._next, _BEAT_TAG)
            # Beats are counted, since the clock also runs while the whole job is suspended.
            silent_beats += 1
            while message := self._all.improbe(self._previous, _BEAT_TAG):
                previous_has_left, silent_beats = message.recv(), 0
            if not previous_has_left and silent_beats * _BEAT_SECONDS > timeout_seconds:
                raise Error(f"rank {self._previous} has been silent for {timeout_seconds:g} s")
            time.sleep(_BEAT_SECONDS)
        assert sending
        sending.Wait()

    def _leave(self) -> None:
        self.before_leaving.close()
        self.gather(None)
        self._is_leaving.set()
        self._heart.join()


@contextlib.contextmanager
def join(timeout_seconds: float) -> Iterator[World | None]:
    """Gives None, and loads no MPI, unless mpirun has started several processes."""
    if all(os.environ.get(name, "1") == "1" for name in _SIZES):
        yield None
        return
    world = World(timeout_seconds)
    try:
        with world._abort_on_failure():
            yield world
    finally:
        world._leave()
