"""Where the engine's sequences live, and how they are evaluated."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from ..capi import Model
from ..contexts import Cache, Context, Output, eval_many
from ..errors import Error
from ..history import Held

PAGE_TOKENS = 64


class Backend(Protocol[Held]):
    """Only the engine's thread calls it, or its sequences. That thread leaves a sequence alone from
    `submit` until the future is done, and does not copy from it either."""

    @property
    def depth(self) -> int:
        """How many batches may be in flight. No two of them hold the same sequence."""

    @property
    def free_tokens(self) -> int:
        """It may count the pages that batches in flight have yet to take."""

    def open(self, adapter: str | None) -> Held:
        """An empty sequence. It will copy only from those of the same adapter."""

    def close(self, sequence: Held) -> None:
        """Frees its pages."""

    def submit(self, pairs: Sequence[tuple[Held, Mapping[str, Any]]]) -> Future[list[Output]]:
        """As `eval_many`. After an `Error` every sequence is as it was, and the engine goes on. Any
        other exception ends the engine."""


class LocalBackend:
    """One cache in this process. It evaluates in the caller's thread."""

    depth = 1

    def __init__(self, model: Model, cache_tokens: int, context_tokens: int) -> None:
        self._cache, self._context_tokens = Cache(model, cache_tokens), context_tokens

    @property
    def free_tokens(self) -> int:
        return self._cache.free_tokens

    def open(self, adapter: str | None) -> Context:
        return Context(self._cache.model, self._context_tokens, cache=self._cache, adapter=adapter)

    def close(self, sequence: Context) -> None:
        sequence.rewind()

    def submit(self, pairs: Sequence[tuple[Context, Mapping[str, Any]]]) -> Future[list[Output]]:
        future: Future[list[Output]] = Future()
        try:
            future.set_result(eval_many(pairs))
        except Error as error:
            # Its traceback would hold this future, and so the sequences, until a collection.
            future.set_exception(error.with_traceback(None))
        return future
