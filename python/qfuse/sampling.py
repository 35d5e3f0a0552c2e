"""Choosing the next token, with the runtime's sampler."""

import ctypes
import math
import secrets
from collections.abc import Collection, Mapping, Sequence
from ctypes import byref, c_int32, c_void_p
from typing import TYPE_CHECKING, Any

import numpy as np

from . import structs
from .capi import Floats, Model, release_with
from .own_text import fill

if TYPE_CHECKING:
    from .constraints import Constraint

# Setting any of these asks for sampling. The values are transformers' defaults.
_SHAPES: dict[str, Any] = {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0}
_OTHERS = ("seed", "repetition_penalty", "presence_penalty", "frequency_penalty", "bias")


class Sampler:
    """Applies biases, penalties, any `constraint`, the temperature (0 is greedy), top-k, top-p and
    min-p in turn."""

    def __init__(
        self,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        repetition_penalty: float = 1,
        min_p: float = 0,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        bias: Mapping[int, float] | None = None,
    ) -> None:
        self.constraint: Constraint | None = None
        self._bias = bias or {}
        self._settings = structs.Sampling(ctypes.sizeof(structs.Sampling), repetition_penalty)
        fill(self._settings, {"temperature": temperature, "top_p": top_p, "min_p": min_p})
        fill(self._settings, {"top_k": max(top_k, 0)})
        fill(self._settings, {"presence_penalty": presence_penalty})
        fill(self._settings, {"frequency_penalty": frequency_penalty})
        self._settings.seed = secrets.randbits(64) if seed is None else seed
        self._has_penalty = bool(repetition_penalty != 1 or presence_penalty or frequency_penalty)

    @staticmethod
    def merge(wishes: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """`wishes` that are not None go before the `defaults` of generation_config.json."""
        given = {key: value for key, value in wishes.items() if value is not None}
        do_sample = bool(defaults.get("do_sample") or given.keys() & _SHAPES.keys())
        return {**defaults, **given, "do_sample": do_sample}

    @staticmethod
    def choose(wishes: Mapping[str, Any], defaults: Mapping[str, Any]) -> "Sampler":
        chosen = _SHAPES | Sampler.merge(wishes, defaults)
        if not chosen["do_sample"]:
            chosen["temperature"] = 0
        return Sampler(**{key: chosen[key] for key in (*_SHAPES, *_OTHERS) if key in chosen})

    def bind(
        self,
        model: Model,
        stop_tokens: Collection[int] = (),
        min_tokens: int = 0,
        suppressed: Collection[int] = (),
        suppressed_first: Collection[int] = (),
    ) -> None:
        """Comes before the first call. No answer stops before `min_tokens`, holds any of
        `suppressed`, or starts with one of `suppressed_first`."""
        biases = [
            structs.Bias(token, -math.inf, only_first)
            for only_first, tokens in enumerate([suppressed, suppressed_first])
            for token in tokens
            if token < model.vocabulary_size
        ]
        biases += [structs.Bias(token, amount) for token, amount in self._bias.items()]
        settings, self._model, self._handle = self._settings, model, c_void_p()
        settings.biases, settings.bias_count = (structs.Bias * len(biases))(*biases), len(biases)
        settings.stop_tokens = (c_int32 * len(stop_tokens))(*stop_tokens)
        settings.stop_token_count, settings.min_tokens = len(stop_tokens), min_tokens
        model._call("qfuse_sampler_create", model._handle, byref(settings), byref(self._handle))
        release_with(self, model._library.qfuse_sampler_destroy, self._handle, model)

    def is_greedy(self, made: int) -> bool:
        """Whether it would take the highest logit as it is, which a subclass may not."""
        own = self._settings
        is_plain = not (own.temperature or self._has_penalty or own.bias_count or self.constraint)
        return type(self) is Sampler and is_plain and made >= own.min_tokens

    def __call__(self, logits: Floats, seen: Sequence[int] = (), made: int = 0) -> int:
        """The answer has `made` tokens so far. Negative numbers in `seen` stand for images."""
        row = np.ascontiguousarray(logits, np.float32).reshape(self._model.vocabulary_size)
        draw = structs.Draw(ctypes.sizeof(structs.Draw), row.ctypes.data, made=made)
        if self._has_penalty:
            tokens = np.maximum(np.array(seen, np.int64), -1).astype(np.int32)
            draw.tokens, draw.count = tokens.ctypes.data, len(tokens)
        if self.constraint:
            mask = self.constraint.find_mask()
            draw.mask = mask.ctypes.data
        self._model._call("qfuse_sample", self._handle, byref(draw))
        if self.constraint and not draw.is_stop:
            self.constraint.take(draw.token)
        return int(draw.token)
