"""The machine's limits, and the traffic that keeps weights out of its caches."""

import ctypes
import threading
import time
from collections.abc import Hashable, Iterable

from .native import allocate, load_loops, pointer

# Weights are cold once this much else has been read.
COLD_BYTES = 1 << 30
READ_BYTES = 1 << 25
# Each names a loop of Loops.c.
READ_STREAMS = ("1", "2", "4", "4Prefetched", "8")
# About 3 ms.
PEAK_STEPS = 800_000


class Memory:
    """Counts the bytes that all engines read, and adds reads of its own where they are too few."""

    def __init__(self) -> None:
        self.ring = allocate(COLD_BYTES).reshape(-1, READ_BYTES)
        self.ring.fill(0x5A)
        self.turn = self.traffic = 0
        self.last_read: dict[Hashable, int] = {}

    def read(self, streams: str) -> float:
        """Seconds per byte, for the part of the ring that was read longest ago."""
        self.turn, self.traffic = self.turn + 1, self.traffic + READ_BYTES
        loop = getattr(load_loops(), f"read{streams}")
        arguments = pointer(self.ring[self.turn % len(self.ring)]), ctypes.c_int64(READ_BYTES)
        start = time.perf_counter()
        loop(*arguments)
        return (time.perf_counter() - start) / READ_BYTES

    def take_cold(self, matrices: Iterable[Hashable], size: int) -> None:
        """For matrices of `size` bytes that are about to be read. New ones count as just read."""
        matrices = list(matrices)
        latest = max(self.last_read.get(matrix, self.traffic) for matrix in matrices)
        while self.traffic - latest < COLD_BYTES:
            self.read(streams="2")
        self.note(matrices, size)

    def note(self, matrices: Iterable[Hashable], size: int) -> None:
        for matrix in matrices:
            self.traffic += size
            self.last_read[matrix] = self.traffic


def time_peak(kind: str, isa: str, threads: int = 1, steps: int = PEAK_STEPS) -> float:
    """Seconds per operation, of independent `dot` or `fma` instructions."""
    loop = getattr(load_loops(), kind + isa.capitalize())
    loop.restype, count = ctypes.c_int64, ctypes.c_int64(steps)
    others = [threading.Thread(target=loop, args=(count,)) for _ in range(threads - 1)]
    start = time.perf_counter()
    for thread in others:
        thread.start()
    operations: int = loop(count)
    for thread in others:
        thread.join()
    return (time.perf_counter() - start) / (operations * threads)
