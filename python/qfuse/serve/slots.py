"""Sequences whose tokens are known, so that a prompt can start from the pages of another."""

from array import array
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..capi import Floats, Model
from ..history import Trail, count_marks
from ..prompts import is_inside_image
from .backend import PAGE_TOKENS, Backend

_MOST_KEPT = 64


def count_shared(first: "array[int]", second: "array[int]") -> int:
    size = min(len(first), len(second))
    differ = np.frombuffer(first, np.int64, size) != np.frombuffer(second, np.int64, size)
    return int(differ.argmax()) if differ.any() else size


def round_to_pages(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS) * PAGE_TOKENS


@dataclass(eq=False)
class Slot:
    """The sequence holds the first `length` of the `ids`, which are as `Prompt.identify` gives
    them. `states` has their rows of the hidden state that prediction heads take, if any."""

    trail: Trail[Any]
    adapter: str | None
    ids: "array[int]"
    prompt_tokens: int
    length: int = 0
    states: list[Floats] = field(default_factory=list)
    is_flying: bool = False
    shares_last_page: bool = False

    def count_needed(self, more: int) -> int:
        """At least the tokens of the pages that appending so many takes."""
        copied = PAGE_TOKENS * (self.shares_last_page and self.length % PAGE_TOKENS > 0)
        return round_to_pages(self.length + more) - round_to_pages(self.length) + copied

    def reach(self, ids: "array[int]") -> int:
        """How many of these it could spare a copy. The last is always left, for its logits."""
        length = self._go_back(min(count_shared(self.ids, ids), self.length, len(ids) - 1))
        while is_inside_image(ids, length) or is_inside_image(self.ids, length):
            length = self._go_back(length - 1)
        return length

    def _go_back(self, length: int) -> int:
        if self.is_flying:  # It cannot be asked, so this is what is sure.
            return 0 if self.trail.model.state_bytes else length
        return int(self.trail.context.reach(length))


class Slots:
    """`kept` has those of finished answers, with the longest unused first."""

    def __init__(self, backend: Backend[Any], model: Model, context_tokens: int) -> None:
        self._backend, self._model, self._context_tokens = backend, model, context_tokens
        self.kept: list[Slot] = []

    def find_source(
        self, ids: "array[int]", adapter: str | None, running: Iterable[Slot]
    ) -> tuple[Slot | None, int]:
        """The slot that spares the most of these tokens, and how many. One in flight must be waited
        for, so it has to spare a page more."""
        best, most = None, 0
        for slot in (*reversed(self.kept), *sorted(running, key=lambda own: own.is_flying)):
            length = slot.reach(ids) if slot.adapter == adapter else 0
            if length > most + PAGE_TOKENS * slot.is_flying:
                best, most = slot, length
        return best, most

    def open(
        self,
        ids: "array[int]",
        adapter: str | None,
        source: Slot | None,
        length: int,
        ends: Collection[int],
    ) -> Slot:
        """It starts with `length` tokens of `source`. Later prompts may part from it at `ends`."""
        trail = Trail(self._backend.open(adapter), self._model, self._context_tokens)
        slot = Slot(trail, adapter, ids, len(ids), length)
        if source:
            trail.copy_from(source.trail)
            slot.states = source.states[:length]
            slot.shares_last_page = source.shares_last_page = True
            if source in self.kept:
                self.kept.remove(source)
                self.kept.append(source)
        if self._model.state_bytes:
            # Where two prompts part, as after a system prompt, a third is likely to.
            ends = [*ends, max((count_shared(own.ids, ids) for own in self.kept), default=0)]
        trail.branch(length, ends if self._model.state_bytes else ())
        return slot

    def close(self, slot: Slot) -> None:
        self._backend.close(slot.trail.context)

    def keep(self, slot: Slot) -> None:
        """It replaces those whose whole prompts it starts with."""
        for old in self.kept.copy():
            if old.adapter == slot.adapter and count_shared(old.ids, slot.ids) >= old.prompt_tokens:
                self.drop(old)
        self.kept.append(slot)
        if len(self.kept) > count_marks(self._model, _MOST_KEPT):
            self.drop(self.kept[0])

    def drop(self, slot: Slot) -> None:
        self.kept.remove(slot)
        self.close(slot)

    def make_room(self, tokens: int, spared: Slot | None = None) -> bool:
        """Drops kept slots until so many tokens are free, and tells whether they are."""
        while tokens and self._backend.free_tokens < tokens:
            if not (oldest := next((slot for slot in self.kept if slot is not spared), None)):
                return False
            self.drop(oldest)
        return True
