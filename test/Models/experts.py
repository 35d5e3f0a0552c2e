# REQUIRES: numpy
# RUN: %python %s %t
"""Only the chosen experts' weights are read, and how rows are gathered changes nothing."""

import ctypes
import json
import mmap
import os
import re
import resource
import shutil
import signal
import struct
from pathlib import Path

import numpy as np
from harness import compile_decoder, failure, libc, qfuse, scratch
from qfuse import Context, Model
from references import LIMIT, Case, worst_row

case = Case("step3.5-autoround")
model = compile_decoder(case.folder, "--activations=f32", threads=1)
case.check(model)
tokens, expected = case.expected["tokens"], case.expected["logits"]
whole = Context(model, 600).eval(tokens, all_logits=True).logits

threaded = Context(Model(model.path, threads=5), 600)
assert np.array_equal(threaded.eval(tokens, all_logits=True).logits, whole)
threaded.rewind()
pieces = [threaded.eval(piece, all_logits=True).logits for piece in np.split(tokens, [1, 3, 8, 25])]
assert worst_row(np.concatenate(pieces), whole) <= 1e-3

# A row of NaN has no best experts, and must not send the gathering astray.
assert "not finite" in failure(threaded.eval, embeddings=np.full((3, 128), np.nan))


def is_idle(name):
    """Whether this is a tensor of an expert that the reference did not give the first token."""
    match = re.search(r"layers\.(\d)\.moe\.experts\.(\d)\..*(qweight|scales)", name)
    return match and int(match[2]) not in case.expected["experts"][int(match[1]) - 1, 0]


# Their bytes in the weights file are those that change when their tensors do.
changed = shutil.copytree(case.folder, scratch / "changed")
stored = np.fromfile(changed / "model.safetensors", np.uint8)
start = 8 + struct.unpack_from("<Q", stored)[0]
for name, entry in json.loads(stored[8:start].tobytes()).items():
    if is_idle(name):
        stored[start:][slice(*entry["data_offsets"])] ^= 0x11
stored.tofile(changed / "model.safetensors")
weights = model.path.with_suffix(".qfw")
qfuse("pack", changed, "--for", model.path, "-o", changed / "model.qfw")
differs = np.fromfile(weights, np.uint8) != np.fromfile(changed / "model.qfw", np.uint8)
page = mmap.PAGESIZE
paged = differs[: len(differs) // page * page].reshape(-1, page)
pages = np.flatnonzero((paged.mean(axis=1) > 0.9) & paged[:, 0] & paged[:, -1])
assert len(pages) * page >= differs.sum() / 3


def run_guarded(tokens):
    """The exit code of a process that cannot read those pages."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(str(weights.resolve())):
            for index in pages:
                address = ctypes.c_void_p(int(line.split("-")[0], 16) + int(index) * page)
                assert libc.mprotect(address, page, 0) == 0
    logits = Context(model, 600).eval(tokens).logits
    os._exit(int(not worst_row(logits, expected[:1]) <= LIMIT))


# Repeats of a token see only one value, and so all go to the same experts.
for count in (1, 5, 600):
    assert run_guarded(tokens[:1].repeat(count)) == 0, count
assert run_guarded(tokens) == -signal.SIGSEGV
