# REQUIRES: numpy
# RUN: %python %s %t
"""Contexts with a recurrent state: chunks, threads, copies, errors and generating."""

import itertools

import numpy as np
from harness import compile_decoder, failure
from qfuse import Context, Model, Status
from qfuse.generation import Generator
from qfuse.sampling import Sampler
from references import Case, check_fails, worst_row

case = Case("qwen3.5-mlx")
model = compile_decoder(case.folder, "--activations=f32", threads=3)
case.check(model)
tokens = np.tile(case.expected["tokens"], 2)
whole = Context(model, 1200).eval(tokens, all_logits=True).logits
# Three layers of four heads of 24 x 32, and the last three inputs of their convolutions.
assert model.state_bytes >= 3 * 4 * (4 * 24 * 32 + 3 * 224)


def check(context, end):
    """Appends up to `end`."""
    start = len(context)
    logits = context.eval(tokens[start:end], all_logits=True).logits
    assert len(context) == end and worst_row(logits, whole[start:end]) <= 1e-3, (start, end)


# Calls shorter than the convolution, and calls that end on and beside a chunk.
context = Context(model, 1200)
for end in itertools.accumulate([1, 1, 2, 3, 4, 5, 7, 8, 9, 24, 1, 513, 512, 2, 10]):
    check(context, end)
assert context.nbytes >= 1200 * model.bytes_per_token + model.state_bytes

for threads in (1, 5):
    other = Context(Model(model.path, threads=threads), 1200)
    assert np.array_equal(other.eval(tokens, all_logits=True).logits, whole), threads

# A NaN leaves the state as it was, and nothing outlasts a reset.
assert "not finite" in failure(context.eval, embeddings=np.full((5, 64), np.nan))
check(context, 1105)
context.rewind()
check(context, 100)

check_fails("qfuse_context_mark", context.rewind, 99)
context.rewind(100)
check(context, 101)

# A copy replaces the state, and the two then go their own ways.
copy = Context(model, 140)
copy.eval(tokens[::-1][:140])
copy.copy_from(context)
context.eval(tokens[::-1][:30])
check(copy, 102)
context.copy_from(copy)
check(copy, 130)
check(context, 110)
copy.copy_from(Context(model, 1))
check(copy, 130)

check_fails("not for 11", copy.eval, tokens[:11], status=Status.CONTEXT_FULL)
check_fails("tokens[1] is 67", copy.eval, [0, 67])
check(copy, 140)

# Cancelled in a call's first chunk and in its last, after the state has moved on.
for count in (1, 600):
    polls = itertools.count()
    Context(model, 600).eval(tokens[:count], cancel=lambda polls=polls: next(polls) < 0)
    total = next(polls)
    for limit in (0, total // 3, total - 1):
        length, answers = len(context), iter([False] * limit + [True])
        stop = answers.__next__
        check_fails("cancelled", context.eval, tokens[:count], cancel=stop, status=Status.CANCELLED)
        assert len(context) == length
        check(context, length + 2)


class Recorder(Sampler):
    def __call__(self, logits, *others):
        self.logits = logits
        return super().__call__(logits, *others)


generator = Generator(Context(model, 99), Recorder(), stop_tokens=[])


def check_generated(prompt, evaluated, **options):
    answer = list(generator.generate(prompt, 4, **options))
    fresh = Context(model, 99).eval([*prompt, *answer[:-1]]).logits
    assert worst_row(generator.sampler.logits[None], fresh) <= 1e-3
    assert generator.prefill.tokens == evaluated
    return answer


first = list(tokens[:30])
second = [*first, *check_generated(first, 30, unshared=5), 7, 8]
check_generated(second, 3)  # It extends what the context holds.
check_generated([*first[:27], 61, 62], 4)  # From the snapshot, which has 25 tokens.
check_generated([*first[:27], 61, 62], 4, unshared=0)
check_generated([*first[:27], 61, 62], 1)
check_generated([*first[:20], 61], 21)  # From nothing.
check_generated([*first[:20], *tokens[50:70]], 40)  # The old snapshot must be gone.
