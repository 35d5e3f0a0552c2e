# REQUIRES: numpy
# RUN: %python %s %t
"""Layers that their writers store in a way of their own: Conv1D, ComfyUI's and fused scales."""

import json

import checkpoints as c
import numpy as np
from harness import Model, check_checkpoint, dequantize, distance, plan, qfuse, scratch

# GPT-2's Conv1D is stored as K x N, where nanoGPT's linears of the same names are not.
block = {"h.0.attn.c_attn": c.dense(192, 64), "h.0.attn.c_proj": c.dense(64, 64)}
block = {name: layer.with_bias() for name, layer in block.items()}
linears = c.tensors_of(block)
turned = linears | {f"{name}.weight": ("BF16", layer.weight.T) for name, layer in block.items()}
square = {name: tensor for name, tensor in turned.items() if "c_proj" in name}
policy = scratch / "q8.json"
policy.write_text(json.dumps({"quantization": {"bits": 8, "group_size": 32}}))
layer = block["h.0.attn.c_proj"]
for name, config, tensors in (
    ("gpt2", {"model_type": "gpt2"}, turned),
    ("unnamed", {}, turned),
    ("square", {"model_type": "gpt2"}, square),
    ("linear", {"model_type": "gpt2"}, linears),
):
    folder = c.save(scratch / name, config, tensors)
    rounded = dequantize(folder, "--config", policy, r"--only=attn\.c_proj")
    assert distance(rounded["h.0.attn.c_proj.weight"], layer.weight) < 1e-2, name
model = Model(scratch / "gpt2", "--activations=f32")
for name, layer in block.items():
    model.check(name, layer.weight, layer.bias, 1e-5)
flags = ["--config", policy, "-o", scratch / "none"]
assert "is a Conv1D" in qfuse("quantize", scratch / "gpt2", *flags, status=1).stderr


def comfy_settings(kind):
    return "U8", np.frombuffer(json.dumps({"format": kind}).encode(), np.uint8)


# ComfyUI's files stand alone.
old, new = (c.fp8(8, 64, part=part).with_bias() for part in ("scale_weight", "weight_scale"))
old.parts["scale_input"], new.parts["comfy_quant"] = ("F32", 1), comfy_settings("float8_e4m3fn")
layers = {"blocks.0.old": old, "blocks.0.new": new, "head": c.dense(8, 64)}
tensors = c.tensors_of(layers) | {"scaled_fp8": ("F8_E4M3", np.zeros(0))}
(scratch / "comfy").mkdir()
c.save_tensors(file := scratch / "comfy" / "wan_fp8_scaled.safetensors", tensors)
assert "warning" not in check_checkpoint(file, layers)
assert plan(file)["not_reproduced"] == ["activation_scheme"]
c.save_tensors(file, tensors | {"blocks.0.new.comfy_quant": comfy_settings("mxfp8")})
assert 'ComfyUI\'s format "mxfp8"' in qfuse("plan", file, status=1).stderr


def fused(rows, k=64):
    members = [c.fp8(n, k, part="weight_scale") for n in rows]
    gains = 1 + np.arange(len(rows))
    parts = {
        "weight": ("F8_E4M3", np.vstack([member.parts["weight"][1] for member in members])),
        "weight_scale": ("F32", gains * [member.parts["weight_scale"][1] for member in members]),
        "input_scale": ("F32", np.ones(len(rows))),
    }
    return c.Layer(parts, np.vstack([m.weight * g for m, g in zip(members, gains, strict=True)]))


# Each member of a fused layer has kept its scale, and only the neighbours tell its rows.
MODELOPT = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8"}}
layers = {
    "delta.in_proj_qkv": fused([16, 16, 64]),
    "delta.in_proj_z": fused([64]),
    "attention.qkv_proj": fused([64, 16, 16]),
    "attention.o_proj": fused([96]),
    "tower.qkv": fused([64, 64, 64]),
    "mlp.gate_up_proj": fused([48, 48]),
}
check_checkpoint(c.save(scratch / "fused", MODELOPT, c.tensors_of(layers)), layers)
for name, message in (("qkv_proj", "how those share the 96 rows"), ("wqkv", "has shape [3]")):
    folder = c.save(scratch / name, MODELOPT, c.tensors_of({name: fused([64, 16, 16])}))
    assert message in qfuse("plan", folder, status=1).stderr

# NVFP4 has such a scale on top of those of its groups.
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
codes, factors = c.rng.integers(0, 8, (6, 32)), np.array([0.5, 3])
parts = {"weight": ("U8", c.bit_stream(codes, 4)), "weight_scale_2": ("F32", factors)}
parts["weight_scale"] = ("F8_E4M3", np.full((6, 2), 0x38))
layers = {"mlp.gate_up_proj": c.Layer(parts, E2M1[codes] * np.repeat(factors, 3)[:, None])}
MODELOPT["quantization_config"]["quant_algo"] = "NVFP4"
check_checkpoint(c.save(scratch / "nvfp4", MODELOPT, c.tensors_of(layers)), layers)
