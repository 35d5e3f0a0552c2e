"""Random weights under which no part of the mathematics is idle."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerFast

Config = dict[str, Any]
Tensors = dict[str, torch.Tensor]

VOCABULARY = 67
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "rms_norm_eps": 0.02,
    "max_position_embeddings": 2048,
    "eos_token_id": 2,
    "dtype": "bfloat16",
}

# The length of a row, by the first pattern that a name has. Long queries and keys make attention
# sharp, and short outputs keep one block from drowning the others.
_ROW_LENGTHS = {
    r"embed_tokens|tok_embeddings|wte|wpe": 6.0,
    r"pos_embed|position_embedding": 3.0,
    r"q_proj|k_proj|qkv|q_b_proj|kv_b_proj": 1.3,
    r"o_proj|out_proj|down_proj|\.wo\.|\.w2\.|attn\.proj|mlp\.(linear_)?fc2": 0.6,
    r"\.gate\.|_gate\.|g_proj|in_proj_[ab]": 1.5,
    r"": 1.0,
}


def _draw(name: str, shape: Sequence[int], centred: bool) -> Any:
    random = np.random.RandomState(zlib.crc32(name.encode()))
    if name.endswith("A_log"):  # From heads that remember a few tokens to some that keep hundreds.
        return random.permutation(np.linspace(-5, -0.5, shape[0])) + random.normal(0, 0.2, shape)
    if name.endswith(("router_bias", "correction_bias")):
        return random.normal(0, 0.15, shape)
    if name.endswith("bias"):
        return random.normal(0, 0.3, shape)
    if len(shape) == 1:
        return random.uniform(0.5, 1.7, shape) - (centred and "linear_attn" not in name)
    length = next(value for pattern, value in _ROW_LENGTHS.items() if re.search(pattern, name))
    inputs = np.prod(shape[1:]) if len(shape) > 3 else shape[-1]
    return random.normal(0, length / inputs**0.5, shape)


def draw_weights(shapes: Mapping[str, Sequence[int]], centred: str = "$^") -> Tensors:
    """In bf16. Norms whose names have the pattern `centred` store their gains less one."""
    return {
        name: torch.tensor(_draw(name, shape, bool(re.search(centred, name)))).bfloat16()
        for name, shape in shapes.items()
    }


def shapes_of(model: Any) -> dict[str, Sequence[int]]:
    """A tied head is left out."""
    return {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}


def rename(tensors: Mapping[str, Any], patterns: Mapping[str, str]) -> dict[str, Any]:
    renamed = {}
    for name, tensor in tensors.items():
        for pattern, replacement in patterns.items():
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    return renamed


def make_tokenizer() -> Any:
    """Quantizers ask for one."""
    words = WordLevel({f"t{i}": i for i in range(VOCABULARY)}, unk_token="t0")
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), eos_token="t2")


def save(folder: Path, config: Config, tensors: Tensors) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    make_tokenizer().save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    stored = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return folder
