"""Speculative decoding, as logits that are computed before they are asked for.

A pass takes the chosen token and some guesses at those after it. As long as the sampler then
chooses what was guessed, the next logits are there already. The sampler knows nothing of this, and
so chooses as it would without drafts.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .capi import Floats
from .contexts import Output
from .drafters import Drafter
from .history import Trail, count_marks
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
    began: float
    drafted: float
    output: Output | None = None
    taken: int = 1


class Speculator:
    """Its owner evaluates what `propose` gives, hands the output to `receive`, and then calls
    `follow` with each token that it chooses."""

    def __init__(
        self, trail: Trail[Any], drafter: Drafter, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.drafter, self.acceptance = drafter, Acceptance()
        self._trail, self._clock, self._pacer = trail, clock, Pacer()
        self._pass: _Pass | None = None
        self._longest = count_marks(trail.model, LONGEST_DRAFT)
        # Past the model's positions, dynamic RoPE depends on how tokens are cut into passes.
        self._limit = min(trail.limit, trail.model.max_positions)

    def settle(self) -> None:
        """Drops the guesses that have not been chosen."""
        last, self._pass = self._pass, None
        if last and last.output:
            self._trail.rewind(last.start + last.taken)
            hidden = [rows[: last.taken] for rows in last.output.hidden.values()]
            self.drafter.extend(last.tokens[: last.taken], hidden)

    def propose(self, token: int, wanted: int) -> list[int]:
        """`token` and the guesses to check. At most `wanted` more tokens will be chosen."""
        start = len(self._trail)
        most = max(min(self._longest, wanted - 1, self._limit - start - 1), 0)
        odds = self.drafter.rate(token, most)
        count = self._pacer.choose(odds)
        began = self._clock()
        tokens = [token, *self.drafter.draft(token, count)]
        self._pass = _Pass(start, tokens, odds, began, self._clock())
        return tokens[: count + 1]

    def receive(self, output: Output) -> Floats:
        """Takes all logits of the proposal, and returns those after its first token."""
        last, count = self._pass, len(output.logits) - 1
        assert last
        last.output = output
        self._pacer.record_pass(count, last.drafted - last.began, self._clock() - last.drafted)
        self.acceptance.drafted += count
        logits: Floats = output.logits[0]
        return logits

    def follow(self, token: int) -> Floats | None:
        """The logits after `token`, if it was guessed. Otherwise it settles."""
        if (last := self._pass) and last.output and last.taken < len(last.tokens):
            is_right = last.tokens[last.taken] == token
            self._pacer.record_guess(last.odds[last.taken - 1], is_right)
            if is_right and last.taken < len(last.output.logits):
                self.acceptance.accepted += 1
                last.taken += 1
                logits: Floats = last.output.logits[last.taken - 1]
                return logits
        self.settle()
        return None
