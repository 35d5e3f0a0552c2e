# Checkpoints that the real producers wrote give the producers' own weights.
# `./dev conformance` writes them afresh, and runs this on those.
# REQUIRES: numpy
# RUN: %python %s %t %S/Inputs

import sys
from pathlib import Path

import numpy as np
from checkpoints import load_tensors
from harness import LIMITS, Model, dequantize, plan

expectations = sorted(Path(sys.argv[2]).glob("*.expected.safetensors"))
assert len(expectations) == 6
for path in expectations:
    folder = path.with_name(path.name.split(".")[0])
    expected, floats = load_tensors(path), dequantize(folder)
    layers = {name: v for name, v in plan(folder)["layers"].items() if v["quantized"]}
    assert {name + ".weight" for name in layers} == {n for n in expected if n.endswith("weight")}

    model = Model(folder, "--activations=f32")
    assert "warning" not in model.log, model.log
    for name in layers:
        weight = floats[name + ".weight"]
        # The producers round twice in float32, where we round once.
        ulp = np.spacing(np.abs(weight).max() * np.float32(2))
        assert np.abs(weight[expected[name + ".rows"]] - expected[name + ".weight"]).max() <= ulp
        model.check(name, weight, floats.get(name + ".bias"), LIMITS["f32"])
    print(f"{folder.name}: {len(layers)} layers match")
