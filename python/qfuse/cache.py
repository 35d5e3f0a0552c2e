"""The folder of compiled models and calibrations. Each is a folder, timed by its last use."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

from .errors import Error

_DEFAULT_GB = 50
_PARTIAL = ".qfuse-partial-"


def find_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qfuse"
    return Path(os.environ.get("QFUSE_CACHE") or default).absolute()


def find_limit_bytes() -> float:
    text = os.environ.get("QFUSE_CACHE_GB") or str(_DEFAULT_GB)
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise Error(f"QFUSE_CACHE_GB is '{text}', expected a number of gigabytes")
    return float(text) * 1e9


def _sweep() -> None:
    """Removes what killed compilations left."""
    for partial in find_root().glob(_PARTIAL + "*"):
        # A lock that is held, or another user's folder, is no reason to fail.
        with contextlib.suppress(OSError), open(partial / "lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove(partial)


@contextlib.contextmanager
def hold() -> Iterator[None]:
    """Keeps other threads and processes from adding or removing entries, and tidies up."""
    find_root().mkdir(parents=True, exist_ok=True)
    descriptor = os.open(find_root(), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        _sweep()
        yield
    finally:
        # Closing alone would leave the lock with any process that was forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def list_entries() -> list[Path]:
    """The last used comes first. QFUSE_CACHE may name a folder that holds other things too."""
    patterns = ["[0-9a-f]" * 16 + name for name in ("/model.[sq][of]*", "/calibration")]
    found = {file.parent for pattern in patterns for file in find_root().glob(pattern)}
    return sorted(filter(_is_idle, found), key=lambda entry: -entry.stat().st_mtime_ns)


def _is_idle(entry: Path) -> bool:
    """The compiler locks a calibration while it uses it."""
    try:
        descriptor = os.open(entry, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True


def name_calibration(entry: Path) -> str:
    try:
        record = (entry / "calibration").read_bytes().partition(b"\n")[0]
        return f"calibration of {json.loads(record)['source']}"
    except (OSError, LookupError, TypeError, ValueError):
        return "?"


def measure_bytes(entry: Path) -> int:
    return sum(file.stat().st_size for file in entry.iterdir())


def remove(folder: Path) -> None:
    """A process that has the model open keeps its weights."""
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)


def trim(limit_bytes: float, kept: Path) -> None:
    """Removes the entries that were used longest ago."""
    sizes = {entry: measure_bytes(entry) for entry in list_entries()}
    for entry in reversed(list(sizes)):
        if entry != kept and sum(sizes.values()) > limit_bytes:
            remove(entry)
            del sizes[entry]


@contextlib.contextmanager
def _unwind_before_dying() -> Iterator[None]:
    """A signal that would end the process at once does so after the block has cleaned up."""
    caught: list[int] = []

    def unwind(number: int, _frame: FrameType | None) -> None:
        caught.append(number)
        if len(caught) == 1:
            raise SystemExit(128 + number)

    is_main = threading.current_thread() is threading.main_thread()
    ending = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM) if is_main else ()
    taken = [number for number in ending if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if caught:
            signal.raise_signal(caught[0])


@contextlib.contextmanager
def make_partial() -> Iterator[Path]:
    """A folder to compile in, whose lock tells `_sweep` that its owner lives."""
    with _unwind_before_dying(), contextlib.ExitStack() as stack:
        with hold():
            partial = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=find_root()))
            stack.callback(shutil.rmtree, partial, ignore_errors=True)
            fcntl.flock(stack.enter_context(open(partial / "lock", "a")), fcntl.LOCK_EX)
        yield partial
