"""Generating tokens, and scoring them."""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .capi import Context, Error, Model
from .sampling import Sampler

# Logits for so many tokens at once take some hundred megabytes.
_SCORED_AT_ONCE = 256


@dataclass
class Speed:
    tokens: int = 0
    seconds: float = 0

    def __str__(self) -> str:
        return f"{self.tokens} tokens, {self.tokens / self.seconds if self.tokens else 0:.1f}/s"


class Generator:
    """Continues prompts. What one shares with the last, as in a chat, is not evaluated again."""

    def __init__(self, context: Context, sampler: Sampler, stop_tokens: Collection[int]) -> None:
        self.context, self.sampler, self.stop_tokens = context, sampler, stop_tokens
        self.prefill, self.decoding = Speed(), Speed()
        self.ended_by = ""
        self._tokens: list[int] = []

    def _advance(self, tokens: Sequence[int], speed: Speed) -> int:
        start = time.perf_counter()
        logits = self.context.eval(tokens).logits[0]
        self._tokens += tokens
        following = self.sampler(logits, self._tokens)
        speed.tokens += len(tokens)
        speed.seconds += time.perf_counter() - start
        return following

    def generate(self, prompt: Sequence[int], max_tokens: int) -> Iterator[int]:
        if not prompt:
            raise Error("the prompt has no tokens")
        shared = len(os.path.commonprefix([self._tokens, list(prompt[:-1])]))
        self.context.rewind(shared)
        del self._tokens[shared:]
        self.prefill, self.decoding = Speed(), Speed()
        token = self._advance(prompt[shared:], self.prefill)
        while token not in self.stop_tokens:
            yield token
            if self.decoding.tokens + 1 >= max_tokens:
                self.ended_by = "the limit of tokens"
                return
            if len(self.context) == self.context.max_tokens:
                self.ended_by = "a full context"
                return
            token = self._advance([token], self.decoding)
        self.ended_by = "a stop token"


def measure_perplexity(model: Model, tokens: Sequence[int], window: int) -> tuple[float, int]:
    """Cuts `tokens` into windows, and scores all but the first of each. Also returns how many."""
    context, losses = Context(model, window), []
    for first in range(0, len(tokens), window):
        context.rewind()
        piece = np.array(tokens[first : first + window])
        for start in range(0, len(piece) - 1, _SCORED_AT_ONCE):
            targets = piece[start + 1 : start + 1 + _SCORED_AT_ONCE]
            logits = context.eval(piece[start : start + len(targets)], all_logits=True).logits
            logits -= logits.max(axis=1, keepdims=True)
            totals = np.exp(logits).sum(axis=1, dtype=np.float64)
            losses.extend(np.log(totals) - logits[np.arange(len(targets)), targets])
    if not losses:
        raise Error("the text and the window must have two tokens or more")
    return float(np.exp(np.mean(losses))), len(losses)
