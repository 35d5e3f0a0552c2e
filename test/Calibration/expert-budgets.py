# REQUIRES: numpy
# RUN: %python %s %t
"""Experts take part, fused or apart, and are written where each format's loader looks."""

import json
import re

import numpy as np
from calibrating import EXPERTS, UNIFORM, divergence, make_floats, predict, save_model
from checkpoints import load_tensors, save
from harness import dequantize, distance, plan, qfuse, scratch
from references import INPUTS

floats = make_floats("apart")
apart, fused = save_model("apart", floats), save_model("fused", make_floats("fused"))
MLP = "model.layers.1.mlp."


def quantize(source, name, *flags):
    qfuse("quantize", source, *flags, "-o", scratch / name)
    assert qfuse("plan", scratch / name).stderr == ""
    return scratch / name


# For MLX both become stacks, also of the projections that stay dense.
flags = ["--config", UNIFORM, "--set=down_proj=skip"]
folders = [quantize(source, f"{source.name}-mlx", *flags) for source in (apart, fused)]
assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1
stacks = dequantize(folders[0])
for name, limit in (("gate_proj", 0.12), ("up_proj", 0.12), ("down_proj", 1e-3)):
    expected = np.stack([floats[f"{MLP}experts.{e}.{name}.weight"] for e in range(EXPERTS)])
    assert distance(stacks[f"{MLP}switch_mlp.{name}.weight"], expected) < limit, name

# Each expert is rounded for the rows that it gets.
exact = predict(fused)
only_experts = ["--config", UNIFORM, "--set=.*=skip", "--set=experts=bits:3"]
search, feedback = (
    divergence(exact, predict(fused, *only_experts, f"--rounding={method}"))
    for method in ("search", "feedback")
)
assert feedback < 0.5 * search, (search, feedback)

# vLLM's formats keep embeddings and routers dense, and one scheme for the layers that it joins.
for name in ("gptq", "compressed-tensors"):
    flags = ["--budget=400kB", f"--format={name}", "--set=1.self_attn.v_proj=bits:8"]
    folder = quantize(fused, name, *flags, "--rounding=search")
    # What is left over is less than a block's experts would take for 8 bits.
    left = 400_000 - (folder / "model.safetensors").stat().st_size
    assert 0 <= left < EXPERTS * 3 * 192 * 64 / 2
    layers = plan(folder)["layers"]
    assert not layers["model.embed_tokens"]["quantized"] and not layers[MLP + "gate"]["quantized"]
    assert {layers[f"model.layers.1.self_attn.{x}_proj"]["bits"] for x in "qkv"} == {8}
    experts = [layer for key, layer in layers.items() if key.startswith(MLP + "experts.")]
    assert len(experts) == 3 * EXPERTS
    assert len({(layer["bits"], layer["group_size"]) for layer in experts}) == 1
    assert divergence(exact, predict(folder)) < 0.02

# vLLM matches GPTQ's patterns against its own modules.
settings = json.loads((scratch / "gptq" / "quantize_config.json").read_text())
layers = plan(scratch / "gptq")["layers"]
for index in range(2):
    for joined, own in (("self_attn.qkv_proj", "self_attn.k_proj"), ("mlp.experts", None)):
        block = f"model.layers.{index}."
        rules = (v for key, v in settings["dynamic"].items() if re.match(key[2:], block + joined))
        found, layer = next(rules, settings), layers[block + (own or "mlp.experts.0.up_proj")]
        assert (found.get("bits", 16), found.get("group_size")) == (
            layer["bits"],
            layer["group_size"],
        )
groups = load_tensors(scratch / "gptq" / "model.safetensors")[MLP + "experts.0.down_proj.g_idx"]
assert np.array_equal(groups, np.arange(192) // layers[MLP + "experts.0.down_proj"]["group_size"])

# Delta nets are measured too. No text reaches a tower, and leaving it out changes no choice.
config = json.loads((INPUTS / "qwen3.5-vision" / "config.json").read_text())
del config["quantization_config"]
tensors = {name: ("F32", x) for name, x in dequantize(INPUTS / "qwen3.5-vision").items()}
vision = [save(scratch / "vision", config, tensors), "--budget=16bpw"]
whole, text = plan(*vision)["layers"], plan(*vision, "--outputs=logits")["layers"]
assert len(text) < len(whole) and all(whole[name] == layer for name, layer in text.items())
reasons = {name: layer["reason"] for name, layer in whole.items() if layer["quantized"]}
assert {reason for name, reason in reasons.items() if "visual" in name} == {
    "budget: no text reaches it"
}
assert any("linear_attn" in name and "KL" in reason for name, reason in reasons.items())
