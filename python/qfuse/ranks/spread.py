"""The whole model as rank 0 sees it, with sequences that lie on all ranks."""

import itertools
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Self, cast

import numpy as np

from ..capi import Model
from ..contexts import Context, Output
from ..errors import Error
from ..prompts import is_inside_image
from .stages import Inputs, Order, Stage, Trip, gather_traits
from .world import World

# The ranks work on the chunks of one prompt at the same time.
_CHUNK_TOKENS = 256


class _Ring:
    """One thread does rank 0's own part of each trip, and another takes the trips that return."""

    def __init__(self, world: World, model: Model) -> None:
        self._world, self._stage = world, Stage(model)
        self._lock = threading.Lock()
        self._orders: list[Order] = []
        self._leaving: SimpleQueue[Trip | None] = SimpleQueue()
        self._flying: deque[tuple[Future[Trip], bool]] = deque()
        self._free_tokens = 0
        self._threads = [world.start(self._send), world.start(self._receive)]

    def order(self, action: str, number: int, argument: Any = None) -> None:
        """It goes with the next trip, so it costs no wait."""
        with self._lock:
            self._orders.append((action, number, argument))

    def launch(self, batch: dict[int, Inputs]) -> Future[Trip]:
        future: Future[Trip] = Future()
        with self._lock:
            self._flying.append((future, self._frees_pages()))
            self._leaving.put(Trip(self._orders, batch))
            self._orders = []
        return future

    def _frees_pages(self) -> bool:
        return any(action in ("reserve", "close") for action, *_ in self._orders)

    def count_free_tokens(self) -> int:
        """Those of the fullest rank. It waits only for sequences to be closed."""
        with self._lock:
            is_stale = self._frees_pages() or any(frees for _, frees in self._flying)
        if is_stale:
            self.launch({}).result()
        return self._free_tokens

    def _send(self) -> None:
        while trip := self._leaving.get():
            self._stage.carry_out(trip)
            self._world.send(trip)
        self._world.send(None)

    def _receive(self) -> None:
        while trip := self._world.receive():
            with self._lock:
                future, _ = self._flying.popleft()
                self._free_tokens = min(trip.free_tokens)
            future.set_result(trip)

    def close(self) -> None:
        self._leaving.put(None)
        for thread in self._threads:
            thread.join()


def _cut(inputs: Inputs) -> list[Inputs]:
    tokens, bounds = inputs["tokens"], [0]
    for index in range(1, len(tokens)):
        if index - bounds[-1] >= _CHUNK_TOKENS and not is_inside_image(tokens, index):
            bounds.append(index)
    return [
        {name: rows[first:end] for name, rows in inputs.items()}
        for first, end in itertools.pairwise([*bounds, len(tokens)])
    ]


