"""How many tokens to draft, from what passes have cost and how guesses have fared."""

from collections import deque
from collections.abc import Sequence

# The lengths of drafts. There are few, so that each is timed often.
_COUNTS = (0, 1, 2, 3, 5, 7, 11, 15, 23, 31)
LONGEST_DRAFT = _COUNTS[-1]
# A cost is the least of its last timings, since other work on the machine only ever adds to one.
_TIMINGS = 3
# After so many passes a timing is void: costs change with the context's length and with the load.
_LIFETIME = 128
# The least that a further row is expected to cost, in passes of one row, until it has been timed.
_HOPED_ROW_COST = 0.1
# A tally remembers about 30 guesses. The drafter's own odds count as two more.
_DECAY, _PRIOR_WEIGHT = 0.97, 2
# Guesses that are not free go unscored while nothing is drafted. So after a pause, which doubles
# each time, some passes draft whatever the odds.
_FIRST_PAUSE, _LONGEST_PAUSE, _PROBES = 16, 512, 3


class Pacer:
    def __init__(self) -> None:
        self._passes = 0
        # By the number of guesses in a pass: its last timings, and when the latest was taken.
        self._timings: dict[int, tuple[deque[float], int]] = {}
        self._guess_seconds: deque[float] = deque(maxlen=_TIMINGS)
        self._has_drafted = False
        # Hits and guesses, by the drafter's odds.
        self._tallies: dict[float, tuple[float, float]] = {}
        self._unscored, self._pause, self._probes = 0, _FIRST_PAUSE, 0

    def record_pass(self, count: int, drafting_seconds: float, seconds: float) -> None:
        self._passes += 1
        timings = self._timings[count][0] if count in self._timings else deque(maxlen=_TIMINGS)
        timings.append(seconds)
        self._timings[count] = timings, self._passes
        self._timings = {
            own: entry
            for own, entry in self._timings.items()
            if self._passes - entry[1] < _LIFETIME
        }
        # After a pause, a drafter's time goes to the tokens that it has missed.
        if count and self._has_drafted:
            self._guess_seconds.append(drafting_seconds / count)
        self._has_drafted = count > 0

    def record_guess(self, odds: float, is_right: bool) -> None:
        hits, guesses = self._tallies.get(odds, (0, 0))
        self._tallies[odds] = hits * _DECAY + is_right, guesses * _DECAY + 1
        self._unscored = 0

    def _estimate_chance(self, odds: float) -> float:
        hits, guesses = self._tallies.get(odds, (0, 0))
        return (hits + _PRIOR_WEIGHT * odds) / (guesses + _PRIOR_WEIGHT)

    def _estimate_seconds(self, count: int) -> float:
        """A pass lies on the line through the next shorter one, until it has been timed. One slow
        timing is not believed, or a single interruption could end all drafts."""
        timings = list(self._timings[count][0]) if count in self._timings else []
        if len(timings) > 1:
            return min(timings)
        known = max(own for own in self._timings if own < count)
        plain, seconds = min(self._timings[0][0]), min(self._timings[known][0])
        per_row = max((seconds - plain) / max(known, 1), _HOPED_ROW_COST * plain)
        return min([seconds + (count - known) * per_row, *timings])

    def _find_fastest(self, odds: Sequence[float]) -> int:
        """The count with the fewest seconds for each token that it is expected to make."""
        chance, tokens = 1.0, [1.0]
        for own in odds:
            chance *= self._estimate_chance(own)
            tokens.append(tokens[-1] + chance)
        # The first rows are nearly free and later ones are not, so a pass at most doubles its rows.
        most = min(len(odds), 2 * max(self._timings) + 1)
        per_guess = min(self._guess_seconds, default=0)
        return min(
            (count for count in _COUNTS if count <= most),
            key=lambda count: (self._estimate_seconds(count) + count * per_guess) / tokens[count],
        )

    def choose(self, odds: Sequence[float]) -> int:
        """How many of the guesses that have these odds the next pass is to check."""
        if not odds or 0 not in self._timings or len(self._timings[0][0]) < 2:
            return 0
        count = self._find_fastest(odds)
        self._unscored += 1
        if count:
            self._pause = max(self._pause - 1, _FIRST_PAUSE)
        elif self._unscored > self._pause:
            self._pause, self._probes = min(2 * self._pause, _LONGEST_PAUSE), _PROBES
        if self._probes:
            self._probes -= 1
            return max(count, 1)
        return count
