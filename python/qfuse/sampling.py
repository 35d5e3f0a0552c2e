"""Choosing the next token."""

from collections.abc import Sequence

import numpy as np

from .capi import Error, Floats


class Sampler:
    """Applies a penalty, the temperature (0 is greedy), top-k, top-p and min-p in turn."""

    def __init__(
        self,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        repetition_penalty: float = 1,
        min_p: float = 0,
    ) -> None:
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p
        self.repetition_penalty, self.min_p = repetition_penalty, min_p
        self._random = np.random.default_rng(seed)

    @property
    def is_greedy(self) -> bool:
        """Whether it takes the highest logit as it is, which a subclass may not."""
        return type(self) is Sampler and self.temperature == 0 and self.repetition_penalty == 1

    def __call__(self, logits: Floats, seen: Sequence[int] = ()) -> int:
        """Negative numbers in `seen` stand for images, and are not penalized."""
        if (penalty := self.repetition_penalty) != 1:
            logits, repeats = logits.copy(), np.array(seen, np.intp)
            repeats = repeats[repeats >= 0]
            logits[repeats] *= np.where(logits[repeats] < 0, penalty, 1 / penalty)
        best = int(np.argmax(logits))
        if not np.isfinite(logits[best]):
            raise Error("the model gave logits that are not finite")
        if self.temperature == 0:
            return best
        tokens = np.arange(len(logits))
        if 0 < self.top_k < len(logits):
            tokens = np.argpartition(logits, -self.top_k)[-self.top_k :]
        weights = np.exp((logits[tokens].astype(np.float64) - logits[best]) / self.temperature)
        if self.top_p < 1:
            # Lighter tokens together weigh less than what top-p drops, so they need no sorting.
            total = weights.sum()
            order = np.flatnonzero(weights >= min((1 - self.top_p) * total / len(weights), 1))
            order = order[np.argsort(-weights[order])]
            order = order[: np.searchsorted(np.cumsum(weights[order]), self.top_p * total) + 1]
            tokens, weights = tokens[order], weights[order]
        weights[weights < self.min_p] = 0  # The likeliest token weighs 1.
        return int(self._random.choice(tokens, p=weights / weights.sum()))
