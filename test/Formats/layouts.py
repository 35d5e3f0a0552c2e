# Layouts that today's producers do not write on a CPU, from known codes.
# REQUIRES: numpy
# RUN: %python %s %t

import itertools

import checkpoints as c
import numpy as np
from harness import check_checkpoint, plan, scratch

folders = (scratch / f"case{index}" for index in itertools.count())


def check(config, layers, *flags, config_name="config.json"):
    folder = c.save(next(folders), config, c.tensors_of(layers), config_name=config_name)
    log = check_checkpoint(folder, layers, *flags)
    assert "warning" not in log, log
    return plan(folder, *flags)


def group(name, **weights):
    return {name: {"targets": [name], "weights": weights}}


# compressed-tensors before 0.18, and with act-order.
layers, groups = {}, {}
for bits in (3, 5, 6, 7):
    layers[f"old{bits}"] = c.packed(32, 96, bits, 32, old=True)
    groups |= group(f"old{bits}", num_bits=bits, group_size=32, symmetric=False)
layers["shuffled"] = c.shuffle(c.packed(8, 96, 4, 32), "weight_g_idx", 32)
groups |= group("shuffled", num_bits=4, group_size=32, symmetric=False, actorder="group")
layers["narrow"] = c.bytewise(8, 64, bits=4)
layers["narrow"].parts["weight_zero_point"] = ("I8", np.zeros((8, 1)))
groups |= group("narrow", num_bits=4, strategy="channel")
settings = {"quant_method": "compressed-tensors", "config_groups": groups}
found = check({"compression_config": settings}, layers)["layers"]
assert found["shuffled"]["order"] and found["narrow"]["bits"] == 4

# Act-order with a short last group, from a sidecar that names no method.
layers = {"h.0": c.shuffle(c.gptq(8, 160, 4, 64), "g_idx", 64)}
check({"wbits": 4, "group_size": 64, "desc_act": True}, layers, config_name="quantize_config.json")

# FP8 with partial blocks at both edges, with E8M0 scales, and with one scale.
layers = {"edges": c.fp8(40, 80, (16, 32)), "powers": c.fp8(32, 64, (16, 32), "F8_E8M0")}
check({"quant_method": "fp8", "weight_block_size": [16, 32]}, layers)
layers = {"whole": c.fp8(24, 64)}
layers["whole"].parts["activation_scale"] = ("F32", 1.0)
found = check({"quant_method": "fp8", "activation_scheme": "static"}, layers)
assert found["not_reproduced"] == ["activation_scheme"]

# ModelOpt's AWQ packs pairs of rows, and scales its input. Globs cover whole names.
codes, gains = c.rng.integers(-8, 8, (8, 64)), 2.0 ** c.rng.integers(-2, 3, 64)
scales = c.random_scales("F32", 8, 64, 32, 4)
parts = {"weight": ("U8", codes[0::2] & 15 | (codes[1::2] & 15) << 4)}
parts |= {"weight_scale": ("F32", scales), "pre_quant_scale": ("F16", gains)}
layers = {"layers.10.w": c.Layer(parts, codes * c.spread(scales, 64, 32) * gains)}
layers["layers.1.w"] = c.dense(8, 64)
settings = {"quant_algo": "W4A16_AWQ", "group_size": 32, "exclude_modules": ["layers.1.*"]}
check({"quantization": settings}, layers, config_name="hf_quant_config.json")

layers = {"w": c.fp8(8, 64, part="weight_scale"), "v": c.bytewise(8, 64)}
listed = {"w": {"quant_algo": "FP8"}, "v": {"quant_algo": "W8A16"}}
check({"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": listed}}, layers)

# The int8 format's tensors may lack the outer prefix of the names that it lists.
listed = {"language_model.model.w": {"in_features": 64, "out_features": 8}}
found = check({"method": "pytorch_int8", "int8_layers": listed}, {"model.w": c.int8(8, 64)})
assert found["unmatched_rules"] == []

# One scale and packed codes leave the shape to --layer.
codes = c.rng.integers(0, 16, (8, 64))
parts = {"weight": ("U8", c.sdnq_bytes(codes, 4)), "scale": ("F32", [[0.5]])}
config = {"quant_method": "sdnq", "weights_dtype": "int4", "group_size": -2}
check(config, {"w": c.Layer(parts, (codes - 8) * 0.5)}, "--layer=w=8x64")
