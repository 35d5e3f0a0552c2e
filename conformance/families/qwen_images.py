"""Images through transformers' Qwen3-VL and Qwen3.5, which take them alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from families.running import Results, draw_image, draw_tokens, keep_logits, spread_rows
from families.weights import Config

_START, _END, _IMAGE, _PATCH = 64, 65, 66, 4
MARKERS = {
    "vision_start_token_id": _START,
    "vision_end_token_id": _END,
    "image_token_id": _IMAGE,
    "video_token_id": 63,
}
# Of 140, 24 and 572 patches. The table of positions is stretched for some sides, and shrunk for
# others.
_IMAGES = [draw_image(40, 56), draw_image(24, 16), draw_image(104, 88)]


def tower_config(model_type: str, hidden: int, heads: int, width: int, **more: Any) -> Config:
    return {
        "model_type": model_type,
        "hidden_size": hidden,
        "num_heads": heads,
        "intermediate_size": width,
        "hidden_act": "gelu_pytorch_tanh",
        "in_channels": 3,
        "num_position_embeddings": 49,
        "out_hidden_size": 64,
        "patch_size": _PATCH,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
    } | more


def _cut(images: Sequence[Any]) -> Any:
    processor = Qwen2VLImageProcessorPil(
        do_resize=False, patch_size=_PATCH, image_mean=[0.5] * 3, image_std=[0.5] * 3
    )
    return processor(list(images), return_tensors="pt")


def _mark(image: Any) -> list[int]:
    return [_START, *[_IMAGE] * (image[..., 0].size // (2 * _PATCH) ** 2), _END]


def _run(model: Any, tokens: Any, mask: Any, images: Sequence[Any]) -> tuple[Any, Results]:
    ids = torch.tensor(tokens)[None]
    inputs = {"input_ids": ids, "attention_mask": torch.tensor(mask)[None]}
    used = {"tokens": np.where(tokens == _IMAGE, -1, tokens)}
    if images:
        inputs |= {**_cut(images), "mm_token_type_ids": (ids == _IMAGE).int()}
        used["coordinates"] = model.model.get_rope_index(**inputs)[0][:, 0].T.numpy()
    return model(**inputs, output_hidden_states=True, use_cache=False), used


def run_tower(tower: Any) -> Results:
    results: Results = {}
    for index, image in enumerate(_IMAGES):
        patches = _cut([image])
        output = tower(patches.pixel_values, grid_thw=patches.image_grid_thw)
        taps = getattr(output, "deepstack_features", None) or []
        features = torch.stack([output.pooler_output, *taps], dim=1).numpy()
        rows = spread_rows(len(features), 10)
        results |= {f"image{index}": image, f"image{index}.rows": rows}
        results[f"image{index}.features"] = features[rows]
    return results


def run_whole(model: Any, states: Sequence[int]) -> Results:
    """The tower, a prompt with two images, and the hidden `states` of padded prompts."""
    text = draw_tokens(44)
    tokens = np.r_[text[:5], _mark(_IMAGES[0]), text[5:8], _mark(_IMAGES[1]), text[8:]]
    output, used = _run(model, tokens, np.ones_like(tokens), _IMAGES[:2])
    results = run_tower(model.model.visual) | keep_logits(tokens, output.logits[0]) | used
    results |= {"shown": [0, 1], "states": states}

    for side in ("left", "right"):
        for kind, images in (("text", []), ("image", _IMAGES[1:2])):
            own = np.r_[text[:1], _mark(images[0]) if images else text[1:7], text[7:9]]
            padding = (3, 0) if side == "left" else (0, 3)
            mask = np.pad(np.ones_like(own), padding)
            output, used = _run(model, np.pad(own, padding, constant_values=2), mask, images)
            hidden = torch.cat([output.hidden_states[state] for state in states]).numpy()
            # transformers leaves open what becomes of tokens that see nothing.
            used |= {"mask": mask, "shown": [1] * len(images), "hidden": hidden[:, padding[0] :]}
            results |= {f"{side}-{kind}.{name}": value for name, value in used.items()}
    return results
