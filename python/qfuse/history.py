"""A sequence that keeps what it needs to go back, and a context that grows."""

from collections.abc import Iterable
from typing import Any, Generic, Protocol, Self, TypeVar

from .capi import Model
from .contexts import Context, Output, eval_greedy

FIRST_CONTEXT = 16384
_CACHE_BYTES, _MAX_CACHE_TOKENS = 4 << 30, 1 << 24
# A mark holds a recurrent state, or a window of each sliding layer. A turn of a chat and the
# system prompt need four.
_FEWEST_MARKS, _MOST_MARKS, _MARK_BYTES = 4, 16, 256 << 20


def count_affordable_tokens(model: Model) -> int:
    """How many tokens a cache that cannot grow holds by default."""
    return min(_CACHE_BYTES // max(model.bytes_per_token, 1), _MAX_CACHE_TOKENS)


def count_marks(model: Model, most: int) -> int:
    """How many marks of one purpose the model can afford."""
    return max(_FEWEST_MARKS, min(most, _MARK_BYTES // max(model.state_bytes, 1)))


class Rewindable(Protocol):
    """What a `Context` does without evaluating."""

    def __len__(self) -> int: ...
    def rewind(self, length: int = 0) -> None: ...
    def reach(self, length: int) -> int: ...
    def mark(self, length: int) -> None: ...
    def unmark(self, length: int) -> None: ...
    def limit_rewind(self, tokens: int) -> None: ...
    def copy_from(self, other: Self) -> None: ...


Held = TypeVar("Held", bound=Rewindable)


class Trail(Generic[Held]):
    """The marks of a sequence of at most `limit` tokens."""

    def __init__(self, context: Held, model: Model, limit: int) -> None:
        self.context, self.model, self.limit = context, model, limit
        # The lengths to come back to: for later prompts, and until the next rewind.
        self._kept: list[int] = []
        self._passing: list[int] = []

    def __len__(self) -> int:
        return len(self.context)

    def copy_from(self, other: Self) -> None:
        self.context.copy_from(other.context)
        self._kept, self._passing = other._kept.copy(), other._passing.copy()

    def rewind(self, length: int) -> None:
        """To as near to `length` as it can get."""
        self.context.rewind(self.context.reach(length))
        for passing in set(self._passing).difference(self._kept):
            self.context.unmark(passing)
        self._passing.clear()

    def branch(self, shared: int, ends: Iterable[int]) -> None:
        """Goes back for a prompt that starts with `shared` of the tokens so far. Later prompts may
        part from that one at any of its `ends`."""
        self.rewind(shared)
        past, ends = len(self), set(ends) - {0}
        earlier = {end for end in self._kept if end <= shared}
        reachable = {end for end in ends if end > past or self.context.reach(end) == end}
        self._kept = sorted(earlier | reachable)
        # The first stays, since a chat returns to its system prompt when it forgets.
        while len(self._kept) > count_marks(self.model, _MOST_MARKS):
            self.context.unmark(self._kept.pop(1))
        for end in reachable.intersection(self._kept):
            if end <= past:
                self.context.mark(end)

    def prepare(self, count: int, unsure: int = 0) -> None:
        """Comes before `count` tokens are appended. The next rewind may take back any number of the
        last `unsure`."""
        start = len(self)
        end = start + count
        passing = range(end - unsure, end) if self.model.state_bytes else ()
        self._passing += passing
        for length in [*passing, *(kept for kept in self._kept if start < kept <= end)]:
            self.context.mark(length)


class History(Trail[Context]):
    def __init__(self, context: Context, limit: int) -> None:
        """The context grows up to `limit` tokens."""
        super().__init__(context, context.model, max(limit, context.max_tokens))
        self._rewind_limit = self.limit

    @staticmethod
    def create(model: Model, limit: int) -> "History":
        return History(Context(model, min(limit, FIRST_CONTEXT)), limit)

    def limit_rewind(self, tokens: int) -> None:
        self._rewind_limit = tokens
        self.context.limit_rewind(tokens)

    def prepare(self, count: int, unsure: int = 0) -> None:
        end = len(self) + count
        if self.context.max_tokens < min(end, self.limit):
            larger = Context(self.model, min(2 * end, self.limit), adapter=self.context.adapter)
            larger.copy_from(self.context)
            larger.limit_rewind(self._rewind_limit)
            self.context = larger
        super().prepare(count, unsure)

    def append(self, inputs: dict[str, Any], unsure: int = 0, all_logits: bool = False) -> Output:
        self.prepare(len(inputs["tokens"]), unsure)
        return self.context.eval(**inputs, all_logits=all_logits)

    def append_greedily(self, token: int) -> int:
        """Returns the likeliest token to follow."""
        self.prepare(1)
        return eval_greedy([(self.context, [token])])[0]
