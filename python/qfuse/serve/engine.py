"""Continuous batching. One thread owns every sequence, and others reach it through a queue.

A batch has a token of each answer that is under way, and a chunk of the oldest unread prompts.
A job starts once there are pages for its prompt. If answers then outgrow the cache, the youngest
gives up its pages and waits at the head of the queue, to read its tokens again. So the oldest
always ends.
"""

import threading
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any

from ..capi import Model
from ..contexts import Output
from ..drafters import Drafter
from ..errors import Error, Status
from .backend import PAGE_TOKENS, Backend
from .jobs import Job, Run
from .slots import Slot, Slots, count_shared, round_to_pages

# Guesses ride on arithmetic that a pass leaves idle, and more answers than these leave none.
_MOST_DRAFTING = 2

_Batch = dict[Run, dict[str, Any]]


@dataclass
class Load:
    """What the engine last had, for other threads to read. `kept_tokens` counts whole pages."""

    running: int = 0
    waiting: int = 0
    free_tokens: int = 0
    kept_tokens: int = 0
    passes: int = 0
    put_back: int = 0


def _count_needed(batch: _Batch) -> int:
    return sum(run.slot.count_needed(len(inputs["tokens"])) for run, inputs in batch.items())


class Engine:
    """`failure` is the exception that ended it, if one did."""

    def __init__(
        self,
        backend: Backend[Any],
        model: Model,
        *,
        context_tokens: int,
        max_sequences: int,
        chunk_tokens: int,
        make_drafter: Callable[[], Drafter | None] = lambda: None,
    ) -> None:
        """`model` only tells sizes. The backend's cache must hold `context_tokens`."""
        self.context_tokens, self.load = context_tokens, Load(free_tokens=backend.free_tokens)
        self.failure: Exception | None = None
        self._backend, self._slots = backend, Slots(backend, model, context_tokens)
        self._max_sequences, self._chunk_tokens = max_sequences, chunk_tokens
        self._make_drafter = make_drafter
        self._orders: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Run] = {}  # The oldest first.
        self._ending: dict[Job, bool] = {}  # Those to end when they land, and whether to keep them.
        self._flights = self._promised_tokens = 0
        self._is_closing = False
        self._thread = threading.Thread(target=self._work, name="engine", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        """Its prompt has from 1 to `context_tokens` tokens."""
        self._orders.put(partial(self._waiting.append, job))

    def end(self, job: Job, keeps: bool = False) -> None:
        """Frees its sequence, or `keeps` it for later prompts. The job may have ended already."""
        self._orders.put(partial(self._end, job, keeps))

    def close(self) -> None:
        """Waits for the batches in flight. Jobs that have not ended get an error."""
        self._orders.put(partial(setattr, self, "_is_closing", True))
        self._thread.join()

    def _work(self) -> None:
        while not self._is_closing or (self._flights and not self.failure):
            try:
                self._orders.get()()
                while not self._orders.empty():
                    self._orders.get()()
                if not self.failure and not self._is_closing:
                    self._launch()
            except Exception as error:
                traceback.print_exception(error)
                self.failure = self.failure or error
            if self.failure:
                self._abandon(self.failure)
        self._abandon(Error("the engine has been closed", Status.CANCELLED))

    def _abandon(self, error: Exception) -> None:
        for job in (*self._running, *self._waiting):
            job.report(error)
        self._running.clear()
        self._waiting.clear()

    def _measure(self) -> None:
        load = self.load
        load.free_tokens = self._backend.free_tokens
        load.kept_tokens = sum(round_to_pages(slot.length) for slot in self._slots.kept)
        load.running, load.waiting = len(self._running), len(self._waiting)

    def _end(self, job: Job, keeps: bool) -> None:
        if not (run := self._running.get(job)):
            if job in self._waiting:
                self._waiting.remove(job)
        elif run.slot.is_flying:
            self._ending.setdefault(job, keeps)
        else:
            del self._running[job]
            (self._slots.keep if keeps else self._slots.close)(run.slot)

    def _is_worth_waiting(self, job: Job, reach: int, slot: Slot) -> bool:
        """Whether the slot is about to read a page or more that the job could then copy."""
        is_reading = slot.adapter == job.adapter and slot.length < slot.prompt_tokens
        return (
            is_reading and count_shared(slot.ids, job.ids) >= max(reach, slot.length) + PAGE_TOKENS
        )

    def _admit(self) -> Run | None:
        """Starts the first job that waits, if its time has come."""
        if not self._waiting or len(self._running) >= self._max_sequences:
            return None
        job, runs = self._waiting[0], self._running.values()
        source, reach = self._slots.find_source(job.ids, job.adapter, (run.slot for run in runs))
        if (source and source.is_flying) or any(
            self._is_worth_waiting(job, reach, run.slot) for run in runs
        ):
            return None
        if runs:
            # Each answer is left a page to grow into, or the new job would soon be put back.
            needed = round_to_pages(len(job.ids) - reach // PAGE_TOKENS * PAGE_TOKENS)
            needed += sum(run.slot.count_needed(run.unread + PAGE_TOKENS - 1) for run in runs)
            if not self._slots.make_room(needed, source if reach >= PAGE_TOKENS else None):
                return None
            if source not in (*self._slots.kept, *(run.slot for run in runs)):
                source, reach = None, 0
        try:
            drafter = self._make_drafter()
            slot = self._slots.open(job.ids, job.adapter, source, reach, job.ends)
        except Error as error:  # Memory is short, which the end of another job may mend.
            if runs:
                return None
            self._fail(job, error)
            return self._admit()
        if not job.made:
            job.reused_tokens = reach
        run = self._running[job] = Run(job, slot, drafter)
        self._waiting.popleft()
        return run

    def _gather(self) -> _Batch:
        ready = [run for run in self._running.values() if not run.slot.is_flying]
        if suspect := next((run for run in ready if run.is_suspect), None):
            return {suspect: suspect.plan(self._chunk_tokens, False)}
        batch, room = {}, self._chunk_tokens
        readers = (run for run in ready if run.unread > 1)
        while room > 0 and (run := next(readers, None) or self._admit()):
            batch[run] = run.plan(room, False)
            room -= len(batch[run]["tokens"])
        may_draft = not batch and len(self._running) <= _MOST_DRAFTING
        # Equal shares keep every batch in flight busy.
        share = -(-len(self._running) // self._backend.depth)
        writers = [run for run in ready if run.unread == 1][:share]
        return batch | {run: run.plan(1, may_draft) for run in writers}

    def _put_back(self) -> None:
        job = next(reversed(self._running))
        self._end(job, keeps=False)
        self._waiting.appendleft(job)
        self.load.put_back += 1

    def _fit(self, batch: _Batch) -> bool:
        """Finds pages for the batch, which may shrink. False if it must wait for a landing."""
        while not self._slots.make_room(_count_needed(batch) + self._promised_tokens):
            if self._flights:
                return False
            if len(self._running) == 1:  # The count is an upper bound, and one context fits.
                break
            batch.pop(next(reversed(self._running.values())), None)
            self._put_back()
        return True

    def _launch(self) -> None:
        while (
            self._flights < self._backend.depth and (batch := self._gather()) and self._fit(batch)
        ):
            if not batch:
                continue
            needed = _count_needed(batch)
            self._flights += 1
            self._promised_tokens += needed
            for run in batch:
                run.slot.is_flying = True
            self._measure()
            pairs = [(run.slot.trail.context, inputs) for run, inputs in batch.items()]
            land = partial(self._land, batch, needed)
            self._backend.submit(pairs).add_done_callback(partial(self._defer, land))
        if not self._flights:
            self._measure()

    def _defer(self, land: Callable[[Any], None], future: Future[list[Output]]) -> None:
        """Any thread may finish a future."""
        self._orders.put(partial(land, future.exception() or future.result()))

    def _land(self, batch: _Batch, needed: int, result: list[Output] | Exception) -> None:
        self._flights -= 1
        self._promised_tokens -= needed
        self.load.passes += 1
        for run in batch:
            run.slot.is_flying = False
        if isinstance(result, Error):
            self._recover(batch, result)
        elif isinstance(result, Exception):
            raise result
        else:
            for (run, inputs), output in zip(batch.items(), result, strict=True):
                self._advance(run, len(inputs["tokens"]), output)
        for run in batch:
            if run.job in self._ending:
                self._end(run.job, self._ending.pop(run.job))

    def _advance(self, run: Run, count: int, output: Output) -> None:
        try:
            tokens = run.advance(count, output)
        except Error as error:
            self._fail(run.job, error)
            return
        if tokens and tokens[-1].ending:
            self._end(run.job, keeps=True)
            self._measure()  # Before its client can ask.
        for token in tokens:
            run.job.report(token)

    def _fail(self, job: Job, error: Error) -> None:
        self._end(job, keeps=False)
        job.report(error)

    def _recover(self, batch: _Batch, error: Error) -> None:
        """A job fails only by a fault that it has alone."""
        is_short = error.status in (Status.CONTEXT_FULL, Status.NO_RESOURCES)
        if is_short and self._slots.kept:
            self._slots.drop(self._slots.kept[0])
        elif is_short and len(self._running) > 1:
            if not next(reversed(self._running.values())).slot.is_flying:
                self._put_back()
        elif len(batch) > 1:
            for run in batch:
                run.is_suspect = True
        else:
            self._fail(next(iter(batch)).job, error)
