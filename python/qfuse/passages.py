"""Texts or lists of tokens to embed or rerank, as EmbedApi.h takes them."""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import c_char_p, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import structs
from .errors import Error
from .own_text import require_unicode

Tokens = Sequence[int] | NDArray[np.integer[Any]]
Passages = Iterable[str] | Iterable[Tokens]


@dataclass(frozen=True)
class Embedding:
    """As `qfuse_embedding_info`."""

    is_normalized: bool
    width: int
    label_count: int
    max_tokens: int


def _convert(name: str, lists: Iterable[Any]) -> list[NDArray[np.int32]]:
    arrays = []
    for index, own in enumerate(map(np.asarray, lists)):
        if own.ndim != 1 or (
            own.size and (own.dtype.kind not in "iu" or (own != np.int32(own)).any())
        ):
            raise Error(
                f"'{name}' must be all texts or all lists of integers, unlike number {index}"
            )
        arrays.append(np.ascontiguousarray(own, np.int32))
    return arrays


class Request:
    """A `qfuse_passages`, with the arrays that it points to."""

    def __init__(self, passages: Passages, types: Iterable[Tokens] | None, width: int) -> None:
        if isinstance(passages, str | bytes):
            raise Error("'passages' must be a list, even of one text")
        listed: list[Any] = list(passages)
        count = len(listed)
        self.results = np.empty((count, width), np.float32)
        self.struct = struct = structs.Passages(ctypes.sizeof(structs.Passages), count)
        self.token_counts = np.zeros(count, np.int64)
        struct.results, struct.token_counts = (
            self.results.ctypes.data,
            self.token_counts.ctypes.data,
        )
        self._held: list[Any]
        if all(isinstance(own, str) for own in listed):
            self._held = [require_unicode(own).encode() for own in listed]
            struct.texts = (c_char_p * count)(*self._held)
        else:
            self._held = _convert("passages", listed)
            struct.tokens = (c_void_p * count)(*(own.ctypes.data for own in self._held))
        sizes = list(map(len, self._held))
        struct.sizes = (c_int64 * count)(*sizes)
        if types is not None:
            self._types = _convert("types", types)
            if list(map(len, self._types)) != sizes or not struct.tokens:
                raise Error("'types' goes with lists of tokens, and needs a type for each token")
            struct.types = (c_void_p * count)(*(own.ctypes.data for own in self._types))

    def set_adapters(self, names: list[bytes]) -> None:
        """One for each passage, or one for all."""
        count = len(self.results)
        if len(names) not in (1, count):
            raise Error(f"'adapter' has {len(names)} names for {count} passages")
        self.struct.adapters = (c_char_p * count)(*(names * count if len(names) == 1 else names))
