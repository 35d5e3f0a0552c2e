# REQUIRES: numpy
# RUN: %python %s %t
"""What is no plain LoRA of this model is refused, with its file and the cause."""

import itertools
import json
import shutil

import numpy as np
from checkpoints import load_tensors, save_tensors
from harness import plan, qfuse, scratch
from references import INPUTS

FOLDER, numbers = INPUTS / "lora", itertools.count()
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
DOWN, UP = f"{QUERY}.lora_A.weight", f"{QUERY}.lora_B.weight"


def change(source="plain", tensors=None, **keys):
    """A tensor of None is left out."""
    folder = shutil.copytree(FOLDER / source, scratch / f"adapter{next(numbers)}")
    config = folder / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    [file] = folder.glob("*.safetensors")
    changed = load_tensors(file) | (tensors or {})
    save_tensors(file, {name: ("F32", own) for name, own in changed.items() if own is not None})
    return folder


def pair(layer, n, k):
    return {f"{layer}.lora_A.weight": np.ones((4, k)), f"{layer}.lora_B.weight": np.ones((n, 4))}


def refused(adapter, *causes, base=FOLDER / "base", flags=()):
    output = "--stop-after=import", "-o", scratch / "out.mlir"
    printed = qfuse("compile", base, "--lora", adapter, *flags, *output, status=1).stderr
    assert all(cause in printed for cause in causes), printed


for keys, cause in (
    ({"use_dora": True}, "DoRA"),
    ({"peft_type": "IA3"}, "peft_type"),
    ({"alora_invocation_tokens": [4]}, "activated"),
    ({"init_lora_weights": "pissa_niter_4"}, "changes the base model's weights"),
    ({"r": 8}, "has a rank of 4"),
    ({"lora_alpha": "high"}, "lora_alpha"),
    ({"alpha_pattern": {"(": 1}}, "alpha_pattern"),
):
    refused(change(**keys), "adapter_config.json", cause)
refused(change("mlx", fine_tune_type="dora"), "adapter_config.json", "fine_tune_type")
refused(change("mlx", lora_parameters={}), "adapter_config.json", "scale")

for tensors, cause in (
    ({UP: None}, f"missing tensor '{UP}'"),
    ({UP: np.ones((64, 5))}, "the rank of its other factor"),
    ({DOWN: np.full((4, 64), np.nan)}, "NaN"),
    ({DOWN: np.ones((2, 4, 64))}, "no matrix"),
    (pair(QUERY, 96, 64), "is for a layer of 96 x 64"),
    (pair(QUERY.replace(".0.", ".2."), 64, 64), "another base model"),
    (pair("model.layers.0.self_attn.q_proj", 64, 64), "the same layer"),
    (pair("model.layers.0.mlp.experts.0.up_proj", 32, 64), "an expert"),
    ({"base_model.model.model.norm.weight": np.ones(64)}, "replaces no weight"),
    ({"base_model.model.model.embed_tokens.lora_embedding_A": np.ones((4, 67))}, "an embedding"),
):
    refused(change(tensors=tensors), "adapter_model.safetensors", cause)

refused(FOLDER / "base", "no adapter is here")
refused(FOLDER / "base.gguf", "base.gguf: this GGUF file is no LoRA")
refused(scratch / "missing", "missing")
refused(FOLDER / "converted.gguf", "'llama'", "'qwen3'", base=INPUTS / "gguf-qwen3" / "model.gguf")
refused(FOLDER / "plain", "a name of its own", flags=["--lora", FOLDER / "plain"])
refused(FOLDER / "plain", "--lora needs a forward pass", flags=["--layers-only"])
(bare := change() / "adapter_config.json").unlink()
refused(bare.parent, "no adapter_config.json")
assert "--lora takes it" in qfuse("plan", FOLDER / "plain", status=1).stderr
assert "--lora is for" in qfuse("verify", FOLDER / "base", "--lora=x", status=2).stderr

# No rule reaches an adapter's factors.
assert not any("lora" in name for name in plan(FOLDER / "base", "--lora", change())["layers"])
