# A few large inputs cost the others of their row no precision.
# REQUIRES: numpy
# RUN: %python %s %t

import numpy as np
from harness import LIMITS, Model, dequantize, distance, rng, scratch

# Name: (N, K, the scheme).
LAYERS = {
    "bytes": (1024, 1024, "bits:8,group:-1,offset:none"),
    "ragged": (333, 601, "bits:7,group:269,offset:zero"),
    "planes": (200, 960, "bits:3,group:64,offset:bias"),
    "table": (200, 512, "table:e2m1,group:32,offset:none"),
    "sides": (200, 512, "bits:4,group:128,offset:zero,order,factor"),
}
config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 64}}')
flags = [config, "--random-weights=1"]
for name, (n, k, scheme) in LAYERS.items():
    flags += [f"--layer={name}={n}x{k}", f"--set=^{name}$={scheme}"]
model, tensors = Model(*flags), dequantize(*flags)

for name, (n, k, _) in LAYERS.items():
    weight = tensors[name + ".weight"].astype(np.float64)
    # Each k is an outlier in some row, beside three more.
    x = rng.normal(size=(k, k)).astype(np.float32)
    x[:, 256:384] = 0
    spikes = np.zeros_like(x)
    for shift, size in ((0, 1000), (1, -300), (77, 40), (200, -100)):
        spikes += size * np.roll(np.eye(k, dtype=np.float32), shift, axis=1)
    # The error is measured against the ordinary inputs' share alone.
    for magnitude in (1, 1e-25, 1e25):
        scaled = (x + spikes) * np.float32(magnitude)
        rest = model.linear(name, scaled, n).astype(np.float64) / magnitude - spikes @ weight.T
        assert distance(rest, x @ weight.T) <= LIMITS["int8"], (name, magnitude)
    alone = np.vstack([model.linear(name, row[None], n) for row in scaled[:9]])
    assert distance(alone.astype(np.float64), model.linear(name, scaled, n)[:9]) <= LIMITS["f32"]

    # Where there are too many to list, the largest is still among those that are.
    x[:, :192] *= 8
    x[:, -1] = 1e4
    rest = model.linear(name, x, n) - np.outer(x[:, -1], weight[:, -1])
    assert distance(rest, x[:, :-1] @ weight[:, :-1].T) <= 2 * LIMITS["int8"], name