class SpreadContext:
    """It acts as a `Context`. To ask the ranks how far they can go back would stall the batches in
    flight, so it works that out by their rules, as if every rank had a sliding layer."""

    def __init__(self, model: "SpreadModel", number: int, max_tokens: int) -> None:
        self.model, self.number, self.max_tokens = model, number, max_tokens
        self._length, self._floor, self._rewind_limit = 0, 0, max_tokens
        self._marks: set[int] = set()
        self._is_guarded = False

    def _order(self, action: str, argument: int) -> None:
        self.model._ring.order(action, self.number, argument)

    def __len__(self) -> int:
        return self._length

    def reach(self, length: int) -> int:
        if length >= self._length or (length >= self._floor and not self.model.state_bytes):
            return min(length, self._length)
        return max((mark for mark in self._marks if mark <= length), default=0)

    def rewind(self, length: int = 0) -> None:
        self._order("rewind", length)
        self._length, self._floor = length, min(self._floor, length)
        self._marks = {mark for mark in self._marks if mark <= length}

    def mark(self, length: int) -> None:
        self._order("mark", length)
        self._marks.add(length)

    def unmark(self, length: int) -> None:
        self._order("unmark", length)
        self._marks.discard(length)

    def limit_rewind(self, tokens: int) -> None:
        self._order("limit_rewind", tokens)
        self._rewind_limit, self._floor = tokens, max(self._floor, self._length - tokens)

    def copy_from(self, other: Self) -> None:
        self._order("copy_from", other.number)
        self._length, self._floor, self._marks = other._length, other._floor, other._marks.copy()

    def _begin(self) -> None:
        """A rank may fail after those before it have appended, so they must be able to go back."""
        self._is_guarded = self._length not in self._marks
        if self._is_guarded:
            self.mark(self._length)

    def _end(self, count: int, has_failed: bool) -> None:
        start, marks = self._length, self._marks
        self._floor = max(self._floor, start + count - self._rewind_limit)
        if has_failed:
            self.rewind(start)
            for mark in marks - self._marks:
                self.mark(mark)
        else:
            self._length += count
        if self._is_guarded:
            self.unmark(start)

    def eval(self, *, all_logits: bool = False, **inputs: Any) -> Output:
        self._begin()
        launch, flags = self.model._ring.launch, {"all_logits": all_logits}
        futures = [launch({self.number: chunk | flags}) for chunk in _cut(inputs)]
        trips = [future.result() for future in futures]
        failure = next((trip.failure for trip in trips if trip.failure), None)
        self._end(len(inputs["tokens"]), bool(failure))
        if failure:
            raise Error(*failure)
        outputs = [trip.outputs[0] for trip in trips]
        logits = np.concatenate([own.logits for own in (outputs if all_logits else outputs[-1:])])
        states = self.model.hidden_states
        return Output(
            logits, {n: np.concatenate([own.hidden[n] for own in outputs]) for n in states}
        )


class SpreadBackend:
    """A cache on each rank, as the server's engine uses one."""

    def __init__(self, model: "SpreadModel", cache_tokens: int, context_tokens: int) -> None:
        self._model, self._ring, self._context_tokens = model, model._ring, context_tokens
        self._numbers = itertools.count()
        self.depth = model.rank_count
        self._ring.order("reserve", 0, cache_tokens)
        self._ring.count_free_tokens()  # A rank that lacks the memory fails now.

    @property
    def free_tokens(self) -> int:
        return self._ring.count_free_tokens()

    def open(self, adapter: str | None) -> SpreadContext:
        sequence = SpreadContext(self._model, next(self._numbers), self._context_tokens)
        self._ring.order("open", sequence.number, (self._context_tokens, adapter))
        return sequence

    def close(self, sequence: SpreadContext) -> None:
        self._ring.order("close", sequence.number)

    def submit(
        self, pairs: Sequence[tuple[SpreadContext, Mapping[str, Any]]]
    ) -> Future[list[Output]]:
        result: Future[list[Output]] = Future()

        def land(future: Future[Trip]) -> None:
            trip = future.result()
            for sequence, inputs in pairs:
                sequence._end(len(inputs["tokens"]), bool(trip.failure))
            if trip.failure:
                result.set_exception(Error(*trip.failure))
            else:
                result.set_result(trip.outputs)

        for sequence, _ in pairs:
            sequence._begin()
        batch = {sequence.number: dict(inputs) for sequence, inputs in pairs}
        self._ring.launch(batch).add_done_callback(land)
        return result


class SpreadModel(Model):
    """Rank 0's object, for its sampler and its tower, with the sizes and outputs of the whole. Its
    sequences come from a `SpreadBackend`."""

    def __init__(self, world: World, first: Model) -> None:
        vars(self).update(vars(first))
        traits = gather_traits(world, first)
        self.rank_count = world.size
        self.has_logits, self.hidden_states, self.device = True, traits[-1].hidden_states, None
        # These bound what any one rank needs.
        self.bytes_per_token = max(own.bytes_per_token for own in traits)
        self.state_bytes = max(own.state_bytes for own in traits)
        self._ring = _Ring(world, first)
        world.before_leaving.callback(self._ring.close)

    def create_context(self, max_tokens: int) -> Context:
        """For a program of one sequence. It has the first adapter, and cannot grow."""
        backend = SpreadBackend(self, max_tokens, max_tokens)
        return cast(Context, backend.open(next(iter(self.adapters), None)))
