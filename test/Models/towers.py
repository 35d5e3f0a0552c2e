# REQUIRES: numpy
# RUN: %python %s %t
"""A tower or a language model alone, threads, and what is wrong with images and batches."""

import itertools

import numpy as np
from harness import compile_decoder, qfuse, scratch
from qfuse import Context, Model, Status, Tower
from references import LIMIT, Case, check_fails, worst_row

case, absent = Case("qwen3-vl-sdnq"), Status.NO_FORWARD_PASS
tower = compile_decoder(case.folder, "--activations=f32", "--outputs=image")
text = compile_decoder(case.folder, "--activations=f32", "--outputs=logits")
assert tower.tower == Tower(deepstack_count=2, embedding_size=64, token_side=8, image_side=0)
assert (
    not tower.has_language_model
    and b"embed_tokens" not in tower.path.with_suffix(".qfw").read_bytes()
)
assert text.tower is None and b"visual" not in text.path.with_suffix(".qfw").read_bytes()
assert (text.has_coordinates, text.deepstack_count, text.state_bytes) == (True, 2, 0)
check_fails("no language model", Context, tower, 10, status=absent)
check_fails("no vision tower", text.encode_image, case.pixels("image0"), status=absent)

# One library's features serve the other.
batch = case.batch(tower)
logits = Context(text, 99).eval(**batch, all_logits=True).logits
assert worst_row(logits[case.expected["rows"]], case.expected["logits"]) <= LIMIT

# Calls may end inside an image, and default positions follow a rewind.
context, count = Context(text, 99), len(logits)
for start, end in itertools.pairwise([0, 7, 8, 30, count]):
    piece = {name: rows[start:end] for name, rows in batch.items()}
    assert worst_row(context.eval(**piece, all_logits=True).logits, logits[start:end]) <= 1e-3
copy = Context(text, 99)
for length in (count - 5, 41, 3):
    context.rewind(length)
    copy.copy_from(context)
    for own in (context, copy):
        found = own.eval(batch["tokens"][length : length + 2], all_logits=True).logits
        assert worst_row(found, logits[length : length + 2]) <= 1e-3, length

zeros = np.zeros((1, 3), int)
check_fails("the coordinates of token 0 must be from 0", context.eval, [5], coordinates=zeros - 1)
check_fails("coordinates", context.eval, [5], coordinates=zeros, positions=[0])
check_fails(
    "'coordinates' has the shape (3,), expected (1, 3)", context.eval, [5], coordinates=zeros[0]
)
check_fails("expected (1, 2, 64)", context.eval, [5], deepstack=np.zeros((1, 64)))
check_fails("tokens[0] is -1", context.eval, [-1], deepstack=np.zeros((1, 2, 64)))
assert len(context) == 5

large = case.features(tower, "image2")
for threads in (1, 5):
    assert np.array_equal(case.features(Model(tower.path, threads), "image2"), large)
assert np.isfinite(tower.encode_image(np.ones((8, 8, 3))).embeddings).all()
for shape, message in (
    ((8, 12, 3), "must be a multiple of 8"),
    ((0, 8, 3), "must be a multiple of 8"),
    ((3, 8, 8), "(height, width, 3)"),
):
    check_fails(message, tower.encode_image, np.zeros(shape))
check_fails("holds uint8", tower.encode_image, case.expected["image0"])
for limit in (0, 5):
    stop = iter([False] * limit + [True]).__next__
    check_fails(
        "cancelled", tower.encode_image, case.pixels("image2"), cancel=stop, status=Status.CANCELLED
    )
assert np.array_equal(case.features(tower, "image2"), large)

# With no --outputs, a checkpoint gives all that it has.
intern = compile_decoder(Case("internvl-rms-tower").folder)
assert intern.tower == Tower(0, 64, 12, 36) and not intern.has_language_model
check_fails("36", intern.encode_image, np.zeros((24, 36, 3)))

for name, outputs, message in (
    ("qwen3.5-mlx", "logits,image", "vision tower"),
    ("step3.5-mlx", "image", "vision tower"),
    ("qwen3-vl-tower", "logits", "language model"),
):
    flags = [f"--outputs={outputs}", "-o", scratch / "refused.o"]
    error = qfuse("compile", Case(name).folder, *flags, status=1).stderr
    assert message in error, error
