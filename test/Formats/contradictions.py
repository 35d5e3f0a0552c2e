# What contradicts itself, or cannot be read exactly, gets an error that names it.
# REQUIRES: numpy
# RUN: %python %s %t %root/test/Conformance/Inputs

import itertools
import json
import sys
from pathlib import Path

import checkpoints as c
import numpy as np
from harness import check_checkpoint, qfuse, scratch

folders = (scratch / f"case{index}" for index in itertools.count())
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32}
FP8 = {"quant_method": "fp8"}
SDNQ = {"quant_method": "sdnq", "weights_dtype": "uint4", "group_size": 32}


def tensors(**weights):
    groups = {"all": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


def save(config, layer, **change):
    parts = {part: tensor for part, tensor in (layer.parts | change).items() if tensor}
    return c.save(next(folders), config, {f"h.0.{part}": t for part, t in parts.items()})


def refused(folder, *phrases, flags=()):
    error = qfuse("dequantize", folder, *flags, "-o", scratch / "out", status=1).stderr
    assert all(phrase in error for phrase in (str(folder), *phrases)), error


def refused_config(config, *phrases):
    refused(save(config, c.dense(8, 8)), *phrases)


gptq, awq, fp8 = c.gptq(8, 64, 4, 32), c.awq(8, 64, 32), c.fp8(8, 64)
refused(save(GPTQ | {"desc_act": True}, gptq), "missing tensor 'h.0.g_idx'", "turn act-order off")
refused(save(GPTQ, gptq, g_idx=("I32", np.arange(64))), "'h.0.g_idx' puts column 2 in group 2")
refused(save(GPTQ, gptq, g_idx=("I32", np.arange(64) >= 8)), "'h.0.g_idx' gives group 0 8 columns")
refused(save(GPTQ, gptq, g_idx=("I32", np.arange(64) >= 40)), "groups of 40", "config says 32")
refused(save(GPTQ, awq), "'h.0.scales' has shape")
refused(save(AWQ, gptq), "gemm layout", "'version' chooses")
refused(save(AWQ | {"version": "gemv"}, awq), "gemv layout", "'version' chooses")
refused(save(GPTQ, gptq), "its sides", flags=["--set=h=order"])
refused(save(FP8, fp8, weight_scale_inv=None), "missing tensor 'h.0.weight_scale_inv'")
refused(save(FP8, fp8, weight=("F8_E4M3", np.full((8, 64), 0x7F))), "'h.0.weight' holds a NaN")
refused(save(FP8, fp8, weight_scale_inv=("F32", np.ones((3, 1)))), "does not tile the 8 x 64")
refused(save(FP8, fp8, weight_scale_inv=("F32", np.ones(2))), "blocks that the config declares")
blocks = FP8 | {"weight_block_size": [2, 32]}
refused(save(blocks, c.fp8(8, 64, (4, 32))), "'h.0.weight_scale_inv' has shape [2, 2]")
refused(save(FP8, fp8, weight=None), "missing tensor 'h.0.weight'")
stack = {"weight": ("F8_E4M3", np.ones((2, 8, 64))), "weight_scale_inv": ("F32", np.ones(3))}
refused(save(FP8, fp8, **stack), "'h.0.weight' stacks 2 experts")
refused(save(GPTQ, gptq, scales=("F16", np.full((2, 8), np.nan))), "NaN or an infinity")
refused(save(GPTQ | {"checkpoint_format": "gptq_v2"}, gptq), "symmetric layer of version 1")
refused(save(FP8, fp8, weight=("BF16", np.ones((8, 64)))), "calibrated, but not compressed")
refused(save(FP8, c.Layer({"fused": ("F8_E4M3", np.ones((2, 8, 8)))}, None)), "'h.0.fused'")
refused(save(tensors(num_bits=4), c.bytewise(8, 64)), "do not fit the 4 bits")
refused(save(tensors(symmetric=False), c.bytewise(8, 64)), "missing tensor 'h.0.weight_zero_point'")
svd = {"svd_up": ("F16", np.ones((8, 2))), "svd_down": ("F16", np.ones((3, 64)))}
refused(save(SDNQ, c.sdnq(8, 64, 4, 32), **svd), "'h.0.svd_up' has shape [8, 2]")
refused(
    save(SDNQ | {"use_codebook": True}, c.sdnq(8, 64, 4, 32)), "is not stored as 4 bits (codebook)"
)
whole = {"scale": ("F32", [[1]]), "zero_point": ("F32", [[0]])}
refused(save(SDNQ, c.sdnq(8, 64, 4, 32), **whole), "--layer h.0=NxK")

# The remedy that an error names works.
asymmetric = {"h.0": c.packed(8, 64, 4, 32)}
folder = save(tensors(num_bits=4, group_size=32), asymmetric["h.0"])
refused(folder, "'h.0.weight_zero_point' holds zero points", "--set 'h.0=offset:zero'")
check_checkpoint(folder, asymmetric, "--set=h.0=offset:zero")

# Tensors with one reading win over their config, with a warning.
log = check_checkpoint(save(GPTQ | {"bits": 8}, gptq), {"h.0": gptq})
assert "stored as 4 bits in groups of 32, not 8 bits" in log

damaged = save(GPTQ | {"sym": False}, gptq, qzeros=("I32", [[-14], [0x77777777]]))
assert "overwritten their neighbours" in qfuse("dequantize", damaged, "-o", scratch / "out").stderr

mistaken = save(GPTQ | {"checkpoint_format": "gptq_v2", "sym": False}, gptq)
assert "of version 1" in qfuse("dequantize", mistaken, "-o", scratch / "out").stderr

# A trainer's arguments are no config, and neither is what a conversion to MLX left behind.
mlx = c.mlx(8, 64, 4, 64)
converted = {"quantization": {"bits": 4, "group_size": 64}, "quantization_config": FP8}
nested = {"llm_config": {"quantization_config": GPTQ}}
for config, layer in ((nested, gptq), (converted, mlx), ({}, c.dense(8, 64))):
    for method in (None, "bnb"):
        folder = save(config, layer)
        (folder / "args.json").write_text(json.dumps({"quant_method": method, "bits": 8}))
        assert qfuse("plan", folder).stderr == ""

refused_config(GPTQ | {"checkpoint_format": "marlin"}, "'checkpoint_format' is \"marlin\"")
refused_config(GPTQ | {"bits": 6}, "planar")
refused_config(GPTQ | {"w_bit": 8}, "'w_bit' is 8, but 'bits' gives 4")
refused_config(GPTQ | {"dynamic": {"-:(": {}}}, "'dynamic' has a bad entry")
refused_config(AWQ | {"version": "marlin"}, "'version' is \"marlin\"")
refused_config(tensors() | {"format": "marlin-24"}, "'format' is \"marlin-24\"")
refused_config(tensors() | {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask")
online = {"config_groups": {"R4": {"apply": [{"location": "input"}]}}}
refused_config(tensors() | {"transform_config": online}, 'location\' is "input"')
refused_config({"quantization": {"quant_algo": "W4A8_AWQ"}}, "W4A8_AWQ")
refused_config(SDNQ | {"weights_dtype": "float8_e8m0fnu"}, "float8_e8m0fnu")
refused_config({"quant_method": "hqq"}, "hqq", "unsupported method")

# A sidecar adds to config.json, and may differ from it only in what decides nothing.
folder = save(
    {"quantization_config": GPTQ | {"damp_percent": 1}}, v2 := c.gptq(8, 64, 4, 32, False, 2)
)
sidecar = {"bits": 4, "sym": False, "checkpoint_format": "gptq_v2", "damp_percent": 2}
(folder / "quantize_config.json").write_text(json.dumps(sidecar))
assert "warning" not in check_checkpoint(folder, {"h.0": v2})
(folder / "quantize_config.json").write_text(json.dumps(sidecar | {"bits": 8}))
refused(folder, "'bits' is 4", "quantize_config.json has 8", "--config chooses")

# bitsandbytes' table is built into the kernels.
source = Path(sys.argv[2], "bitsandbytes-nf4")
folder = c.save(next(folders), json.loads((source / "config.json").read_text()), {})
table = np.float32([-1, -0.6961928009986877]).tobytes()
stored = (source / "model.safetensors").read_bytes()
(folder / "model.safetensors").write_bytes(stored.replace(table, np.float32([-1, -0.5]).tobytes()))
refused(folder, "quant_map' gives code 1")

pipeline = c.save(next(folders) / "transformer", SDNQ, {}).parent
(pipeline / "model_index.json").write_text("{}")
refused(pipeline, "diffusers pipeline", f"{pipeline}/transformer")

# Only plain integers of some formats are written.
floats = save({}, c.dense(128, 128))
for config, phrase in (
    ({"quant_method": "awq", "bits": 4, "group_size": 128}, "cannot apply it"),
    (SDNQ | {"use_svd": True}, "plain integers"),
):
    (scratch / "policy.json").write_text(json.dumps(config))
    assert phrase in qfuse("plan", floats, "--config", scratch / "policy.json", status=1).stderr
