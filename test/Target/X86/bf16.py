# Dense bf16 layers round their inputs to bf16, and do nothing else to them.
# REQUIRES: numpy, x86-64
# RUN: %python %s %t %root/test/Formats/Inputs/mlx.json

import sys

import numpy as np
from harness import (
    LIMITS,
    Model,
    dequantize,
    distance,
    qfuse,
    rng,
    scratch,
    target_flags,
    to_halves,
)

TARGET = "x86-64-avx512bf16"
SHAPES = {"odd": (19, 131), "tiny": (70, 3), "wide": (130, 700)}
flags = [sys.argv[2], "--model=none", "--random-weights=5", "--dense-type=bf16"]
for name, (n, k) in SHAPES.items():
    flags += [f"--layer={name}={n}x{k}+bias", f"--set={name}=skip"]
tensors = dequantize(*flags)


def check(model, rounds):
    for name, (n, k) in SHAPES.items():
        weight, bias = tensors[f"{name}.weight"].astype(np.float64), tensors[f"{name}.bias"]
        for rows in (1, 2, 4, 5, 8, 9, 13, 600):
            x = rng.normal(size=(rows, k)).astype(np.float32)
            x[0, :2] = 1 + 2**-8, 1 + 3 * 2**-8  # Ties, to either side.
            exact = (to_halves(x, "bf16")[1] if rounds else x) @ weight.T + bias
            assert distance(model.linear(name, x, n, rows % 2), exact) <= LIMITS["f32"], (
                name,
                rows,
            )
        # These NaNs have no bit in their upper half, or all bits.
        for poison in (0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF):
            x.view(np.uint32)[1, -1] = poison
            found = np.isnan(model.linear(name, x[:3], n))
            assert found[1].all() and not found[::2].any(), (name, poison)


check(Model(*flags, *target_flags(TARGET)), rounds=True)
check(Model(*flags, f"--target={TARGET}", "--emulate"), rounds=True)
check(Model(*flags, *target_flags(TARGET), "--activations=f32"), rounds=False)
check(Model(*flags, "--target=x86-64"), rounds=False)

# Saved IR remembers that it rounds.
saved = scratch / "saved.mlir"
qfuse("compile", *flags, "--cpu=znver4", "--stop-after=legalize", "-o", saved)
qfuse("compile", saved, "--activations=int8", "--emit=llvm")
refused = qfuse("compile", saved, "--activations=f32", "--emit=llvm", status=1)
assert "already legalized for other activations" in refused.stderr
