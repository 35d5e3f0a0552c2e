# Awkward schemes and shapes against NumPy, with guard pages beside all buffers.
# The arguments are a target, and the CPUs of qemu to run it on if not on this one.

import sys

import numpy as np
from harness import CPU_LIMITS, GuestModel, Model, dequantize, distance, rng, scratch, target_flags

# Name: (N, K, the scheme).
BY_FLOAT_TYPE = {
    "f16": {
        "prime_group": (65, 538, "bits:4,group:269,offset:bias"),
        "one_channel": (1, 64, "bits:1,group:32,offset:zero"),
        "short_group": (3, 161, "bits:3,group:64,offset:zero"),
        "dense": (19, 131, "skip"),
    },
    "bf16": {
        "per_channel": (17, 391, "bits:8,group:-1,offset:none"),
        "small_group": (80, 50, "bits:7,group:10,offset:zero"),
        "one_feature": (33, 1, "bits:2,group:64,offset:bias"),
        "dense": (70, 3, "skip"),
    },
    "f32": {
        "long_groups": (130, 700, "bits:6,group:300,offset:bias"),
        "symmetric": (47, 96, "bits:5,group:48,offset:none"),
        "dense": (16, 260, "skip"),
    },
}
ROWS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 19, 50)
BEST_VARIANTS = {
    "cortex-a53": "aarch64-neon",
    "neoverse-n1": "aarch64-dotprod",
    "max": "aarch64-i8mm",
    "Nehalem": "x86-64-baseline",
    "Haswell": "x86-64-avx2",
}

target, *cpus = sys.argv[2:]
config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 64}}')


def check_special_values(model, name, weight, bias):
    n, k = weight.shape
    for rows in (3, 13):
        x = rng.normal(size=(rows, k)).astype(np.float32)
        clean = model.linear(name, x, n)
        for poison in (np.nan, np.inf):
            x[1, k - 1] = poison
            y = model.linear(name, x, n)
            assert not np.isfinite(y[1]).any(), (name, poison)
            assert np.array_equal(np.delete(y, 1, 0), np.delete(clean, 1, 0)), (name, poison)
    assert np.array_equal(model.linear(name, np.zeros((1, k), np.float32), n)[0], bias)


def check_outliers(model, name, weight, bias):
    """Each k in turn dwarfs the rest, so that one wrong bit of its weights would show."""
    n, k = weight.shape
    x = np.float32(1e-6 * rng.normal(size=(k, k)) + np.eye(k))
    assert distance(model.linear(name, x, n), x @ weight.T + bias) <= 1e-4, name


def check_thread_counts(model, name, n, k):
    # More rows than one chunk of the workspace holds.
    inputs = [rng.normal(size=(rows, k)).astype(np.float32) for rows in (1, 600)]
    results = []
    for threads in (1, 3):
        model.open(threads)
        results.append(np.vstack([model.linear(name, x, n) for x in inputs]))
    assert np.array_equal(*results), name


def open_on_each_cpu(*flags):
    if not cpus:
        yield Model(*flags, *target_flags(target))
        return
    arch = "aarch64" if target.startswith("aarch64") else "x86_64"
    model = GuestModel(*flags, f"--target={target}", arch=arch)
    for model.cpu in cpus:
        model.open(threads=2)
        assert model.variant == BEST_VARIANTS[model.cpu]
        yield model
    model.close()


for floats, layers in BY_FLOAT_TYPE.items():
    flags = [config, "--random-weights=5", f"--scale-type={floats}", f"--dense-type={floats}"]
    for name, (n, k, scheme) in layers.items():
        flags += [f"--layer={name}={n}x{k}{'+bias' if n % 2 else ''}", f"--set=^{name}$={scheme}"]
    tensors = dequantize(*flags)
    for activations, limit in CPU_LIMITS.items():
        for model in open_on_each_cpu(*flags, f"--activations={activations}"):
            for name, (n, k, scheme) in layers.items():
                weight, bias = tensors[name + ".weight"], tensors.get(name + ".bias", np.zeros(n))
                own_limit = CPU_LIMITS["f32"] if scheme == "skip" else limit
                model.check(name, weight, bias, own_limit, ROWS + ((1200,) if n > 100 else ()))
                check_special_values(model, name, weight, bias)
                check_outliers(model, name, weight, bias)
                check_thread_counts(model, name, n, k)
