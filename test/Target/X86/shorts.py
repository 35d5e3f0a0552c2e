# Tables as shorts: each weight stays within 2^-14 of its group's largest, however small that is.
# REQUIRES: numpy, x86-64
# RUN: %python %s %t

import json

import numpy as np
from checkpoints import save_tensors
from harness import LIMITS, Model, dequantize, qfuse, rng, scratch, target_flags

N, K = 37, 192


def read_weights(model, name, rows):
    """Inputs of 0 and 1 are exact in int8, and none is an outlier."""
    inputs = np.eye(K, dtype=np.float32)
    return np.vstack([model.linear(name, inputs[k : k + rows], N) for k in range(0, K, rows)]).T


def check(model, name, weight, group, limit):
    largest = np.abs(weight).reshape(N, -1, group).max(2).repeat(group, 1)
    for rows in (1, 8, K):
        assert (np.abs(read_weights(model, name, rows) - weight) <= limit * largest).all(), name
    model.check(name, weight, np.zeros(N), LIMITS["int8"], (1, 2, 3, 9, 50))


# Name: (the scheme, the group, the limit). bitsandbytes' FP4 is exact but for f32's rounding.
LAYERS = {
    "nf4": ("table:nf4", 64, 2**-15),
    "fp4": ("table:bnb_fp4", 32, 2**-21),
    "book": ("table:codebook,bits:4", 96, 2**-15),
    "short_book": ("table:codebook,bits:2", 192, 2**-15),
    "e5m2": ("table:fp8_e5m2", 64, 2**-14),
    "fnuz": ("table:fp8_e4m3fnuz", 96, 2**-14),
}
config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 64}}')
flags = [config, "--random-weights=3"]
for name, (scheme, group, _) in LAYERS.items():
    flags += [f"--layer={name}={N}x{K}", f"--set=^{name}$={scheme},group:{group},offset:none"]
tensors = dequantize(*flags)
for target in ("x86-64-avx512", "x86-64-avx2"):
    model = Model(*flags, *target_flags(target))
    for name, (_, group, limit) in LAYERS.items():
        check(model, name, tensors[f"{name}.weight"], group, limit)

# One scale for a whole FP8 tensor leaves some channels with only tiny codes, or subnormal ones.
folder = scratch / "fp8"
folder.mkdir()
ends = np.r_[1, 8, 9, 127, rng.integers(1, 128, N - 4)]
codes = rng.integers(0, ends[:, None], (N, K)) | rng.integers(0, 2, (N, K)) << 7
codes[3, :127] = np.arange(127)
stored = {"w.weight": ("F8_E4M3", codes), "w.weight_scale_inv": ("F32", [0.3])}
save_tensors(folder / "model.safetensors", stored)
(folder / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "fp8"}}))
exponent, mantissa = codes >> 3 & 15, codes & 7
weight = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 10) * np.float32(0.3)
weight[codes > 127] *= -1
check(Model(folder, *target_flags("x86-64-avx512")), "w", weight, K, 2**-14)

# Only the targets that gain take shorts, and none does against the user's word.
for target, more, kinds in (
    ("x86-64-avx512", [], {"int8"}),
    ("x86-64-avx512", ["--activations=f32"], {"f32"}),
    ("x86-64", [], {"int8", "f32"}),
    ("aarch64", [], {"f32"}),
):
    ir = qfuse("compile", *flags, f"--target={target}", *more, "--stop-after=layout").stdout
    kernels = [line.split() for line in ir.splitlines() if "qfuse.kernel " in line]
    assert {words[2] for words in kernels} == kinds, (target, more)
