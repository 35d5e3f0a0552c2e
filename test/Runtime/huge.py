# Inputs and outputs of over 2^31 elements, most of whose pages are one and the same.
# REQUIRES: numpy
# RUN: %python %s %t

import ctypes
import mmap
import os

import checkpoints as c
import numpy as np
import qfuse
from harness import distance, libc, rng, scratch

WIDE, NARROW, KEPT = 4096, 32, 600
ROWS, PIECE, MAP_FIXED = 2**31 // WIDE + KEPT, 1 << 24, 0x10


def make_huge():
    """Just the last rows, which start at the element 2^31, have pages of their own."""
    memory = mmap.mmap(-1, 4 * ROWS * WIDE, mmap.MAP_PRIVATE | 0x4000)  # MAP_NORESERVE
    array, piece = np.frombuffer(memory, np.float32), os.memfd_create("piece")
    os.truncate(piece, PIECE)
    for start in range(array.ctypes.data, array.ctypes.data + 4 * 2**31, PIECE):
        flags = mmap.MAP_SHARED | MAP_FIXED | mmap.MAP_POPULATE
        assert (
            libc.mmap(
                ctypes.c_void_p(start), ctypes.c_size_t(PIECE), 3, flags, piece, ctypes.c_long(0)
            )
            != -1
        )
    return array.reshape(ROWS, WIDE)


layers = {"up": c.mlx(WIDE, NARROW, 4, 32), "down": c.mlx(NARROW, WIDE, 4, 32)}
folder = c.save(
    scratch / "model", {"quantization": {"bits": 4, "group_size": 32}}, c.tensors_of(layers)
)
model = qfuse.load(qfuse.compile(folder, scratch / "model.so").object)
x, y = np.zeros((ROWS, NARROW), np.float32), make_huge()
x[-KEPT:] = rng.normal(size=(KEPT, NARROW))

model.linear("up", x, out=y)
assert distance(y[-KEPT:], x[-KEPT:] @ layers["up"].weight.T) < 1e-2 and not y[:KEPT].any()
model.linear("down", y, out=x)
assert distance(x[-KEPT:], y[-KEPT:] @ layers["down"].weight.T) < 1e-2 and not x[:-KEPT].any()
