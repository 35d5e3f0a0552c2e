# REQUIRES: numpy
# RUN: %python %s %t %cc %root/examples/generate.c
"""The commands, and the example, on a model with a forward pass."""

import json
import subprocess
import sys

import numpy as np
from decoders import LENGTH, TOKENS, save_decoder, save_float_decoder
from harness import compile_decoder, distance, qfuse, scratch
from qfuse import Context

folder, direct = save_decoder(scratch / "checkpoint", "mistral"), scratch / "direct"
qfuse("compile", folder, "-o", direct / "model.o")


def assert_same(other, *files):
    for file in files:
        assert (direct / file).read_bytes() == (other / file).read_bytes(), (other, file)


# The example generates what Python does.
link = [*sys.argv[2:], "model.o", "-I.", "-lm", "-lpthread"]
subprocess.run(link, cwd=direct, check=True)
printed = subprocess.check_output(["./a.out", "model.qfw", *map(str, TOKENS[:9])], cwd=direct)
context, tokens, expected = Context(compile_decoder(folder), LENGTH), TOKENS[:9], []
while len(expected) < 32 and expected[-1:] != context.model.stop_tokens:
    tokens = [int(context.eval(tokens).logits.argmax())]
    expected += tokens
assert list(map(int, printed.split())) == expected

for stage in ("import", "fuse", "layout", "schedule"):
    qfuse("compile", folder, f"--stop-after={stage}", "-o", scratch / "stage.mlir")
    qfuse("compile", scratch / "stage.mlir", "-o", scratch / stage / "model.o")
    assert_same(scratch / stage, "model.o", "model.qfw")

# Norms are packed, and migrate, with the layers.
later = scratch / "later"
qfuse("compile", folder / "config.json", "--scale-type=f16", "-o", later / "model.o")
qfuse("pack", folder, "--for", later / "model.o")
assert_same(later, "model.qfw")
qfuse("compile", folder, "--target=aarch64-neon", "-o", scratch / "arm" / "model.o")
(later / "model.qfw").unlink()
qfuse("pack", scratch / "arm" / "model.qfw", "--for", later / "model.o")
assert_same(later, "model.qfw")

# A float checkpoint needs no config. It is the quantized one, rounded to bf16.
dense = compile_decoder(save_float_decoder(scratch / "float", "mistral"))
exact = compile_decoder(folder, "--activations=f32")
logits = [Context(m, LENGTH).eval(TOKENS, all_logits=True).logits for m in (dense, exact)]
assert 0 < distance(*logits) < 2e-2

timing = ["--prompt=20", "--generate=3", "--depth=0,70", "--repetitions=2", "--rows=1", "--json"]
config = scratch / "policy.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 32}}')
results = json.loads(qfuse("bench", config, "--model-config", folder, *timing).stdout)["model"]
tests = [(result["test"], result["depth"]) for result in results]
assert tests == [("pp20", 0), ("tg3", 0), ("pp20", 70), ("tg3", 70)]
for result in results:
    assert np.isclose(result["tokens_per_s"], np.mean(result["samples"]))
    assert np.isclose(result["stddev"], np.std(result["samples"], ddof=1))
