# Checkpoints that the real producers wrote give the producers' own weights.
# `./dev conformance` writes them afresh, and runs this on all their rows.
# REQUIRES: numpy
# RUN: %python %s %t %S/Inputs

import re
import sys
from pathlib import Path

import numpy as np
from checkpoints import load_metadata, load_tensors
from harness import LIMITS, Model, dequantize, find_tensor, plan, qfuse

# The only warnings that a producer's checkpoint may cause.
KNOWN = "SDNQ overflows|expanded to f32|a codebook for each group"


def find_bias(floats, name):
    bias = find_tensor(floats, name, ".bias")
    return find_tensor(floats, name, "_bias") if bias is None else bias


def get_limit(layer, weight, rounding):
    """The producers round twice, where we round once; and once more in each stage of a sum."""
    roundings = 2 + layer["rank"] + np.log2(layer["rotation"] or 1)
    return float(np.spacing(np.abs(weight).max().astype(rounding))) * roundings


expectations = sorted(Path(sys.argv[2]).glob("*.expected.safetensors"))
assert len(expectations) == 32
for path in expectations:
    folder = path.with_name(path.name.split(".")[0])
    expected, floats = load_tensors(path), dequantize(folder)
    layers = {name: v for name, v in plan(folder)["layers"].items() if v["quantized"]}
    assert {name + ".weight" for name in layers} == {n for n in expected if n.endswith("weight")}

    model = Model(folder, "--activations=f32")
    assert not re.search(f"warning: (?!.*({KNOWN}))", model.log), model.log
    for name, layer in layers.items():
        weight, theirs = find_tensor(floats, name), expected[name + ".weight"]
        ours = weight[expected[name + ".rows"]]
        limit = get_limit(layer, weight, load_metadata(path)["rounding"])
        assert ours.shape == theirs.shape and np.abs(ours - theirs).max() <= limit, (folder, name)

        # A convolution is the matrix that it multiplies a patch by.
        matrix = weight.reshape(len(weight), -1)
        matrix = matrix if matrix.shape == (layer["n"], layer["k"]) else matrix.T
        model.check(name, matrix, find_bias(floats, name) if layer["bias"] else None, LIMITS["f32"])

    # The weights file holds all of it, so it can be packed again from itself.
    packed, again = model.path.with_suffix(".qfw"), model.path.with_suffix(".again")
    qfuse("pack", packed, "--for", model.path, "-o", again)
    assert packed.read_bytes() == again.read_bytes(), folder
    print(f"{folder.name}: {len(layers)} layers match")
