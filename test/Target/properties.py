# Random schemes and shapes. QFUSE_SEED picks others.
# REQUIRES: numpy
# RUN: %python %s %t

import os
import random

import numpy as np
from harness import CPU_LIMITS, HOST, Model, dequantize, qfuse, scratch

SEED = int(os.environ.get("QFUSE_SEED") or 1)
draw = random.Random(SEED)
config = scratch / "config.json"
config.write_text('{"quant_method": "sdnq", "weights_dtype": "int4", "minimum_allowed_numel": 0}')


def draw_layers(count):
    """The flags for layers of random weights, and each one's scheme."""
    floats = draw.choice(["f16", "bf16", "f32"])
    flags = [config, f"--random-weights={SEED}", f"--scale-type={floats}", f"--dense-type={floats}"]
    schemes = {}
    for name in (f"layer{index}" for index in range(count)):
        n, k = (draw.choice([draw.randint(1, 300), 32 * draw.randint(1, 9)]) for _ in "nk")
        group = draw.choice([-1, 16, 32, 64, 128, draw.randint(1, k), draw.randint(1, 300)])
        offset = draw.choice(["none", "zero", "bias"])
        scheme = f"bits:{draw.randint(1, 8)},group:{group},offset:{offset}"
        if draw.random() < 0.2:
            scheme = f"table:{draw.choice(['nf4', 'e2m1', 'fp8_e4m3'])},group:{group},offset:none"
        scheme += draw.choice(["", "", "", ",order", ",gains", ",factor", ",rank:3"])
        schemes[name] = "skip" if draw.random() < 0.1 else scheme
        flags += [f"--layer={name}={n}x{k}{draw.choice(['', '+bias'])}"]
        flags += [f"--set=^{name}$={schemes[name]}"]
    print(*flags, flush=True)
    return flags, schemes


# Unpacking one family's weights and packing them for the other loses nothing, in both directions.
flags, _ = draw_layers(8)
families = {target: scratch / f"{target}.o" for target in ("x86-64-baseline", "aarch64-dotprod")}
for target, output in families.items():
    qfuse("compile", *flags, f"--target={target}", "-o", output)
for source, wanted in (families.values(), reversed(families.values())):
    qfuse("pack", source.with_suffix(".qfw"), "--for", wanted, "-o", scratch / "again.qfw")
    assert (scratch / "again.qfw").read_bytes() == wanted.with_suffix(".qfw").read_bytes()

# Each instruction set that runs here computes the product, and touches nothing beside it.
for target in ["host"] + ["x86-64-avx2"] * ("avx512bw" in HOST):
    for activations, limit in CPU_LIMITS.items():
        flags, schemes = draw_layers(6)
        tensors = dequantize(*flags)
        model = Model(
            *flags, f"--target={target}", f"--activations={activations}", threads=draw.randint(1, 4)
        )
        for name in schemes:
            weight = tensors[f"{name}.weight"].astype(np.float64)
            rows = [1, draw.randint(2, 9), draw.randint(10, 150)]
            model.check(name, weight, tensors.get(f"{name}.bias"), limit, rows)
