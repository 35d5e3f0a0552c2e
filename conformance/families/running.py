"""Choosing the inputs, and keeping what a reference makes of them."""

import copy
from collections.abc import Callable
from typing import Any
from unittest import mock

import mlx.core as mx
import numpy as np
import torch
from transformers import AutoConfig

from families.weights import Config, Tensors

Results = dict[str, Any]
# From tokens to logits, and each router's scores.
Run = Callable[[Any], tuple[Any, list[Any]]]

WORDS = 60  # The tokens above are for marking images.
_KEPT_ROWS, _DECODED = 36, 20
# The least lead of a chosen expert over the others, in standard deviations of the scores. It is
# wide enough for int8 activations too.
_MARGIN = 0.15


def draw_tokens(count: int) -> Any:
    return np.random.RandomState(count).randint(3, WORDS, count)


def draw_image(height: int, width: int) -> Any:
    """Of four levels, so that it takes little room."""
    return np.random.RandomState(height).randint(0, 4, (height, width, 3)).astype(np.uint8) * 85


def spread_rows(count: int, kept: int = _KEPT_ROWS) -> Any:
    return np.unique(np.linspace(0, count - 1, kept).round().astype(int))


def keep_logits(tokens: Any, logits: Any) -> Results:
    prompt = len(tokens) - _DECODED
    rows = np.union1d(spread_rows(prompt, 26), np.arange(prompt, len(tokens))[1::2])
    return {"tokens": tokens, "prompt": prompt, "rows": rows, "logits": np.asarray(logits)[rows]}


def run_text(run: Run, count: int = 90, top_k: int = 0) -> Results:
    """Draws each token again until none of its routing decisions is close."""
    tokens, random = draw_tokens(count), np.random.RandomState(0)
    logits, scores = run(tokens)
    assert bool(scores) == bool(top_k)
    margins = [_MARGIN * score.std() for score in scores]
    while True:
        close = np.zeros(count, bool)
        for score, margin in zip(scores, margins, strict=True):
            ranked = -np.sort(-score)
            close |= ranked[:, top_k - 1] - ranked[:, top_k] < margin
        if not close.any():
            break
        tokens[close] = random.randint(3, WORDS, close.sum())
        logits, scores = run(tokens)
    chosen = {"experts": np.argsort(-np.stack(scores))[..., :top_k]} if scores else {}
    return keep_logits(tokens, logits) | chosen


def build(kind: Any, config: Config) -> Any:
    """A model of transformers, in float32."""
    return kind(AutoConfig.for_model(**copy.deepcopy(config))).float().eval()


def load(model: Any, floats: Tensors) -> Any:
    for name, parameter in model.named_parameters():
        assert parameter.shape == floats[name].shape, name
        parameter.copy_(floats[name])
    assert len(floats) == len(list(model.parameters()))
    return model


def through_transformers(model: Any) -> Run:
    scores: list[Any] = []
    for name, module in model.named_modules():
        if name.endswith("mlp.gate"):
            module.register_forward_hook(lambda _, __, output: scores.append(output[0].numpy()))

    def run(tokens: Any) -> tuple[Any, list[Any]]:
        scores.clear()
        return model(torch.tensor(tokens)[None], use_cache=False).logits[0].numpy(), list(scores)

    return run


def through_mlx(model: Any, block: Any, score: Callable[[Any, Any], Any]) -> Run:
    """`score` gives what the router of a `block` ranks the experts by, for that block's input."""
    original = block.__call__

    def run(tokens: Any) -> tuple[Any, list[Any]]:
        scores = []

        def watch(module: Any, x: Any) -> Any:
            scores.append(np.array(score(module, x))[0])
            return original(module, x)

        with mock.patch.object(block, "__call__", watch):
            return np.array(model(mx.array(tokens)[None]))[0], scores

    return run
