# REQUIRES: numpy
# RUN: %python %s %t
"""What C forbids is safe from Python: shared contexts, late calls, and replaced libraries."""

import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import qfuse
from decoders import TOKENS, save_decoder
from harness import compile_decoder, scratch
from references import check_fails

model = compile_decoder(save_decoder(scratch / "llama", "llama"), threads=1)

# Calls take turns, so just as many succeed as there is room for, and in some order.
piece, shared = TOKENS[:50], qfuse.Context(model, 250)
expected = {shared.eval(piece).logits.tobytes() for _ in range(5)}
barrier = threading.Barrier(8)


def append(_):
    barrier.wait()
    try:
        return shared.eval(piece).logits.tobytes()
    except qfuse.Error as error:
        return error.status


def exchange(pair):
    for _ in range(200):
        pair[0].copy_from(pair[1])


with ThreadPoolExecutor(8) as pool:
    for _ in range(5):
        shared.rewind()
        assert set(pool.map(append, range(8))) == {*expected, qfuse.Status.CONTEXT_FULL}
        assert len(shared) == 250
    other = qfuse.Context(model, 250)
    list(pool.map(exchange, [(shared, other), (other, shared)]))
    assert len(shared) == len(other)

shared.rewind()
check_fails("'cancel'", shared.eval, piece, cancel=shared.rewind)
assert len(shared) == 0


class Owner:
    """In a cycle, its model is closed before it hears of its own end."""

    def __del__(self):
        try:
            self.context.eval(piece)
        except qfuse.Error as error:
            errors.append(error)


owner, errors = Owner(), []
owner.cycle, owner.context = owner, qfuse.Context(qfuse.load(model.path), 99)
del owner
gc.collect()
assert len(errors) == 1

# `cp` writes into the file that is there, whether or not a model has it open.
newer, path = compile_decoder(save_decoder(scratch / "qwen", "qwen3")), scratch / "copy.so"
for source in (model, newer):
    for suffix in (".so", ".qfw"):
        shutil.copyfile(source.path.with_suffix(suffix), path.with_suffix(suffix))
    copy = qfuse.Model(path, name=source.path.stem)
    path.write_bytes(path.read_bytes()[:20_000])
    found, wanted = (qfuse.Context(m, 50).eval(piece).logits for m in (copy, source))
    assert np.array_equal(found, wanted)
    del copy
check_fails("it is truncated", qfuse.load, path, status=qfuse.Status.CANNOT_READ)
