# REQUIRES: numpy
# RUN: %python %s %t
"""Chunks, threads, rewinding, copying and errors all leave the very same logits."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from decoders import VOCABULARY, save_decoder
from harness import GPU, compile_decoder, distance, failure, qfuse, scratch
from qfuse import Context, Error, Model, Status, eval_greedy

folder = save_decoder(scratch / "model", "qwen2")
model = compile_decoder(folder, "--activations=f32", "--outputs=logits,hidden:2", threads=3)
assert (model.vocabulary_size, model.hidden_size, model.stop_tokens) == (VOCABULARY, 64, [2])
tokens = np.random.default_rng(0).integers(0, VOCABULARY, 1100)
whole = Context(model, 1100).eval(tokens, all_logits=True)


def check(context, end):
    """Appends up to `end`."""
    start = len(context)
    output = context.eval(tokens[start:end])
    assert len(context) == end
    assert distance(output.logits[0], whole.logits[end - 1]) <= 1e-3, (start, end)
    assert distance(output.hidden[2], whole.hidden[2][start:end]) <= 1e-3, (start, end)


def check_fails(status, message, call):
    try:
        call()
    except Error as error:
        assert error.status == status and message in str(error), error
    else:
        raise AssertionError(message)


model.warm_up(3)
chosen = eval_greedy([(Context(model, 9), tokens[:count]) for count in (5, 1)])
assert chosen == list(whole.logits[[4, 0]].argmax(axis=1))

# Every tile of rows, and calls that end on and beside a block and a chunk.
context = Context(model, 1100)
for end in itertools.accumulate([1, 2, 3, 4, 5, 7, 8, 9, 24, 1, 1, 513, 512, 10]):
    check(context, end)
assert 0 <= context.nbytes - 1100 * model.bytes_per_token <= 64 * model.bytes_per_token + 8192

alone = Context(Model(model.path, threads=1), 1100).eval(tokens, all_logits=True)
assert np.array_equal(alone.logits, whole.logits)

# What a rewound context once held must not show, even if it is NaN.
context.rewind(100)
assert "not finite" in failure(context.eval, embeddings=np.full((50, 64), np.nan))
context.rewind(100)
check(context, 101)
check(context, 130)

small = Context(model, 140)
small.eval(tokens[::-1][:140])
small.copy_from(context)
check(small, 131)
check(context, 150)

invalid, full = Status.INVALID_ARGUMENT, Status.CONTEXT_FULL
check_fails(full, "room for 9 of its 140 tokens, and not for 10", lambda: small.eval(tokens[:10]))
check_fails(full, "not for 150", lambda: small.copy_from(context))
check_fails(invalid, "tokens[1] is 67, outside the vocabulary of 67", lambda: small.eval([0, 67]))
check_fails(invalid, "tokens[0] is -1", lambda: small.eval([-1]))
check_fails(invalid, "positions[0] is negative", lambda: small.eval([0], positions=[-1]))
check_fails(invalid, "no last one", lambda: small.eval([]))
check_fails(invalid, "cannot rewind a context of 131 tokens to 132", lambda: small.rewind(132))
check_fails(invalid, "max_tokens", lambda: Context(model, 0))
stranger = Context(Model(model.path, threads=1), 10)
check_fails(invalid, "different models", lambda: small.copy_from(stranger))
check(small, 140)

polls = itertools.count()
Context(model, 600).eval(tokens[:600], cancel=lambda: next(polls) < 0)
total = next(polls)
assert total >= 2 if GPU else total > 2 * 3 * 5  # A GPU is asked between submissions.
for limit in (0, total // 4, total - 1):
    polls = itertools.count()
    stop = lambda polls=polls, limit=limit: next(polls) == limit  # noqa: E731
    check_fails(
        Status.CANCELLED, "cancelled", lambda stop=stop: context.eval(tokens[:600], cancel=stop)
    )
    assert next(polls) == limit + 1 and len(context) == 150
try:
    context.eval(tokens[:600], cancel=lambda: 1 // 0)
except ZeroDivisionError:
    assert len(context) == 150
check(context, 160)


def continue_copy(step):
    own = Context(model, 300)
    own.copy_from(context)
    for end in range(160 + step, 300, step):
        check(own, end)


with ThreadPoolExecutor(4) as threads:
    list(threads.map(continue_copy, [1, 2, 5, 13]))

qfuse("compile", folder, "--layers-only", "-o", scratch / "layers.so")
layers = Model(scratch / "layers.so")
check_fails(Status.NO_FORWARD_PASS, "no forward pass", lambda: Context(layers, 8))
