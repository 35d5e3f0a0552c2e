"""Generating tokens, and scoring them."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .capi import Floats, Model
from .contexts import Context
from .drafters import Drafter
from .errors import Error
from .history import History
from .pacing import LONGEST_DRAFT
from .prompts import Prompt
from .sampling import Sampler
from .speculation import Acceptance, Speculator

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
        drafter: Drafter | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        """The context grows up to `limit` tokens. The rules for tokens are those of `Sampler.bind`.
        The `clock` tells whether the `drafter` pays."""
        self._history = History(context, limit)
        self.sampler, self.stop_tokens = sampler, stop_tokens
        self.limit = self._history.limit
        sampler.bind(context.model, stop_tokens, min_tokens, suppressed, suppressed_first)
        self.prefill, self.decoding = Speed(), Speed()
        self.ended_by = ""
        self._held: list[int] = []  # As `Prompt.identify` gives them.
        self.speculator = Speculator(self._history, drafter, clock) if drafter else None

    @property
    def context(self) -> Context:
        return self._history.context

    @property
    def is_full(self) -> bool:
        """Whether the last answer ended for lack of room."""
        return self.ended_by == _FULL

    def _step(self, token: int, made: int, wanted: int) -> int:
        """Appends `token`, and chooses the next."""
        start, history = time.perf_counter(), self._history
        logits = None
        if self.speculator:
            if (logits := self.speculator.follow(token)) is None:
                tokens = self.speculator.propose(token, wanted)
                output = history.append({"tokens": tokens}, len(tokens) - 1, all_logits=True)
                logits = self.speculator.receive(output)
        elif self.context.model.device and self.sampler.is_greedy(made):
            chosen = history.append_greedily(token)
        else:
            logits = history.append({"tokens": [token]}).logits[0]
        self._held.append(token)
        if logits is not None:
            chosen = self.sampler(logits, self._held, made)
        self.decoding.tokens += 1
        self.decoding.seconds += time.perf_counter() - start
        return chosen

    def _read(self, prompt: Prompt, unshared: int | None, ends: Collection[int]) -> Floats:
        start, history, identities = time.perf_counter(), self._history, prompt.identify()
        shared = len(os.path.commonprefix([self._held, identities[:-1]]))
        if unshared is not None:
            # Even the same prompt has its last token evaluated again, for the logits.
            unshared = min(max(unshared, 1), len(prompt))
            ends = [*ends, len(prompt) - unshared]
        if self.speculator:
            self.speculator.settle()
        history.branch(shared, ends)
        past = len(history)
        del self._held[past:]
        if self.speculator:
            self.speculator.drafter.branch(past, ends)

        history.limit_rewind(LONGEST_DRAFT if unshared is None else unshared)
        output = history.append(prompt.cut(past, len(prompt)))
        if unshared is not None:  # The next prompt may part from this one anywhere in the answer.
            history.limit_rewind(self.limit)
        self._held += identities[past:]
        if self.speculator:
            self.speculator.drafter.extend(identities[past:], list(output.hidden.values()))
        self.prefill.tokens += len(prompt) - past
        self.prefill.seconds += time.perf_counter() - start
        logits: Floats = output.logits[0]
        return logits

    def generate(
        self,
        prompt: Prompt | Sequence[int],
        max_tokens: int,
        unshared: int | None = None,
        made: int = 0,
        ends: Collection[int] = (),
    ) -> Iterator[int]:
        """`unshared` says that the next prompt may differ in so many last tokens of this one, or
        in the answer, and `ends` that a later one may differ from those lengths on. Only there are
        recurrent and sliding models sure to go back without reading it all again. The answer's
        first `made` tokens are the end of the prompt."""
        if not isinstance(prompt, Prompt):
            prompt = Prompt(self.context.model, prompt)
        if not prompt:
            raise Error("the prompt has no tokens")
        if not made:
            self.prefill, self.decoding = Speed(), Speed()
            if self.speculator:
                self.speculator.acceptance = Acceptance()
        token = self.sampler(self._read(prompt, unshared, ends), self._held, made)
        while token not in self.stop_tokens:
            yield token
            if (made := made + 1) >= max_tokens:
                self.ended_by = "the limit of tokens"
                return
            if len(self._held) == self.limit:
                self.ended_by = _FULL
                return
            token = self._step(token, made, max_tokens - made)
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
