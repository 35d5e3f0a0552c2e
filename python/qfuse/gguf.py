"""The keys of a GGUF file, which take the place of a checkpoint's small files."""

import functools
import json
from pathlib import Path
from typing import Any

from .compiler import run

Keys = dict[str, Any]

_IMAGES = {"image_mean": "image_mean", "image_std": "image_std"}
_IMAGES |= {"image_min_pixels": "min_pixels", "image_max_pixels": "max_pixels"}
_IMAGES |= {"preproc_min_tiles": "min_dynamic_patch", "preproc_max_tiles": "max_dynamic_patch"}
_TOWERS = {"internvl": "internvl_chat", "gemma3": "gemma3", "gemma4v": "gemma4"}
_SAMPLING = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}


@functools.lru_cache(maxsize=2)
def _read_all(path: Path, changed_at: int) -> Keys:
    return dict(json.loads(run("qfuse", ["metadata", "--", path]).output))


def read_keys(path: Path, start: str) -> Keys:
    """Those that start so, by the rest of their names."""
    keys = _read_all(path, path.stat().st_ctime_ns)
    return {key.removeprefix(start): keys[key] for key in keys if key.startswith(start)}


def count_prediction_heads(path: Path) -> int:
    architecture = read_keys(path, "general.").get("architecture")
    return int(read_keys(path, f"{architecture}.").get("nextn_predict_layers", 0))


def holds_encoder(path: Path) -> bool:
    """Whether it is a GGUF file of BERT or its kin."""
    return path.is_file() and read_keys(path, "general.").get("architecture") == "bert"


def read_sampling(path: Path) -> Keys:
    """As generation_config.json has it. The converter keeps its numbers, but not `do_sample`."""
    keys = read_keys(path, "general.sampling.")
    found = {_SAMPLING.get(key, key): value for key, value in keys.items()}
    return found | {"do_sample": bool(found.keys() & {"temperature", "top_k", "top_p", "min_p"})}


def read_image_settings(tower: Path) -> Keys:
    """As config.json and preprocessor_config.json have them."""
    keys = read_keys(tower, "clip.vision.")
    found = {name: keys[own] for own, name in _IMAGES.items() if own in keys}
    projector = read_keys(tower, "clip.").get("projector_type", keys.get("projector_type"))
    return found | {"model_type": _TOWERS.get(str(projector), "qwen3_vl")}
