# REQUIRES: numpy
# RUN: %python %s %t
"""The forms in which tools save these models give one graph, or an error that names the cause."""

import json
import re
import shutil
import struct

import numpy as np
from harness import qfuse, scratch
from references import INPUTS

copies = iter(range(1000))


def change(case, edit=lambda config: None, tensors=None):
    """A copy, whose `tensors` are added or replaced by zeros of that shape, or dropped."""
    folder = shutil.copytree(INPUTS / case, scratch / str(next(copies)))
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
    stored = (folder / "model.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", stored)[0]
    old, header, data = json.loads(stored[8:start]), {}, b""
    old.pop("__metadata__", None)
    for name, entry in (old | (tensors or {})).items():
        if isinstance(entry, dict):
            own = stored[start:][slice(*entry["data_offsets"])]
        elif entry:
            own, entry = bytes(4 * int(np.prod(entry))), {"dtype": "F32", "shape": entry}
        else:
            continue
        header[name] = entry | {"data_offsets": [len(data), len(data) + len(own)]}
        data += own
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    return folder


def names_in(case, pattern):
    header = (INPUTS / case / "model.safetensors").read_bytes()
    return set(re.findall(rf'"({pattern}[^"]*)":', header[: 1 << 17].decode("latin-1")))


def imported(folder, *flags, status=0):
    return qfuse("compile", folder, "--stop-after=resolve", *flags, status=status)


def graph(folder):
    done = imported(folder)
    assert "warning" not in done.stderr, done.stderr
    return done.stdout.replace(str(folder), "")


def check_refused(folder, message):
    error = imported(folder, status=1).stderr
    assert message in error and str(folder) in error, error


def move(config, old, new, **more):
    config[new] = config.pop(old) | more


def nest_theta(config):
    move(config, "rope_scaling", "rope_parameters", rope_theta=config.pop("rope_theta"))


STEP, INTERN, QWEN, MOE = "step3.5-autoround", "internvl-int8", "qwen3-vl-sdnq", "qwen3-moe-mixed"
SAVED, MROPE = "step3.5-transformers", {"rope_type": "default"}
IDLE_EXPERTS = {"use_moe": False, "moe_output_scale": 4.0, "num_experts": 8, "use_residual": True}
for case, edit in (
    (STEP, lambda config: move(config, "rope_scaling", "rope_parameters")),
    (STEP, nest_theta),
    (QWEN, lambda config: config["text_config"].update(rope_scaling=MROPE)),
    (INTERN, lambda config: move(config, "llm_config", "text_config")),
    (INTERN, lambda config: config["vision_config"].update(IDLE_EXPERTS)),
    (INTERN, lambda config: config.update(use_llm_lora=0, hidden_act=None)),
    (QWEN, lambda config: config.update(rms_norm_eps=config["text_config"]["rms_norm_eps"])),
):
    assert graph(change(case, edit)) == graph(INPUTS / case), case

for case, path, value, message in (
    (STEP, "rope_scaling.rope_theta", 5.0, None),
    (STEP, "attention_other_setting.sliding_window", 5, None),
    (STEP, "attention_other_setting.attention_type", "full_attention", None),
    (STEP, "partial_rotary_factor", 0.25, None),
    (STEP, "moe_router_activation", "softmax", None),
    (STEP, "swiglu_limits", [1.0], None),
    (STEP, "moe_top_k", 500, None),
    (SAVED, "text_config.per_layer_config.1.sliding_window", 5, None),
    (SAVED, "text_config.query_pre_attn_scalar", 64, None),
    (SAVED, "text_config.rope_parameters.full_attention.rope_type", "spiral", None),
    (INTERN, "ps_version", "v1", None),
    (INTERN, "select_layer", 0, None),
    (INTERN, "vision_config.use_moe", True, None),
    (QWEN, "final_logit_softcapping", 3, None),
    (QWEN, "text_config.rope_parameters.mrope_interleaved", False, None),
    (QWEN, "vision_config.patch_size", 3, "patch_embed.proj.weight' has shape"),
):

    def edit(config, path=path, value=value):
        *owners, key = path.split(".")
        for owner in owners:
            config = config.setdefault(owner, {})
        config[key] = value

    check_refused(change(case, edit), message or f"'{path}'")

# Step-3.5 itself has that config with nothing around it.
bare = change(SAVED, tensors=dict.fromkeys(names_in(SAVED, "vi(?:sion|t)_")))
nested = graph(bare)
config = json.loads((bare / "config.json").read_text())
(bare / "config.json").write_text(json.dumps(config["text_config"]))
assert graph(bare) == nested

# Prediction layers neither decide how the experts are named, nor are packed.
FUSED = "qwen3.5-moe-fused"
predictor = {"mtp.fc.weight": [8, 8], "mtp.layers.0.mlp.switch_mlp.up_proj.weight": [2, 8, 8]}
assert not re.search("param.*mtp", graph(change(FUSED, tensors=predictor)))
down = min(names_in(FUSED, r"[\w.]*experts\.down_proj"))
check_refused(change(FUSED, tensors={down + ".bias": [4]}), "stacks 6 experts")
assert re.search(
    r"down_proj\S+ linear bias", graph(change(FUSED, tensors={down + ".bias": [6, 32]}))
)

# The original Step-3.5 stacks its floats beside the router, here in just one block.
config = json.loads((INPUTS / STEP / "config.json").read_text())
count, width, size = (
    config[k] for k in ("moe_num_experts", "moe_intermediate_size", "hidden_size")
)
stacked = dict.fromkeys(names_in(STEP, r"model\.layers\.1\.moe\.experts\."))
for name, shape in (("gate", [width, size]), ("up", [width, size]), ("down", [size, width])):
    stacked[f"model.layers.1.moe.{name}_proj.weight"] = [count, *shape]
assert f"moe.up_proj[{{0..{count - 1}}}]" in imported(change(STEP, tensors=stacked)).stdout
extra = {f"model.layers.1.moe.experts.{count}.up_proj.weight": [width, size]}
check_refused(change(STEP, tensors=extra), f"experts.{count}.up_proj' is not among")

fewer = change(INTERN, lambda config: config["vision_config"].update(num_hidden_layers=1))
assert "leaves out 'vision_model.encoder.layers.1" in imported(fewer).stderr

# An object of a config alone takes the weights later, with their norms and names as they are.
for case, scales in (("qwen3.5-moe-mlx", "bf16"), (STEP, "f16")):
    flags = ["--target=x86-64-baseline", f"--scale-type={scales}", "--outputs=hidden:2"]
    qfuse("compile", INPUTS / case / "config.json", *flags, "-o", scratch / "model.o")
    qfuse("pack", INPUTS / case, flags[-1], "--for", scratch / "model.o")
