"""Sequences of tokens, the cache that they share, and evaluating several at once."""

import contextlib
import ctypes
import os
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from ctypes import byref, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from . import structs
from .capi import Array, Cancel, Floats, Model, asking, release_with, view_array
from .errors import Error
from .own_text import Adapter


@dataclass
class Output:
    """`logits` has a row for the last token or for each; `hidden` one for each, by state."""

    logits: Floats
    hidden: dict[int, Floats]


def _count(number: int) -> c_int64:
    if c_int64(number).value != number:
        raise Error(f"{number} is too large a number of tokens")
    return c_int64(number)


def _convert(name: str, values: Array, dtype: type, shape: tuple[int, ...]) -> NDArray[Any]:
    given = view_array(name, values)
    array: NDArray[Any] = np.ascontiguousarray(given, dtype)
    if given.shape != shape:
        raise Error(f"'{name}' has the shape {given.shape}, expected {shape}")
    if dtype is np.int32 and not np.array_equal(array, given):
        raise Error(f"'{name}' must hold integers of 32 bits")
    return array


class _Request:
    """A `qfuse_batch`, with the arrays that it points to."""

    def __init__(
        self, model: Model, all_logits: bool, wants_logits: bool = True, /, **given: Array | None
    ) -> None:
        first = "embeddings" if given.get("tokens") is None else "tokens"
        count = len(np.atleast_1d(view_array(first, given.get(first))))
        kinds: dict[str, tuple[type, tuple[int, ...]]] = {
            "tokens": (np.int32, (count,)),
            "embeddings": (np.float32, (count, model.hidden_size)),
            "positions": (np.int32, (count,)),
            "coordinates": (np.int32, (count, 3)),
            "deepstack": (np.float32, (count, model.deepstack_count, model.hidden_size)),
            "mask": (np.bool_, (count,)),
        }
        if unknown := given.keys() - kinds.keys():
            raise Error(f"'{min(unknown)}' is no input; those are {', '.join(kinds)}")
        rows = (count if all_logits else 1) if model.has_logits and wants_logits else 0
        logits = np.empty((rows, model.vocabulary_size), np.float32)
        hidden = np.empty((len(model.hidden_states), count, model.hidden_size), np.float32)
        arrays = {k: _convert(k, v, *kinds[k]) for k, v in given.items() if v is not None}
        arrays |= {"logits": logits, "hidden": hidden}
        self._arrays = {name: array for name, array in arrays.items() if array.size}
        self.output = Output(logits, dict(zip(model.hidden_states, hidden, strict=True)))
        self.batch = structs.Batch(ctypes.sizeof(structs.Batch), all_logits, count)
        for name, array in self._arrays.items():
            setattr(self.batch, name, array.ctypes.data)

    def check_positions(self, context: "Context") -> None:
        length, most = len(context) + self.batch.count, context.model.max_positions
        placed = self._arrays.get("positions", self._arrays.get("coordinates"))
        reach = length if placed is None else int(placed.max()) + 1
        if most < reach and length <= context.max_tokens:
            limit = f"the {most} positions that the model was made for"
            warnings.warn(f"the tokens go past {limit}", stacklevel=3)


class Cache:
    """Pages of 64 tokens, which its contexts share until one of them writes."""

    def __init__(self, model: Model, max_tokens: int) -> None:
        self.model, self.max_tokens = model, max_tokens
        self._handle = c_void_p()
        model._call("qfuse_cache_create", model._handle, _count(max_tokens), byref(self._handle))
        release_with(self, model._library.qfuse_cache_destroy, self._handle, model)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a qfuse.Cache can be neither copied nor pickled")

    def _describe(self) -> structs.CacheInfo:
        info = structs.CacheInfo(ctypes.sizeof(structs.CacheInfo))
        self.model._call("qfuse_cache_describe", self._handle, byref(info))
        return info

    @property
    def free_tokens(self) -> int:
        return int(self._describe().free_tokens)

    @property
    def used_bytes(self) -> int:
        return int(self._describe().used_bytes)


