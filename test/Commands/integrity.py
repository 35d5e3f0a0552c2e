# Weights that are damaged, or are another model's, never give results.
# REQUIRES: numpy
# RUN: %python %s %t %S

import json
import shutil
import sys
from pathlib import Path

import checkpoints as c
import numpy as np
from decoders import save_decoder
from harness import compile_decoder, failure, qfuse, scratch
from qfuse import Context, Error, Model
from weights import Weights, sum_region

INPUTS = Path(sys.argv[2], "Inputs")
TOKENS = [1, 2, 3]


def run(library):
    return Context(Model(library), 8).eval(TOKENS).logits


# Only the mathematics and the stop tokens tell two models of one plan apart.
base = save_decoder(scratch / "base", "llama", eos_token_id=[2, 5])
library = compile_decoder(base).path
weights, packed = library.with_suffix(".qfw"), scratch / "packed.qfw"
whole, expected = weights.read_bytes(), run(library)
for index, (changes, cause) in enumerate(
    (
        ({"rope_theta": 123.0}, "computes differently"),
        ({"rms_norm_eps": 0.01}, "computes differently"),
        ({"eos_token_id": 2}, "stop tokens are [2]"),
    )
):
    other = save_decoder(scratch / str(index), "llama", **{"eos_token_id": [2, 5]} | changes)
    qfuse("compile", other, "-o", scratch / "other.o")
    for source in (other, scratch / "other.qfw"):
        assert cause in qfuse("pack", source, "--for", library, "-o", packed, status=1).stderr
    shutil.copy(scratch / "other.qfw", packed)
    packed.replace(weights)
    assert "belong to another object" in failure(Model, library)

tuned = save_decoder(scratch / "tuned", "llama", eos_token_id=[5, 2], max_position_embeddings=999)
file = tuned / "model.safetensors"
gains = c.encode("BF16", c.load_tensors(file)["model.norm.weight"])
file.write_bytes(file.read_bytes().replace(gains.tobytes(), (gains + 128).tobytes()))
qfuse("pack", tuned, "--for", library)
assert np.array_equal(run(library), 2 * expected)

# Each region has the documented checksum, and damage to it is named.
weights.write_bytes(whole)
assert "match their checksums" in qfuse("verify", weights).stdout
for place, name in (
    (Weights(whole).data_offset, "'lm_head'"),
    (Weights(whole).end - 1, "other array"),
    (64, "'lm_head'"),
):
    damaged = bytearray(whole)
    damaged[place] ^= 1
    packed.write_bytes(damaged)
    packed.replace(weights)
    assert name in qfuse("verify", weights, status=1).stderr
    assert name in qfuse("pack", weights, "--for", library, "-o", packed, status=1).stderr
    context = Context(Model(library), 8)
    for _ in range(2):
        message = failure(context.eval, TOKENS)
        assert name in message and weights.name in message and len(context) == 0

mlx = c.save(scratch / "mlx", {"quantization": {"bits": 4, "group_size": 64}}, {}) / "config.json"
wide = compile_decoder(mlx, "--layer=w=1100x1024", "--random-weights=1").path
stored = Weights(wide.with_suffix(".qfw").read_bytes())
assert len(stored.data) > 1 << 19 and stored.checksums == [sum_region(stored.data), 0]
with wide.with_suffix(".qfw").open("r+b") as file:
    file.seek(-100_000, 2)
    file.write(bytes(16 << 10))
assert "'w' is damaged" in failure(Model(wide).linear, "w", np.ones((1, 1024), np.float32))

# An expert is checked when it is chosen.
library = compile_decoder(INPUTS.parents[1] / "Models/Inputs/qwen3.5-moe-mlx").path
expected, weights = run(library), library.with_suffix(".qfw")
stored = Weights(weights.read_bytes())
experts = [index for index, name in enumerate(stored.names) if "[" in name]
outcomes = set()
for index in experts[:8]:
    damaged = bytearray(stored.bytes)
    damaged[64 + 8 * index] ^= 1
    packed.write_bytes(damaged)
    packed.replace(weights)
    context = Context(Model(library), 8)
    try:
        context.eval(TOKENS[:1])
        outcomes.add("unread")
    except Error as error:
        assert f"'{stored.names[index]}' is damaged" in str(error)
        assert len(context) == 0
        outcomes.add("found")
assert outcomes == {"unread", "found"}

# Format version 1, as release 63836ac wrote it for this checkpoint and x86-64.
old = INPUTS / "version-1.qfw"
library = compile_decoder(INPUTS / "version-1").path
weights = library.with_suffix(".qfw")
qfuse("pack", old, "--for", library, "-o", packed)
assert Weights(old.read_bytes()).version == 1 and packed.read_bytes() == weights.read_bytes()
# Stored files hold this, so it changes only with the format's version.
assert (
    json.loads(Weights(packed.read_bytes()).directory)["computation"]["text"]
    == "7f9b86a096ba247dc94a1dfa53806a20"
)
shutil.copy(old, packed)
packed.replace(weights)
assert "qfuse pack" in failure(Model, library)
assert "qfuse pack" in qfuse("verify", old, status=1).stderr
