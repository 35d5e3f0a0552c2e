"""InternVL2.5 under its original names. transformers runs it under others."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from reference_logits import as_llama
from transformers import InternVLForConditionalGeneration

from families.running import Results, build, draw_image, draw_tokens, keep_logits, load, spread_rows
from families.weights import COMMON, VOCABULARY, Config, Tensors, draw_weights, rename, save

_IMAGE, _PATCH, _HIDDEN = 66, 6, 64
_TEXT: Config = COMMON | {
    "model_type": "internlm2",
    "num_hidden_layers": 2,
    "intermediate_size": 96,
    "hidden_act": "silu",
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bias": False,
    "rope_theta": 500.0,
    "rope_scaling": {"type": "dynamic", "factor": 2.0},
    "tie_word_embeddings": False,
}
# transformers' names, by the original ones.
_NAMES = {
    r"^model\.": "model.language_model.",
    r"^vision_model": "model.vision_tower",
    r"class_embedding": "cls_token",
    r"patch_embedding": "patch_embeddings.projection",
    r"position_embedding": "position_embeddings",
    r"encoder\.layers": "encoder.layer",
    r"\.attn\.proj": ".attention.projection_layer",
    r"\.attn\.": ".attention.",
    r"\.ls(\d)": r".lambda_\1",
    r"\.norm1": ".layernorm_before",
    r"\.norm2": ".layernorm_after",
    r"^mlp1\.0": "model.multi_modal_projector.layer_norm",
    r"^mlp1\.1": "model.multi_modal_projector.linear_1",
    r"^mlp1\.3": "model.multi_modal_projector.linear_2",
}


def _config(side: int, **tower: Any) -> Config:
    return {
        "model_type": "internvl_chat",
        "downsample_ratio": 0.5,
        "dynamic_image_size": True,
        "force_image_size": side,
        "max_dynamic_patch": 12,
        "min_dynamic_patch": 1,
        "ps_version": "v2",
        "select_layer": -1,
        "template": "internvl2_5",
        "use_thumbnail": True,
        "llm_config": _TEXT,
        "vision_config": {
            "model_type": "intern_vit_6b",
            "hidden_act": "gelu",
            "image_size": side,
            "intermediate_size": 56,
            "num_attention_heads": 2,
            "num_channels": 3,
            "num_hidden_layers": 2,
            "patch_size": _PATCH,
            **tower,
        },
    }


def _draw_tower(config: Config) -> Tensors:
    hidden, width = config["hidden_size"], config["intermediate_size"]
    shapes: dict[str, tuple[int, ...]] = {}

    def add(name: str, *shape: int, bias: bool = True) -> None:
        shapes.update({f"{name}.weight": shape} | ({f"{name}.bias": shape[:1]} if bias else {}))

    start, patches = "vision_model.embeddings.", (config["image_size"] // _PATCH) ** 2
    shapes[f"{start}class_embedding"] = (1, 1, hidden)
    shapes[f"{start}position_embedding"] = (1, patches + 1, hidden)
    add(f"{start}patch_embedding", hidden, 3, _PATCH, _PATCH)
    for index in range(config["num_hidden_layers"]):
        block = f"vision_model.encoder.layers.{index}."
        add(f"{block}attn.qkv", 3 * hidden, hidden, bias=config["qkv_bias"])
        add(f"{block}attn.proj", hidden, hidden)
        add(f"{block}mlp.fc1", width, hidden)
        add(f"{block}mlp.fc2", hidden, width)
        for number, letter in ((1, "q"), (2, "k")):
            shapes[f"{block}ls{number}"] = (hidden,)
            add(f"{block}norm{number}", hidden, bias=config["norm_type"] == "layer_norm")
            if config["qk_normalization"]:
                add(f"{block}attn.{letter}_norm", hidden, bias=False)
    add("mlp1.0", 4 * hidden)
    add("mlp1.1", _HIDDEN, 4 * hidden)
    add("mlp1.3", _HIDDEN, _HIDDEN)
    return draw_weights(shapes)


def _draw_text() -> Tensors:
    width, ends = _TEXT["intermediate_size"], (VOCABULARY, _HIDDEN)
    block = {"attention.wqkv": (2 * _HIDDEN, _HIDDEN), "attention.wo": (_HIDDEN, _HIDDEN)}
    block |= {"feed_forward.w1": (width, _HIDDEN), "feed_forward.w3": (width, _HIDDEN)}
    block |= {"feed_forward.w2": (_HIDDEN, width)}
    norms = {"attention_norm": (_HIDDEN,), "ffn_norm": (_HIDDEN,)}
    shapes: Config = {"model.tok_embeddings": ends, "output": ends, "model.norm": (_HIDDEN,)}
    for index in range(2):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in (block | norms).items()}
    return draw_weights({f"{name}.weight": shape for name, shape in shapes.items()})


def _build(config: Config, tower: Tensors, text: Tensors) -> Any:
    vision = config["vision_config"]
    keys = {"attention_bias": vision["qkv_bias"], "use_qk_norm": vision["qk_normalization"]}
    converted = {
        "model_type": "internvl",
        "image_token_id": _IMAGE,
        "tie_word_embeddings": False,
        "text_config": _TEXT | {"model_type": "llama"},
        "vision_config": vision | keys | {"model_type": "internvl_vision"},
    }
    floats = as_llama(_TEXT | {"head_dim": 16}, text) | tower
    for name in [name for name in tower if ".qkv." in name]:
        parts = (name.replace("qkv", f"{letter}_proj") for letter in "qkv")
        floats |= zip(parts, floats.pop(name).chunk(3), strict=True)
    return load(build(InternVLForConditionalGeneration, converted), rename(floats, _NAMES))


def _run_tower(model: Any, side: int) -> tuple[Any, Results]:
    tiles = draw_image(2 * side, side).reshape(2, side, side, 3)
    pixels = torch.tensor(tiles).permute(0, 3, 1, 2) / 127.5 - 1
    results: Results = {}
    for index, features in enumerate(model.model.get_image_features(pixels).pooler_output):
        rows = spread_rows(len(features), 16)
        results |= {f"image{index}": tiles[index], f"image{index}.rows": rows}
        results[f"image{index}.features"] = features[rows, None].numpy()
    return pixels, results


def _run_whole(model: Any, side: int) -> Results:
    pixels, results = _run_tower(model, side)
    tokens = np.insert(draw_tokens(40), 6, [_IMAGE] * 2 * (side // _PATCH // 2) ** 2)
    logits = model(torch.tensor(tokens)[None], pixel_values=pixels).logits[0]
    return results | keep_logits(np.where(tokens == _IMAGE, -1, tokens), logits) | {"shown": [0, 1]}


def int8(checkpoint: Path) -> Results:
    """No package writes `pytorch_int8`, so NumPy rounds each row to its greatest value."""
    keys = {"norm_type": "layer_norm", "qkv_bias": True, "qk_normalization": False}
    config = _config(60, hidden_size=32, layer_norm_eps=0.02, **keys)
    tower, text = _draw_tower(config["vision_config"]), _draw_text()
    stored, layers = rename(text, {"^": "language_model."}), {}
    for name in [name for name in text if re.search(r"(\.w\w+|output)\.weight", name)]:
        module = "language_model." + name.removesuffix(".weight")
        weight = stored.pop(f"{module}.weight").float().numpy()
        scale = np.abs(weight).max(axis=1, keepdims=True) / 127
        codes, scale = np.rint(weight / scale).astype(np.int8), scale.astype(np.float16)
        stored[f"{module}.weight_int8"] = torch.tensor(codes)
        stored[f"{module}.scale"] = torch.tensor(scale)
        text[name] = torch.tensor(codes * scale.astype(np.float32))
        n, k = weight.shape
        layers[module] = {"in_features": k, "out_features": n, "has_bias": False}
    save(checkpoint, config, stored | tower)
    settings = {"method": "pytorch_int8", "quant_bits": 8, "skip_vision_quant": True}
    settings |= {"n_linear_quantized": len(layers), "int8_layers": layers}
    (checkpoint / "quant_config.json").write_text(json.dumps(settings, indent=1) + "\n")

    return _run_whole(_build(config, tower, text), 60)


def floats(checkpoint: Path) -> Results:
    keys = {"norm_type": "layer_norm", "qkv_bias": True, "qk_normalization": False}
    config = _config(36, hidden_size=16, layer_norm_eps=0.02, num_hidden_layers=4, **keys)
    tower, text = _draw_tower(config["vision_config"]), _draw_text()
    config["llm_config"] = _TEXT | {"architectures": ["InternLM2ForCausalLM"]}
    config["vision_config"]["architectures"] = ["InternVisionModel"]
    save(checkpoint, config, rename(text, {"^": "language_model."}) | tower)
    return _run_whole(_build(config, tower, text), 36)


def rms_tower(checkpoint: Path) -> Results:
    """The tower alone, with the norms of the larger InternViT."""
    keys = {"norm_type": "rms_norm", "qkv_bias": False, "qk_normalization": True}
    config = _config(36, hidden_size=24, layer_norm_eps=1e-6, **keys)
    tower = _draw_tower(config["vision_config"])
    save(checkpoint, config, tower)
    return _run_tower(_build(config, tower, _draw_text()), 36)[1]