class Context:
    """One sequence of tokens. Calls from several threads take turns."""

    def __init__(
        self, model: Model, max_tokens: int, *, cache: Cache | None = None, adapter: Adapter = ...
    ) -> None:
        """Without a `cache`, it has one of its own. By default it has the model's first adapter."""
        if cache and cache.model is not model:
            raise Error("the cache belongs to another model")
        self.model, self.max_tokens, self.cache = model, max_tokens, cache
        self._handle = c_void_p()
        self._lock, self._is_busy = threading.RLock(), False
        create = "qfuse_context_create_sized" if cache else "qfuse_context_create"
        model._call(create, (cache or model)._handle, _count(max_tokens), byref(self._handle))
        release_with(self, model._library.qfuse_context_destroy, self._handle, model)
        self._adapter = next(iter(model.adapters), None)
        if adapter is not ...:
            self.adapter = adapter

    def __reduce__(self) -> NoReturn:
        raise TypeError("a qfuse.Context is copied with 'copy_from', and cannot be pickled")

    @contextlib.contextmanager
    def _take_turn(self) -> Iterator[None]:
        with self._lock:
            if self._is_busy:
                raise Error("the context is in the call that 'cancel' was given to")
            self._is_busy = True
            try:
                yield
            finally:
                self._is_busy = False

    def _call(self, function: str, argument: object) -> None:
        with self._take_turn():
            self.model._call(function, self._handle, argument)

    def __len__(self) -> int:
        return int(self.model._library.qfuse_context_length(self._handle))

    @property
    def nbytes(self) -> int:
        return int(self.model._library.qfuse_context_bytes(self._handle))

    @property
    def adapter(self) -> str | None:
        """Only an empty context can change it."""
        return self._adapter

    @adapter.setter
    def adapter(self, name: str | None) -> None:
        if name != self._adapter:
            self._call("qfuse_context_set_adapter", self.model._spell_adapter(name))
            self._adapter = name

    def rewind(self, length: int = 0) -> None:
        self._call("qfuse_context_rewind", _count(length))

    def mark(self, length: int | None = None) -> None:
        """Keeps what rewinding to that length needs: the present one, or one that is to come."""
        self._call("qfuse_context_mark", _count(len(self) if length is None else length))

    def unmark(self, length: int) -> None:
        self._call("qfuse_context_unmark", _count(length))

    def limit_rewind(self, tokens: int) -> None:
        """Gives up going back further, except to a mark, so that sliding layers free old pages."""
        self._call("qfuse_context_limit_rewind", _count(tokens))

    def reach(self, length: int) -> int:
        """The greatest length, up to that one, to which it can be rewound."""
        with self._take_turn():
            return int(self.model._library.qfuse_context_reach(self._handle, _count(length)))

    def save(self, path: str | os.PathLike[str]) -> None:
        self._call("qfuse_context_save", _spell(path))

    def load(self, path: str | os.PathLike[str]) -> None:
        self._call("qfuse_context_load", _spell(path))

    def copy_from(self, other: "Context") -> None:
        if other is not self:
            with _take_turns([self, other]):
                self.model._call("qfuse_context_copy", self._handle, other._handle)

    def eval(
        self,
        tokens: Array | None = None,
        *,
        embeddings: Array | None = None,
        positions: Array | None = None,
        coordinates: Array | None = None,
        deepstack: Array | None = None,
        mask: Array | None = None,
        all_logits: bool = False,
        cancel: Cancel | None = None,
    ) -> Output:
        """Appends tokens, as `qfuse_eval_batch` does."""
        request = _Request(
            self.model,
            all_logits,
            tokens=tokens,
            embeddings=embeddings,
            positions=positions,
            coordinates=coordinates,
            deepstack=deepstack,
            mask=mask,
        )
        with self._take_turn(), asking(cancel) as request.batch.cancel:
            request.check_positions(self)
            self.model._call("qfuse_eval_batch", self._handle, byref(request.batch))
        return request.output


def _spell(path: str | os.PathLike[str]) -> bytes:
    if b"\0" in (spelled := os.fsencode(path)):
        raise Error(f"{path!r}: a path cannot hold a null byte")
    return spelled


@contextlib.contextmanager
def _take_turns(contexts: Iterable[Context]) -> Iterator[None]:
    with contextlib.ExitStack() as turns:
        # In one order, or two threads that want the same two would wait for each other.
        for context in sorted(contexts, key=id):
            turns.enter_context(context._take_turn())
        yield


Sequences = Iterable[tuple[Context, Array | Mapping[str, Any]]]


def _evaluate(
    sequences: Sequences, all_logits: bool, is_greedy: bool, cancel: Cancel | None
) -> tuple[list[Output], list[int]]:
    contexts, requests = [], []
    for context, given in sequences:
        inputs = dict(given) if isinstance(given, Mapping) else {"tokens": given}
        wants_all = inputs.pop("all_logits", all_logits)
        contexts.append(context)
        requests.append(_Request(context.model, bool(wants_all), not is_greedy, **inputs))
    if len(set(map(id, contexts))) < len(contexts):
        raise Error("a context can be in a call just once")
    if not contexts:
        return [], []
    count, model = len(contexts), contexts[0].model
    handles = (c_void_p * count)(*(context._handle for context in contexts))
    batches = (structs.Batch * count)(*(request.batch for request in requests))
    chosen = (ctypes.c_int32 * count)()
    with _take_turns(contexts), asking(cancel) as batches[0].cancel:
        for context, request in zip(contexts, requests, strict=True):
            request.check_positions(context)
        if is_greedy:
            model._call("qfuse_eval_greedy", handles, batches, c_int64(count), chosen)
        else:
            model._call("qfuse_eval_many", handles, batches, c_int64(count))
    return [request.output for request in requests], list(chosen)


def eval_many(
    sequences: Sequences, *, all_logits: bool = False, cancel: Cancel | None = None
) -> list[Output]:
    """Appends to each context its tokens, or what a mapping of `Context.eval`'s arguments gives.

    It reads the weights once for all. After an error, every context is as it was.
    """
    return _evaluate(sequences, all_logits, False, cancel)[0]


def eval_greedy(sequences: Sequences, *, cancel: Cancel | None = None) -> list[int]:
    """As `eval_many`, but returns the likeliest token to follow each, so a GPU keeps the logits."""
    return _evaluate(sequences, False, True, cancel)[1]
