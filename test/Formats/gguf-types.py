# REQUIRES: gguf
# RUN: %full-python %s %t
"""Each type of GGUF, on random bytes, against the `gguf` package."""

import numpy as np
from ggufs import TYPES, draw, write, write_types
from harness import CPU_LIMITS, Model, dequantize, qfuse, scratch

# Scales of any size and sign come out exactly.
file = scratch / "any.gguf"
weights = write_types(file, TYPES, (19, 512), sizes=(0, 1e30))
floats = dequantize(file)
for name, weight in weights.items():
    assert np.array_equal(floats[f"{name}.weight"], weight), name

# A note tells of the types that take more room there.
file = scratch / "model.gguf"
weights = write_types(file, TYPES, (35, 768))
for activations, limit in CPU_LIMITS.items():
    model = Model(file, f"--activations={activations}")
    for name, weight in weights.items():
        model.check(name, weight, None, limit)
for name in TYPES:
    grows = name[:3] in ("IQ1", "IQ2", "IQ3", "TQ1")
    assert (f"note: {name} takes" in model.log) == grows, name

# A tensor of one float multiplies its layer, and each expert has its own.
blocks, weight = draw("NVFP4", (2, 16, 64), np.random.default_rng(0))
tensors = {"a_exps.weight": ("NVFP4", (2, 16, 64), blocks), "a_exps.scale": np.float32([0.5, 4])}
floats = dequantize(write(scratch / "scaled.gguf", tensors))
assert np.array_equal(floats["a_exps.weight"], weight * [[[0.5]], [[4]]])

# A .qfw holds all that the file did, so it can be packed again for another layout.
only = ["--only=Q2_K|Q4_K|IQ1_M", "--activations=f32"]
qfuse("compile", file, *only, "--target=aarch64-neon", "-o", scratch / "arm.o")
qfuse("compile", file, *only, "--target=x86-64-baseline", "-o", scratch / "x86.o")
qfuse("pack", scratch / "arm.qfw", "--for", scratch / "x86.o", "-o", scratch / "again.qfw")
assert (scratch / "again.qfw").read_bytes() == (scratch / "x86.qfw").read_bytes()
