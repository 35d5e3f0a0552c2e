# REQUIRES: numpy
# RUN: %python %s %t
"""What contexts take of a cache, and what their files hold."""

import os

import numpy as np
from decoders import VOCABULARY, make, save_decoder
from harness import compile_decoder, qfuse, scratch
from qfuse import Cache, Context, Model, Status, eval_many
from references import check_fails, worst_row

folder = save_decoder(scratch / "model", "mistral", max_position_embeddings=9999)
model = compile_decoder(folder, "--activations=f32")
tokens = np.random.default_rng(0).integers(0, VOCABULARY, 3000)
whole = Context(model, 3000).eval(tokens, all_logits=True).logits
PAGE = 64 * (model.bytes_per_token - 5)


def check(context, end):
    assert worst_row(context.eval(tokens[len(context) : end]).logits, whole[[end - 1]]) <= 1e-3


# A copy takes no page, and a write copies just the last one.
cache = Cache(model, 6 * 64)
first, second, third = (Context(model, 3000, cache=cache) for _ in range(3))
check(first, 200)
second.copy_from(first)
assert (cache.used_bytes, cache.free_tokens) == (4 * PAGE, 128)
check(second, 201)
assert cache.used_bytes == 5 * PAGE
many = [(first, tokens[200:260]), (third, tokens[:1])]
full = "the cache of 384 tokens is full; it gives each context whole pages of 64 (in sequence 1)"
check_fails(full, eval_many, many, status=Status.CONTEXT_FULL)
assert (len(first), len(third), cache.used_bytes) == (200, 0, 5 * PAGE)
check_fails("just once", eval_many, [(first, [1]), (first, [2])])
stranger = Context(Model(model.path, threads=1), 9)
check_fails("first one's model (in sequence 1)", eval_many, [(first, [1]), (stranger, [2])])
check_fails("another model", Context, stranger.model, 9, cache=cache)
assert eval_many([]) == []

# The window is 37. Beside one chunk, a context then holds a page or two for each mark.
cache = Cache(model, 1024)
context = Context(model, 3000, cache=cache)
check_fails("is full", context.eval, tokens, status=Status.CONTEXT_FULL)
context.limit_rewind(10)
context.mark(1000)
check(context, 3000)
assert cache.used_bytes == 2 * PAGE
check_fails("has given that up", context.rewind, 2989)
for length in (2990, 1000):
    context.rewind(length)
    check(context, length + 1)

# Each sequence has the extent of dynamic RoPE, the positions and the mask that it would alone.
dynamic = compile_decoder(save_decoder(scratch / "dynamic", "llama-dynamic"), "--activations=f32")
inputs = [
    {"tokens": tokens[:30], "mask": np.arange(30) % 7 != 3},
    {"embeddings": np.cos(np.arange(5 * 64).reshape(5, 64)), "positions": [0, 1, 2, 3, 40]},
    {"tokens": tokens[:200]},
]
dynamic.max_positions = 999  # Going past them is the point.
together = eval_many([(Context(dynamic, 200), given) for given in inputs], all_logits=True)
for given, output in zip(inputs, together, strict=True):
    alone = Context(dynamic, 200).eval(**given, all_logits=True)
    assert worst_row(output.logits, alone.logits) <= 1e-3

# A file holds nothing of tokens that were rewound, or that are another context's.
path, clean = scratch / "context", Context(model, 99)
clean.eval(tokens[:70])
clean.save(path)
stored = path.read_bytes()
assert stored.startswith(b"qfusec\r\n\1\0") and path.stat().st_mode & 0o777 == 0o600
clean.eval(tokens[::-1][:20])
clean.rewind(70)
clean.save(path)
assert path.read_bytes() == stored


def check_refused(context, message, contents=stored, status=Status.BAD_CONTEXT_FILE):
    path.write_bytes(contents)
    length = len(context)
    check_fails(message, context.load, path, status=status)
    assert len(context) == length


for place in (40, 56, 200, len(stored) // 2, len(stored) - 1):
    damaged = bytearray(stored)
    damaged[place] ^= 4
    check_refused(clean, f"{path}: damaged", damaged)
for size in (20, 4096, len(stored) - 1):
    check_refused(clean, "truncated", stored[:size])
check_refused(clean, "another format version", stored[:8] + b"\2" + stored[9:])
check_refused(clean, "not a context file", b"")
check_refused(Context(model, 69), "not for 70", status=Status.CONTEXT_FULL)
check_refused(Context(dynamic, 99), "another model")
check_refused(Context(compile_decoder(folder, "--cache-type=int8"), 99), "another --cache-type")
check_fails("No such file", clean.load, scratch / "none", status=Status.CANNOT_READ)
check(clean, 71)

# A fine-tune fits the same object, but its keys are others.
weights = folder / "model.safetensors"
gains = make("mistral").layers["model.norm"].weight.astype(np.float32).view(np.uint16)[1::2]
weights.write_bytes(weights.read_bytes().replace(gains.tobytes(), gains[::-1].tobytes()))
qfuse("pack", folder, "--for", model.path)
check_refused(Context(Model(model.path), 99), "other weights")

# Saving replaces only its own files and empty ones, and leaves nothing behind.
notes = scratch / "saved" / "notes.txt"
notes.parent.mkdir()
notes.write_text("mine")
os.mkfifo(notes.with_name("pipe"))
for target in (notes, notes.parent, notes.with_name("pipe")):
    check_fails("is not replaced", clean.save, target, status=Status.CANNOT_WRITE)
check_fails("No such file", clean.save, scratch / "none/context", status=Status.CANNOT_WRITE)
assert notes.read_text() == "mine"
notes.write_text("")
clean.save(notes)
assert sorted(path.name for path in notes.parent.iterdir()) == ["notes.txt", "pipe"]
