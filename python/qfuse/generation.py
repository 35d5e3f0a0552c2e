"""Generating tokens, and scoring them."""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .capi import Error, Floats, Model
from .contexts import Context
from .prompts import Prompt
from .sampling import Sampler

# Logits for so many tokens at once take some hundred megabytes.
_SCORED_AT_ONCE = 256
_FULL = "a full context"


@dataclass
class Speed:
    tokens: int = 0
    seconds: float = 0

    def __str__(self) -> str:
        return f"{self.tokens} tokens, {self.tokens / self.seconds if self.tokens else 0:.1f}/s"


class Generator:
    """Continues prompts. What one shares with the last, as in a chat, is not evaluated again."""

    def __init__(
        self,
        context: Context,
        sampler: Sampler,
        stop_tokens: Collection[int],
        *,
        limit: int = 0,
        min_tokens: int = 0,
        suppressed: Collection[int] = (),
        suppressed_first: Collection[int] = (),
    ) -> None:
        """The context grows up to `limit` tokens. No answer stops before `min_tokens`, holds any of
        `suppressed`, or starts with one of `suppressed_first`."""
        self.context, self.sampler, self.stop_tokens = context, sampler, stop_tokens
        self.limit, self._min_tokens = max(limit, context.max_tokens), min_tokens
        self._suppressed, self._suppressed_first = suppressed, suppressed_first
        self.prefill, self.decoding = Speed(), Speed()
        self.ended_by = ""
        self._held: list[int] = []  # As `Prompt.identify` gives them.
        # A copy of the context when it held the first of those, if it cannot be rewound.
        self._snapshot: Context | None = None

    @property
    def is_full(self) -> bool:
        """Whether the last answer ended for lack of room."""
        return self.ended_by == _FULL

    def _go_back(self, length: int) -> None:
        """To at most so many tokens."""
        if length == len(self.context) or not self.context.model.state_bytes:
            self.context.rewind(length)
        elif self._snapshot is not None and len(self._snapshot) <= length:
            self.context.copy_from(self._snapshot)
        else:
            self._snapshot = None
            self.context.rewind()
        del self._held[len(self.context) :]

    def _append(self, inputs: dict[str, Any], identities: list[int], speed: Speed) -> Floats:
        start, length = time.perf_counter(), len(self.context) + len(identities)
        if self.context.max_tokens < min(length, self.limit):
            larger = Context(self.context.model, min(2 * length, self.limit))
            larger.copy_from(self.context)
            self.context = larger
        logits: Floats = self.context.eval(**inputs).logits[0]
        self._held += identities
        speed.tokens += len(identities)
        speed.seconds += time.perf_counter() - start
        return logits

    def _sample(self, logits: Floats, made: int, speed: Speed) -> int:
        start, banned = time.perf_counter(), [*self._suppressed]
        banned += self._suppressed_first if made == 0 else ()
        banned += self.stop_tokens if made < self._min_tokens else ()
        logits[[token for token in banned if token < len(logits)]] = -np.inf
        token = self.sampler(logits, self._held)
        speed.seconds += time.perf_counter() - start
        return token

    def _read(self, prompt: Prompt, unshared: int | None) -> Floats:
        identities = prompt.identify()
        self._go_back(len(os.path.commonprefix([self._held, identities[:-1]])))

        def read_to(end: int) -> Floats:
            start = len(self.context)
            return self._append(prompt.cut(start, end), identities[start:end], self.prefill)

        if unshared is not None and self.context.model.state_bytes:
            kept = len(prompt) - max(unshared, 1)
            if kept > len(self.context):
                read_to(kept)
                snapshot = Context(self.context.model, kept)
                snapshot.copy_from(self.context)
                self._snapshot = snapshot
        return read_to(len(prompt))

    def generate(
        self,
        prompt: Prompt | Sequence[int],
        max_tokens: int,
        unshared: int | None = None,
        made: int = 0,
    ) -> Iterator[int]:
        """If the next prompt may differ in the last `unshared` tokens of this one, or in the
        answer, a recurrent model keeps a copy of its state before them. The answer's first `made`
        tokens are the end of the prompt."""
        if not isinstance(prompt, Prompt):
            prompt = Prompt(self.context.model, prompt)
        if not prompt:
            raise Error("the prompt has no tokens")
        if not made:
            self.prefill, self.decoding = Speed(), Speed()
        token = self._sample(self._read(prompt, unshared), made, self.prefill)
        while token not in self.stop_tokens:
            yield token
            if (made := made + 1) >= max_tokens:
                self.ended_by = "the limit of tokens"
                return
            if len(self.context) == self.limit:
                self.ended_by = _FULL
                return
            logits = self._append({"tokens": [token]}, [token], self.decoding)
            token = self._sample(logits, made, self.decoding)
        self.ended_by = "a stop token"


def measure_perplexity(
    model: Model, tokens: Sequence[int], window: int, before: Sequence[int] = ()
) -> tuple[float, int]:
    """Cuts `tokens` into windows that each start with `before`, such as a BOS, and scores all
    but the first token of each. Also returns how many."""
    context, losses = Context(model, window), []
    step = window - len(before)
    for first in range(0, len(tokens), step) if step > 0 else ():
        context.rewind()
        piece = np.array([*before, *tokens[first : first + step]])
        for start in range(0, len(piece) - 1, _SCORED_AT_ONCE):
            targets = piece[start + 1 : start + 1 + _SCORED_AT_ONCE]
            logits = context.eval(piece[start : start + len(targets)], all_logits=True).logits
            logits -= logits.max(axis=1, keepdims=True)
            totals = np.exp(logits).sum(axis=1, dtype=np.float64)
            losses.extend(np.log(totals) - logits[np.arange(len(targets)), targets])
    if not losses:
        raise Error("the text and the window must have two tokens or more")
    return float(np.exp(np.mean(losses))), len(losses)
