"""Architectures of transformers that qfuse has no file for, tiny and random."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel

from .checking import FLOAT_LIMIT, Calling, compare

Inputs = dict[str, torch.Tensor]

# Each config takes the keys that it has.
TINY: dict[str, Any] = {
    **dict.fromkeys(["hidden_size", "d_model", "embedding_size", "word_embed_proj_dim"], 64),
    **dict.fromkeys(["intermediate_size", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 96),
    **dict.fromkeys(["num_hidden_layers", "encoder_layers", "decoder_layers"], 2),
    **dict.fromkeys(
        ["num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"], 4
    ),
    **{"num_key_value_heads": 2, "num_decoder_layers": 2, "head_dim": 16, "d_kv": 16, "d_ff": 96},
    **{"vocab_size": 100, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2},
    **{"image_size": 32, "patch_size": 8, "use_cache": False},
}
# Of the first call, which is the example, and of the others.
BATCHES, LENGTHS = (2, 1, 3), (9, 70, 5)


def make_text(batch: int, length: int) -> Inputs:
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    return {"input_ids": torch.randint(3, 100, (batch, length)), "attention_mask": mask.long()}


def make_pair(batch: int, length: int) -> Inputs:
    answer = torch.randint(3, 100, (batch, length // 2 + 2))
    return make_text(batch, length) | {"decoder_input_ids": answer}


def make_image(batch: int, _length: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def make_sound(batch: int, length: int) -> Inputs:
    return {"input_values": torch.randn(batch, 60 * length)}


STAGES = {"hidden_sizes": [16, 32], "depths": [1, 2]}
WAVES = {
    "conv_dim": [16, 16],
    "conv_kernel": [10, 3],
    "conv_stride": [5, 2],
    "num_feat_extract_layers": 2,
}
CASES: dict[str, tuple[Callable[[int, int], Inputs], dict[str, Any]]] = {
    **{name: (make_text, {}) for name in ("albert", "bloom", "cohere", "deberta-v2", "distilbert")},
    **{name: (make_text, {}) for name in ("electra", "gpt_bigcode", "gpt_neox", "mpnet", "mpt")},
    **{name: (make_text, {}) for name in ("olmo2", "opt", "phi", "roformer", "stablelm")},
    **{name: (make_text, {}) for name in ("clip_text_model", "starcoder2", "convbert", "falcon")},
    "gptj": (make_text, {"rotary_dim": 8}),
    "modernbert": (make_text, {"local_attention": 8, "cls_token_id": 0, "sep_token_id": 2}),
    "olmoe": (make_text, {"num_experts": 4, "num_experts_per_tok": 2}),
    **{name: (make_pair, {}) for name in ("bart", "m2m_100", "mt5", "pegasus")},
    **{name: (make_image, {}) for name in ("deit", "dinov2", "siglip_vision_model")},
    "beit": (make_image, {"use_relative_position_bias": True}),
    "convnext": (make_image, STAGES | {"num_stages": 2, "patch_size": 4}),
    "mobilenet_v2": (make_image, {"depth_multiplier": 0.25}),
    "resnet": (make_image, STAGES),
    "swin": (
        make_image,
        {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4, "patch_size": 2},
    ),
    "hubert": (make_sound, WAVES),
    "wav2vec2": (make_sound, WAVES),
}


def build(name: str, own: dict[str, Any]) -> torch.nn.Module:
    usual, keys = AutoConfig.for_model(name), {}
    for key, value in TINY.items():
        stored = usual.attribute_map.get(key, key)
        if stored in vars(usual) and not isinstance(getattr(type(usual), stored, None), property):
            keys[stored] = value
    model = AutoModel.from_config(AutoConfig.for_model(name, **keys | own))
    # Biases start as zeros and gains as ones, which would hide mistakes.
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * (0.1 if parameter.ndim < 3 else 0.02)
    return model


def check(out: Path, pattern: str) -> None:
    for name, (make, keys) in CASES.items():
        if pattern not in name:
            continue
        inputs = list(map(make, BATCHES, LENGTHS))
        calls = [list(own.values()) for own in inputs]
        module = Calling(
            lambda model, *x, names=inputs[0]: model(**dict(zip(names, x, strict=True)))[0],
            build(name, keys),
        )
        error = compare(module, calls, out / f"{name.replace('-', '_')}.so")
        print(f"{name}: {error:.1e}", flush=True)
        assert error <= FLOAT_LIMIT
