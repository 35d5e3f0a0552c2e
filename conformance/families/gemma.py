"""Gemma 3 and 4, with their towers."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers.models.gemma4.image_processing_pil_gemma4 import convert_image_to_patches

from families.decoders import SMALL
from families.running import Results, draw_image, draw_tokens, keep_logits
from families.saved import build_shaken, run_saved, save_halved
from families.weights import rename

_IMAGE = 63
_TEXT = SMALL | {"hidden_size": 24, "head_dim": 8, "sliding_window": 12}
_TOWER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "patch_size": 2}
_TOWER |= {"num_attention_heads": 2}
_TYPES = ["sliding_attention", "full_attention"]

GEMMA3 = _TEXT | {"model_type": "gemma3_text", "rope_local_base_freq": 50.0, "rope_theta": 500.0}
GEMMA3 |= {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}
_GEMMA4 = _TEXT | {"model_type": "gemma4_text", "global_head_dim": 16, "layer_types": _TYPES}
_GEMMA4 |= {"final_logit_softcapping": 9.0, "vocab_size_per_layer_input": 67}
_GEMMA4_TOWER = _TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}
# As the small models: inputs for each block, and caches that later blocks share.
_SMALL_GEMMA4 = _GEMMA4 | {"hidden_size_per_layer_input": 8, "num_kv_shared_layers": 2}
_SMALL_GEMMA4 |= {"num_hidden_layers": 4, "layer_types": _TYPES * 2, "use_double_wide_mlp": True}
# As the large ones: keys that serve as values, and an image's tokens see each other.
_LARGE_GEMMA4 = _GEMMA4 | {"hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
_LARGE_GEMMA4 |= {"num_global_key_value_heads": 1, "use_bidirectional_attention": "vision"}


def _run_seeing(model: Any, image: Any, inputs: dict[str, Any], types: str) -> Results:
    """Shows the image twice. `types` is the argument that tells which tokens are images."""
    features = model.model.get_image_features(**inputs).pooler_output[0]
    tokens = draw_tokens(90)
    for first in (5, 40):
        tokens[first : first + len(features)] = _IMAGE
    ids = torch.tensor(tokens)[None]
    twice = {name: torch.cat([value, value]) for name, value in inputs.items()}
    logits = model(input_ids=ids, **twice, **{types: (ids == _IMAGE).long()}).logits[0]
    seen = {"image0": image, "image0.features": features[:, None].numpy(), "shown": [0, 0]}
    seen["image0.rows"] = np.arange(len(features))
    return keep_logits(np.where(tokens == _IMAGE, -1, tokens), logits) | seen


def _to_pixels(image: Any) -> Any:
    return torch.tensor(image / 127.5 - 1).float().permute(2, 0, 1)


def gemma3(checkpoint: Path, as_converted: bool = False) -> Results:
    """A GGUF file has no pattern of blocks, scale of scores or type of its own."""
    text = GEMMA3 | {"layer_types": _TYPES, "query_pre_attn_scalar": 3}
    if as_converted:
        text = GEMMA3 | {"num_hidden_layers": 6, "query_pre_attn_scalar": 8, "hidden_size": 16}
    tower = _TOWER | {"model_type": "siglip_vision_model", "image_size": 32}
    config = {"model_type": "gemma3", "text_config": text, "mm_tokens_per_image": 16}
    config |= {"vision_config": tower | {"vision_use_head": False}, "image_token_index": _IMAGE}
    save_halved(model := build_shaken(config, r"language_model.*norm|soft_emb"), checkpoint)
    if as_converted:  # The converter knows only the names that Google published.
        tensors = load_file(file := checkpoint / "model.safetensors")
        save_file(rename(tensors, {r"^vision_tower\.": "vision_tower.vision_model."}), file)
    image = draw_image(32, 32)
    return _run_seeing(model, image, {"pixel_values": _to_pixels(image)[None]}, "token_type_ids")


def gemma4(checkpoint: Path, is_small: bool, hidden: int = 24) -> Results:
    text = (_SMALL_GEMMA4 if is_small else _LARGE_GEMMA4) | {"hidden_size": hidden}
    if hidden == 16:  # Both scales of embeddings are then exact in bf16.
        text["hidden_size_per_layer_input"] = 4
    tower = _GEMMA4_TOWER | {"use_clipped_linears": is_small, "standardize": not is_small}
    config = {"model_type": "gemma4", "text_config": text, "vision_config": tower}
    save_halved(model := build_shaken(config | {"image_token_id": _IMAGE}), checkpoint)
    image = draw_image(24, 30)
    places = torch.stack(torch.meshgrid(torch.arange(15), torch.arange(12), indexing="xy"), -1)
    inputs = {
        "pixel_values": torch.tensor(convert_image_to_patches(_to_pixels(image).numpy(), 2))[None]
    }
    inputs["image_position_ids"] = places.reshape(1, -1, 2)
    return _run_seeing(model, image, inputs, "mm_token_type_ids")


def gemma4_experts(checkpoint: Path) -> Results:
    experts = {"enable_moe_block": True, "num_experts": 5, "top_k_experts": 2, "hidden_size": 16}
    return run_saved(_LARGE_GEMMA4 | experts | {"moe_intermediate_size": 8}, checkpoint)
