"""Speculative decoding, as logits that are computed before they are asked for.

A pass takes the chosen token and some guesses at those after it. As long as the sampler then
chooses what was guessed, the next logits are there already. The sampler knows nothing of this, and
so chooses as it would without drafts.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from .capi import Floats
from .contexts import Output
from .drafters import Drafter
from .history import History, count_marks
from .pacing import LONGEST_DRAFT, Pacer


@dataclass
class Acceptance:
    accepted: int = 0
    drafted: int = 0

    def __str__(self) -> str:
        return f"{self.accepted} of {self.drafted} accepted"


@dataclass
class _Pass:
    """`tokens` are the chosen one and the guesses, of which free ones may have no row in `output`.
    The sampler has chosen the first `taken`."""

    start: int
    tokens: list[int]
    odds: list[float]
    output: Output
    taken: int = 1


class Speculator:
    def __init__(
        self, history: History, drafter: Drafter, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.drafter, self.acceptance = drafter, Acceptance()
        self._history, self._clock, self._pacer = history, clock, Pacer()
        self._pass: _Pass | None = None
        model = history.context.model
        self._longest = count_marks(model, LONGEST_DRAFT)
        # Past the model's positions, dynamic RoPE depends on how tokens are cut into passes.
        self._limit = min(history.limit, model.max_positions)

    def settle(self) -> None:
        """Drops the guesses that have not been chosen."""
        if last := self._pass:
            self._pass = None
            self._history.rewind(last.start + last.taken)
            hidden = [rows[: last.taken] for rows in last.output.hidden.values()]
            self.drafter.extend(last.tokens[: last.taken], hidden)

    def _run(self, token: int, wanted: int) -> _Pass:
        start = len(self._history)
        most = max(min(self._longest, wanted - 1, self._limit - start - 1), 0)
        odds = self.drafter.rate(token, most)
        count = self._pacer.choose(odds)
        began = self._clock()
        tokens = [token, *self.drafter.draft(token, count)]
        drafted = self._clock()
        output = self._history.append({"tokens": tokens[: count + 1]}, count, all_logits=True)
        self._pacer.record_pass(count, drafted - began, self._clock() - drafted)
        self.acceptance.drafted += count
        return _Pass(start, tokens, odds, output)

    def step(self, token: int, wanted: int) -> Floats:
        """The logits after `token`. At most `wanted` more tokens will be chosen."""
        if (last := self._pass) and last.taken < len(last.tokens):
            is_right = last.tokens[last.taken] == token
            self._pacer.record_guess(last.odds[last.taken - 1], is_right)
            if is_right and last.taken < len(last.output.logits):
                self.acceptance.accepted += 1
                last.taken += 1
                logits: Floats = last.output.logits[last.taken - 1]
                return logits
        self.settle()
        self._pass = self._run(token, wanted)
        logits = self._pass.output.logits[0]
        return logits
