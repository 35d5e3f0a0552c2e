"""A compiled library, through the C API that Api.h describes."""

import ctypes
import enum
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_uint32, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
_Cancel = ctypes.CFUNCTYPE(c_int, c_void_p)


class Status(enum.IntEnum):
    OK = 0
    INVALID_ARGUMENT = 1
    CANNOT_READ = 2
    BAD_WEIGHTS = 3
    UNSUPPORTED_CPU = 4
    NO_SUCH_LAYER = 5
    NO_RESOURCES = 6
    NO_DEVICE = 7
    DEVICE_ERROR = 8
    NO_FORWARD_PASS = 9
    CONTEXT_FULL = 10
    CANCELLED = 11


class Error(Exception):
    def __init__(self, message: str, status: int = Status.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.status = status


class _Options(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("threads", c_int32),
        ("parallel_for", c_void_p),
        ("parallel_for_context", c_void_p),
        ("variant", c_char_p),
    )


class _Info(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("has_logits", c_int32),
        ("vocabulary_size", c_int64),
        ("hidden_size", c_int64),
        ("max_positions", c_int64),
        ("bytes_per_token", c_int64),
        ("hidden_states", POINTER(c_int32)),
        ("hidden_state_count", c_int64),
        ("stop_tokens", POINTER(c_int32)),
        ("stop_token_count", c_int64),
    )


class _Batch(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("all_logits", c_int32),
        ("count", c_int64),
        ("tokens", c_void_p),
        ("embeddings", c_void_p),
        ("positions", c_void_p),
        ("mask", c_void_p),
        ("logits", c_void_p),
        ("hidden", c_void_p),
        ("cancel", _Cancel),
        ("cancel_context", c_void_p),
    )


def _release_with(owner: object, release: Callable[[c_void_p], object], handle: c_void_p) -> None:
    finalizer: Any = weakref.finalize(owner, release, handle)
    finalizer.atexit = False  # Another thread may then still be inside a call.


class Model:
    """A library with a forward pass. It closes once nothing refers to it, or to a context of it."""

    def __init__(self, library: str | Path, threads: int = 0, variant: str | None = None) -> None:
        """Takes NAME.so, beside which NAME.qfw lies."""
        path = Path(library).resolve()
        self._library = ctypes.CDLL(str(path))
        self._library.qfuse_last_error.restype = c_char_p
        self._library.qfuse_context_length.restype = c_int64
        self._library.qfuse_context_bytes.restype = c_int64
        self._handle = c_void_p()
        options = _Options(ctypes.sizeof(_Options), threads)
        options.variant = variant.encode() if variant else None
        module = getattr(self._library, f"{path.stem}_module")
        weights = os.fsencode(path.with_suffix(".qfw"))
        self._call("qfuse_model_open", module, weights, byref(options), byref(self._handle))
        _release_with(self, self._library.qfuse_model_close, self._handle)

        info = _Info(ctypes.sizeof(_Info))
        self._call("qfuse_model_describe", self._handle, byref(info))
        self.has_logits = bool(info.has_logits)
        self.vocabulary_size: int = info.vocabulary_size
        self.hidden_size: int = info.hidden_size
        self.max_positions: int = info.max_positions
        self.bytes_per_token: int = info.bytes_per_token
        self.hidden_states: list[int] = info.hidden_states[: info.hidden_state_count]
        self.stop_tokens: list[int] = info.stop_tokens[: info.stop_token_count]

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise Error(os.fsdecode(self._library.qfuse_last_error()), status)


@dataclass
class Output:
    """`logits` has a row for the last token or for each; `hidden` one for each, by state."""

    logits: Floats
    hidden: dict[int, Floats]


def _convert(name: str, values: ArrayLike, dtype: type, shape: tuple[int, ...]) -> NDArray[Any]:
    given = np.asarray(values)
    array: NDArray[Any] = np.ascontiguousarray(given, dtype)
    if given.shape != shape:
        raise Error(f"'{name}' has the shape {given.shape}, expected {shape}")
    if dtype is np.int32 and not np.array_equal(array, given):
        raise Error(f"'{name}' must hold integers of 32 bits")
    return array


class Context:
    """One sequence of tokens."""

    def __init__(self, model: Model, max_tokens: int) -> None:
        self.model, self.max_tokens = model, max_tokens
        self._handle = c_void_p()
        model._call("qfuse_context_create", model._handle, c_int64(max_tokens), byref(self._handle))
        _release_with(self, model._library.qfuse_context_destroy, self._handle)

    def __len__(self) -> int:
        return int(self.model._library.qfuse_context_length(self._handle))

    @property
    def nbytes(self) -> int:
        return int(self.model._library.qfuse_context_bytes(self._handle))

    def rewind(self, length: int = 0) -> None:
        self.model._call("qfuse_context_rewind", self._handle, c_int64(length))

    def copy_from(self, other: "Context") -> None:
        self.model._call("qfuse_context_copy", self._handle, other._handle)

    def eval(
        self,
        tokens: ArrayLike | None = None,
        *,
        embeddings: ArrayLike | None = None,
        positions: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        all_logits: bool = False,
        cancel: Callable[[], bool] | None = None,
    ) -> Output:
        """Appends tokens, as `qfuse_eval_batch` does."""
        model = self.model
        count = len(np.atleast_1d(np.asarray(embeddings if tokens is None else tokens)))
        inputs = {
            name: _convert(name, values, dtype, shape)
            for name, values, dtype, shape in (
                ("tokens", tokens, np.int32, (count,)),
                ("embeddings", embeddings, np.float32, (count, model.hidden_size)),
                ("positions", positions, np.int32, (count,)),
                ("mask", mask, np.bool_, (count,)),
            )
            if values is not None
        }
        rows = (count if all_logits else 1) if model.has_logits else 0
        logits = np.empty((rows, model.vocabulary_size), np.float32)
        hidden = np.empty((len(model.hidden_states), count, model.hidden_size), np.float32)
        batch = _Batch(ctypes.sizeof(_Batch), all_logits, count)
        for name, array in (*inputs.items(), ("logits", logits), ("hidden", hidden)):
            setattr(batch, name, array.ctypes.data if array.size else None)
        raised: list[BaseException] = []

        # An exception cannot pass through C, so it cancels the call and is raised after it.
        def ask(_data: object) -> bool:
            try:
                return bool(cancel and cancel())
            except BaseException as error:
                raised.append(error)
                return True

        if cancel:
            batch.cancel = _Cancel(ask)
        try:
            model._call("qfuse_eval_batch", self._handle, byref(batch))
        finally:
            if raised:
                raise raised[0] from None
        return Output(logits, dict(zip(model.hidden_states, hidden, strict=True)))
