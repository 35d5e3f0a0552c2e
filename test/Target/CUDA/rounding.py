# With host pointers, inputs are rounded to nearest even, and outputs not at all.
# REQUIRES: numpy
# RUN: %python %s %t

import checkpoints as c
import numpy as np
from harness import DeviceModel, Model, rng, scratch, to_halves

layer = c.int8(16, 1)
layer.parts["weight_int8"][1][:] = 1
layer.parts["scale"][1][:] = 1
config = {"method": "pytorch_int8", "int8_layers": {"w": {"in_features": 1, "out_features": 16}}}
folder = c.save(scratch / "model", config, c.tensors_of({"w": layer}))

ties = [1 + 2.0**-11, 1 + 3 * 2.0**-11, 1 + 2.0**-8, 1 + 3 * 2.0**-8, 2.0**-25, 3 * 2.0**-25]
edges = [0, 2.0**-14, 2.0**-14 - 2.0**-26, 65504, 65519.9, 65520, 1e6, np.inf, np.nan]
x = np.concatenate([ties, edges, rng.normal(size=3000) * 2.0 ** rng.integers(-28, 18, 3000)])
x = np.concatenate([x, -x]).astype(np.float32)[:, None]
for activations in ("f16", "bf16"):
    y = Model.linear(DeviceModel(folder, activations=activations), "w", x, 16)[:, 0]
    with np.errstate(over="ignore"):
        _, rounded = to_halves(x[:, 0], activations)
    assert np.array_equal(y, rounded, equal_nan=True), activations
