"""What a checkpoint's generation_config.json asks for. Each key is honoured or reported."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .errors import Error
from .gguf import read_sampling
from .settings import read_settings

Check = tuple[str, Callable[[Any], bool]]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**31


_SHARE: Check = ("a number from 0 to 1", lambda v: _is_number(v) and 0 <= v <= 1)
_LENGTH: Check = ("a positive integer", lambda v: _is_count(v) and v > 0)
_TOKENS: Check = ("a list of token ids", lambda v: type(v) is list and all(map(_is_count, v)))
# The keys that are honoured, and what each takes. The flags of the same names take the same.
CHECKS: dict[str, Check] = {
    "begin_suppress_tokens": _TOKENS,
    "do_sample": ("true or false", lambda v: type(v) is bool),
    "max_length": _LENGTH,
    "max_new_tokens": _LENGTH,
    "min_new_tokens": ("an integer of 0 or more", _is_count),
    "min_p": _SHARE,
    "repetition_penalty": ("a positive number", lambda v: _is_number(v) and v > 0),
    "stop_strings": ("strings", lambda v: type(v) is list and all(s and type(s) is str for s in v)),
    "suppress_tokens": _TOKENS,
    "temperature": ("a number of 0 or more", lambda v: _is_number(v) and v >= 0),
    "top_k": ("a positive integer, or 0 or -1 for none", lambda v: v == -1 or _is_count(v)),
    "top_p": _SHARE,
}
# The compiler reads eos_token_id. The others do not change which tokens one prompt is given.
_IDLE = {"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"}
_IDLE |= {"cache_implementation", "compile_config", "return_dict_in_generate", "use_cache"}
_IDLE |= {"attn_implementation", "transformers_version", "trust_remote_code"}
# Those that are off at 1. Any other is off when it is null, false, 0 or empty.
_OFF_AT_ONE = {"encoder_repetition_penalty", "guidance_scale", "length_penalty", "typical_p"}
_OFF_AT_ONE |= {"num_beam_groups", "num_beams", "num_return_sequences"}
# transformers' own default, which older versions saved whether or not anyone chose it.
_UNCHOSEN_LENGTH = 20


def read_defaults(path: Path) -> dict[str, Any]:
    """The honoured keys that are set, in a checkpoint's folder or a GGUF file."""
    file = path / "generation_config.json" if path.is_dir() else path
    found = read_settings(file) if path.is_dir() else read_sampling(file)
    stored = {key: value for key, value in found.items() if value is not None}
    if isinstance(stored.get("stop_strings"), str):
        stored["stop_strings"] = [stored["stop_strings"]]
    if stored.get("max_length") == _UNCHOSEN_LENGTH or "max_new_tokens" in stored:
        stored.pop("max_length", None)
    for key, value in stored.items():
        said = f"{file}: '{key}' is {json.dumps(value)}"
        if key in CHECKS and not CHECKS[key][1](value):
            raise Error(f"{said}, expected {CHECKS[key][0]}")
        is_idle = key in _IDLE or key.startswith(("_", "output_"))
        is_on = value != 1 if key in _OFF_AT_ONE else value
        if is_on and not is_idle and key not in CHECKS:
            warnings.warn(f"{said}, which qfuse does not apply", stacklevel=2)
    return {key: value for key, value in stored.items() if key in CHECKS}
