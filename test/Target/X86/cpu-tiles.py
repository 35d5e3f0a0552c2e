# REQUIRES: numpy, x86-64
# RUN: %python %s %t
# The tiles of single CPUs against NumPy, with channels that do not fill their strips.

import numpy as np
from harness import CPU_LIMITS, Model, dequantize, scratch, target_flags

TARGETS = dict.fromkeys(["znver4", "emeraldrapids", "icelake-server"], "x86-64-avx512")
TARGETS["znver3"] = "x86-64-avx2"
# Name: (N, K, the scheme).
LAYERS = {
    "nibbles": (147, 538, "bits:4,group:269,offset:bias"),
    "bytes": (97, 200, "bits:8,group:64,offset:none"),
    "planes": (33, 96, "bits:5,group:32,offset:zero"),
    "shorts": (83, 100, "table:nf4,group:64,offset:none"),
}

config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 64}}')
flags = [config, "--random-weights=5"]
for name, (n, k, scheme) in LAYERS.items():
    flags += [f"--layer={name}={n}x{k}", f"--set=^{name}$={scheme}"]
tensors = dequantize(*flags)

for cpu, target in TARGETS.items():
    model = Model(*flags, *target_flags(target), f"--cpu={cpu}")
    for name, (n, _, _) in LAYERS.items():
        weight = tensors[name + ".weight"]
        model.check(name, weight, np.zeros(n), CPU_LIMITS["int8"], (1, 2, 3, 6, 8, 13, 70))
