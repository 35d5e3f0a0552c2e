# REQUIRES: numpy
# RUN: %python %s %t
"""LongRoPE, whose keys all change at 48 tokens here, and GPT-2's table of 96 positions."""

import warnings

import numpy as np
from harness import compile_decoder, scratch
from qfuse import Context, Status
from references import LIMIT, Case, check_fails, worst_row

case = Case("phi3")
model = compile_decoder(case.folder, "--activations=f32")
case.check(model)
tokens, expected = case.expected["tokens"], case.expected["logits"][-1:]


def check(context, end, wanted):
    assert worst_row(context.eval(tokens[len(context) : end]).logits, wanted) <= LIMIT


# A context crosses that length in both directions, also as a copy and from a file.
context, other = Context(model, 90), Context(model, 90)
check(context, 40, case.expected["short"])
context.save(scratch / "short.qfc")
other.copy_from(context)
for token in tokens[40:60]:
    context.eval([token])
check(context, 90, expected)
check(other, 90, expected)
context.rewind(39)
check(context, 40, case.expected["short"])
other.load(scratch / "short.qfc")
check(other, 90, expected)

# A cancelled crossing leaves the tokens, whose keys are then made again.
check_fails("cancel", context.eval, tokens[40:], cancel=lambda: True, status=Status.CANCELLED)
assert len(context) == 40
context.save(scratch / "lost.qfc")
other.load(scratch / "lost.qfc")
check(other, 90, expected)
context.rewind(39)
check(context, 40, case.expected["short"])

context.rewind()
context.eval(embeddings=np.ones((3, model.hidden_size)))
check_fails("cannot be made again", context.eval, tokens[:50])

case = Case("gpt2")
model = compile_decoder(case.folder, "--activations=f32")
case.check(model)
context = Context(model, 200)
context.eval([5] * 96)
warnings.filterwarnings("ignore", "the tokens go past")
check_fails("only 96 positions", context.eval, [5], status=Status.CONTEXT_FULL)
check_fails(
    "only 96 positions", Context(model, 9).eval, [5], positions=[96], status=Status.CONTEXT_FULL
)
