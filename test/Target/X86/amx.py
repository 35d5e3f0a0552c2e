# AMX, natively where this CPU has it and through its portable definitions anywhere.
# REQUIRES: numpy, x86-64
# RUN: %python %s %t %root/test/Formats/Inputs/mlx.json

import sys

import numpy as np
from harness import HOST, LIMITS, Model, dequantize, distance, rng, target_flags, to_halves

# Name: (N, K, the scheme). Blocks are of one, two and part of an instruction, and some are short.
INTEGERS = {
    "prime_group": (65, 538, "bits:4,group:269,offset:bias"),
    "unsigned_bytes": (17, 391, "bits:8,group:-1,offset:zero"),
    "signed_bytes": (33, 320, "bits:8,group:64,offset:none"),
    "small_group": (80, 50, "bits:3,group:10,offset:none"),
    "one_block": (130, 32, "bits:5,group:32,offset:bias,rank:3"),
    "table": (20, 96, "table:e2m1,group:32,offset:none"),
}
FLOATS = {
    "dense": (70, 131, "skip"),
    "one_feature": (19, 1, "skip"),
    "fp8": (47, 700, "table:fp8_e4m3,group:128,offset:none"),
    "wide_range": (33, 70, "table:fp8_e5m2,group:20,offset:none,factor"),
}
ROWS = (1, 3, 9, 16, 17, 33, 50)

flags = [sys.argv[2], "--model=none", "--random-weights=5", "--dense-type=bf16"]
for name, (n, k, scheme) in (INTEGERS | FLOATS).items():
    flags += [f"--layer={name}={n}x{k}+bias", f"--set=^{name}$={scheme}"]
tensors = dequantize(*flags)
models = [Model(*flags, "--target=x86-64-amx", "--emulate")]
if "amx_int8" in HOST:
    models.append(Model(*flags, *target_flags("x86-64-amx")))

for model in models:
    for name, (n, k, _) in (INTEGERS | FLOATS).items():
        weight, bias = tensors[f"{name}.weight"].astype(np.float64), tensors[f"{name}.bias"]
        x = rng.normal(size=(ROWS[-1], k)).astype(np.float32)
        clean = model.linear(name, x, n)
        if name in INTEGERS:
            model.check(name, weight, bias, LIMITS["int8"], ROWS)
            # One row takes no AMX, and the rows beside a row must not change it.
            assert np.array_equal(clean, np.vstack([model.linear(name, row[None], n) for row in x]))
        else:
            # The inputs are rounded to bf16, and nothing else is.
            exact = to_halves(x, "bf16")[1] @ weight.T + bias
            for rows in ROWS:
                found = model.linear(name, x[:rows], n, rows % 2)
                assert distance(found, exact[:rows]) <= LIMITS["f32"], (name, rows)

        # A NaN stays in its row, and leaves nothing in the padding for the next call.
        poisoned = x.copy()
        poisoned[1] = np.nan
        found = model.linear(name, poisoned, n)
        assert np.isnan(found[1]).all(), name
        assert np.array_equal(np.delete(found, 1, 0), np.delete(clean, 1, 0)), name
        assert np.array_equal(model.linear(name, x, n), clean), name
