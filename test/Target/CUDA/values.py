# Awkward schemes and shapes against NumPy, in the simulator, through both calls of the C API.
# Device buffers have their exact sizes, so the simulator catches any access beyond them.
# REQUIRES: numpy
# RUN: %python %s %t f16
# RUN: %python %s %t bf16

import sys

import numpy as np
from harness import LIMITS, DeviceModel, Model, dequantize, distance, rng, scratch

# Name: (N, K, the scheme). From an N of 4096 on, layers take the wide tiles.
BY_FLOAT_TYPE = {
    "f16": {
        "prime_group": (65, 538, "bits:4,group:269,offset:bias"),
        "one_channel": (1, 64, "bits:1,group:32,offset:zero"),
        "wide_zero": (4101, 136, "bits:3,group:64,offset:zero"),
        "dense": (19, 131, "skip"),
    },
    "bf16": {
        "per_channel": (17, 392, "bits:8,group:-1,offset:none"),
        "small_group": (80, 50, "bits:7,group:10,offset:zero"),
        "one_feature": (33, 1, "bits:2,group:64,offset:bias"),
        "dense": (70, 200, "skip"),
    },
    "f32": {
        "long_groups": (30, 4600, "bits:6,group:200,offset:bias"),
        "symmetric": (47, 96, "bits:5,group:48,offset:none"),
        "full_zero": (20, 256, "bits:8,group:128,offset:zero"),
        "dense": (16, 264, "skip"),
    },
}
NARROW_ROWS, WIDE_ROWS = (1, 2, 3, 8, 9, 17, 64, 65), (1, 3, 17, 33, 129)

activations = sys.argv[2]
limit = LIMITS[activations]
config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 64}}')


def check_special_values(model, name, n, k):
    for rows in (2, 5, 9, 70):
        x = rng.normal(size=(rows, k)).astype(np.float32)
        clean = model.linear(name, x, n)
        assert np.array_equal(clean, model.linear(name, x, n)), name
        for poison in (np.nan, np.inf):
            x[1, k - 1] = poison
            y = model.linear(name, x, n)
            assert not np.isfinite(y[1]).any(), (name, poison)
            assert np.array_equal(np.delete(y, 1, 0), np.delete(clean, 1, 0)), (name, poison)


def check_exact_weights(model, name, weight, bias):
    """An identity's rows pick out weights, which no 16-bit float has rounded."""
    n, k = weight.shape
    picked = np.unique([0, k // 2, k - 1])
    y = Model.linear(model, name, np.eye(k, dtype=np.float32)[picked], n)
    assert distance(y, weight.T[picked] + bias) <= 1e-6, name


for floats, layers in BY_FLOAT_TYPE.items():
    flags = [config, "--random-weights=5", f"--scale-type={floats}", f"--dense-type={floats}"]
    for name, (n, k, scheme) in layers.items():
        flags += [f"--layer={name}={n}x{k}{'+bias' if n % 2 else ''}", f"--set=^{name}$={scheme}"]
    tensors = dequantize(*flags)
    model = DeviceModel(*flags, activations=activations)
    for name, (n, k, _) in layers.items():
        weight, bias = tensors[name + ".weight"], tensors.get(name + ".bias", np.zeros(n))
        model.check(name, weight, bias, limit, WIDE_ROWS if n > 4096 else NARROW_ROWS)
        check_exact_weights(model, name, weight, bias)
        if n < 4096:
            check_special_values(model, name, n, k)
