# One spike may flatten the 128 values around it, but not the rest of its row.
# REQUIRES: numpy
# RUN: %python %s %t

import checkpoints as c
import numpy as np
from harness import LIMITS, Model, distance, rng, scratch

layer = c.int8(1024, 1024)
layer.parts["weight_int8"][1][:, :128] = layer.weight[:, :128] = 0
config = {
    "method": "pytorch_int8",
    "int8_layers": {"w": {"in_features": 1024, "out_features": 1024}},
}
model = Model(c.save(scratch / "model", config, c.tensors_of({"w": layer})))

x = rng.normal(size=(1, 1024)).astype(np.float32)
x[0, 5] = 1000
x[0, 256:384] = 0
for magnitude in (1, 1e-25, 1e25):
    scaled = x * np.float32(magnitude)
    assert distance(model.linear("w", scaled, 1024), scaled @ layer.weight.T) <= LIMITS["int8"]
