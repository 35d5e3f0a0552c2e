# REQUIRES: numpy
# RUN: %python %s %t
"""Drafts grow where they pay, and stop where they do not."""

from decoders import save_decoder
from drafting import Oracle, clock, make_generator
from harness import compile_decoder, scratch
from qfuse.drafters import NGrams

model = compile_decoder(save_decoder(scratch / "llama", "llama"), "--activations=f32")


def pace(drafter, cost, per_guess=0.02):
    """The speed against plain decoding."""
    clock.cost, clock.per_guess = cost, per_guess
    answer = make_generator(model, drafter).generate([5, 6], 245)
    next(answer)
    start = clock.now
    speed = len(list(answer)) / (clock.now - start)
    print(f"{speed:.3f}")
    return speed


def each_row(cost):
    return lambda rows: 1 + cost * (rows - 1)


right, wrong = (lambda _: False), (lambda _: True)
assert pace(Oracle(model, right), each_row(0.1)) > 4 and max(clock.rows) >= 16
# Wrong guesses, dear rows and a dear drafter each end the drafts, but for ever rarer probes.
assert pace(Oracle(model, wrong), each_row(0.1)) > 0.98
assert 0 < sum(rows > 1 for rows in clock.rows[100:]) <= 6
assert pace(Oracle(model, lambda place: place % 2), each_row(1)) > 0.93
assert pace(Oracle(model, right), each_row(0.1), per_guess=1.5) > 0.93
assert pace(Oracle(model, lambda place: place < 60), each_row(0.1)) > 1.5 and max(clock.rows) >= 8
# N-grams are scored without a pass, and need no probes.
assert pace(NGrams(), each_row(1.1)) > 0.97


# Where memory bounds the first rows, they are free. That says nothing about the later ones.
def roofline(rows):
    return max(1, rows / 4)


assert pace(Oracle(model, lambda place: place % 4), roofline, per_guess=0) > 1.2
assert max(clock.rows) <= 8


# Another program interrupts the first pass that has a guess.
def interrupted(rows):
    return 5 if rows > 1 and set(clock.rows[1:]) == {1} else each_row(0.1)(rows)


assert pace(Oracle(model, right), interrupted) > 4
