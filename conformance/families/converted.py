"""Float models as llama.cpp's converter writes them. QFUSE_LLAMA_CPP names its source."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from transformers import (
    LlamaForCausalLM,
    Qwen3_5ForConditionalGeneration,
    Qwen3ForCausalLM,
    Qwen3MoeForCausalLM,
    Qwen3VLForConditionalGeneration,
)

from families import heads, qwen3_vl, qwen35
from families.qwen_images import run_whole, tower_config
from families.running import Results, build, load, run_text, through_transformers
from families.weights import COMMON, Config, draw_weights, rename, save, shapes_of

Producer = Callable[[Path], Results]
_TEXT = COMMON | {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rope_theta": 500.0,
}


def convert(produce: Producer, architecture: str | None = None, *flags: str) -> Producer:
    def run(checkpoint: Path) -> Results:
        results = produce(source := Path("float"))
        config = json.loads((source / "config.json").read_text())
        config |= {"architectures": [architecture]} if architecture else {}
        (source / "config.json").write_text(json.dumps(config))
        settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "image_seq_length": 16}
        (source / "preprocessor_config.json").write_text(json.dumps(settings))
        script = Path(__file__).parents[1] / "convert_to_gguf.py"
        command: list[Any] = [sys.executable, script, os.environ["QFUSE_LLAMA_CPP"], source]
        command += ["--outtype=bf16", "--model-name=tiny"]
        checkpoint.mkdir()
        subprocess.run([*command, *flags, "--outfile", checkpoint / "model.gguf"], check=True)
        if "image0" in results:
            tower = checkpoint / "mmproj.gguf"
            subprocess.run([*command, "--mmproj", "--outfile", tower], check=True)
        return results

    return run


def _run_text(checkpoint: Path, kind: Any, config: Config) -> Results:
    model = build(kind, config)
    load(model, draw_weights(shapes_of(model))).save_pretrained(checkpoint)
    return run_text(through_transformers(model), top_k=config.get("num_experts_per_tok", 0))


def llama(checkpoint: Path) -> Results:
    """With biases, whose rows the converter reorders too, and Llama 3's frequencies."""
    scaling = {"rope_type": "llama3", "factor": 4.0, "original_max_position_embeddings": 64}
    scaling |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    keys = {"model_type": "llama", "attention_bias": True, "rope_scaling": scaling}
    return _run_text(checkpoint, LlamaForCausalLM, _TEXT | keys)


def qwen3(checkpoint: Path) -> Results:
    scaling = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
    keys = {"model_type": "qwen3", "tie_word_embeddings": True, "rope_scaling": scaling}
    return _run_text(checkpoint, Qwen3ForCausalLM, _TEXT | keys)


def qwen3_moe(checkpoint: Path) -> Results:
    keys = {"model_type": "qwen3_moe", "num_experts": 5, "num_experts_per_tok": 2}
    keys |= {"moe_intermediate_size": 16, "norm_topk_prob": True}
    return _run_text(checkpoint, Qwen3MoeForCausalLM, _TEXT | keys)


def qwen3_with_tower(checkpoint: Path) -> Results:
    tower = tower_config("qwen3_vl", 16, 2, 24, depth=3, deepstack_visual_indexes=[1])
    config = qwen3_vl.whole_config(tower)
    config["text_config"] = config["text_config"] | {
        "num_hidden_layers": 2,
        "intermediate_size": 16,
    }
    model = build(Qwen3VLForConditionalGeneration, config)
    save(checkpoint, config, floats := draw_weights(shapes_of(model)))
    return run_whole(load(model, floats), states=[2])


def qwen35_with_tower(checkpoint: Path) -> Results:
    config = qwen35.whole_config(qwen35.text_config("qwen3_5_text", 2, 2, intermediate_size=16))
    model = build(Qwen3_5ForConditionalGeneration, config)
    save(checkpoint, config, floats := qwen35.draw(model))
    return run_whole(load(model, floats), states=[2])


def step_with_heads(checkpoint: Path) -> Results:
    """Under StepFun's names, and with no `model_type`, by which transformers would restate it."""
    results = heads.step(source := Path("transformers"))
    config = json.loads((source / "config.json").read_text())
    del config["model_type"]
    names = {r"mlp\.gate\.e_score_correction_bias": "moe.router_bias", r"mlp\.gate\.": "moe.gate."}
    names |= {r"mlp\.shared_experts": "share_expert", r"mlp\.experts\.(\w+)": r"moe.\1.weight"}
    tensors = rename(load_file(source / "model.safetensors"), names)
    for name in [name for name in tensors if "gate_up" in name]:
        halves = (name.replace("gate_up", half) for half in ("gate", "up"))
        tensors |= zip(halves, tensors.pop(name).chunk(2, dim=1), strict=True)
    save(checkpoint, config, tensors)
    return results
