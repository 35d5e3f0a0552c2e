"""A compiled library, through the C API that Api.h describes."""

import ctypes
import enum
import os
import weakref
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int64, c_void_p
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import structs

Floats = NDArray[np.float32]
Cancel = Callable[[], bool]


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


def _release_with(owner: object, release: Callable[[c_void_p], object], handle: c_void_p) -> None:
    finalizer: Any = weakref.finalize(owner, release, handle)
    finalizer.atexit = False  # Another thread may then still be inside a call.


@dataclass(frozen=True)
class Tower:
    """As `qfuse_tower_info`."""

    deepstack_count: int
    embedding_size: int
    token_side: int
    image_side: int


@dataclass
class ImageFeatures:
    """A row for each token in reading order, in the shapes that `Context.eval` takes."""

    embeddings: Floats
    deepstack: Floats
    rows: int
    columns: int


class Model:
    """A library with a language model, a vision tower or both.

    It closes once nothing refers to it, or to a context of it. Without a language model, the sizes
    that describe one are 0.
    """

    def __init__(self, library: str | Path, threads: int = 0, variant: str | None = None) -> None:
        """Takes NAME.so, beside which NAME.qfw lies."""
        path = Path(library).resolve()
        self._library = ctypes.CDLL(str(path))
        self._library.qfuse_last_error.restype = c_char_p
        self._library.qfuse_context_length.restype = c_int64
        self._library.qfuse_context_bytes.restype = c_int64
        self._handle = c_void_p()
        options = structs.Options(ctypes.sizeof(structs.Options), threads)
        options.variant = variant.encode() if variant else None
        module = getattr(self._library, f"{path.stem}_module")
        weights = os.fsencode(path.with_suffix(".qfw"))
        self._call("qfuse_model_open", module, weights, byref(options), byref(self._handle))
        _release_with(self, self._library.qfuse_model_close, self._handle)

        tower = structs.TowerInfo(ctypes.sizeof(structs.TowerInfo))
        self.tower: Tower | None = None
        if self._library.qfuse_tower_describe(self._handle, byref(tower)) == Status.OK:
            self.tower = Tower(*(getattr(tower, field.name) for field in fields(Tower)))

        info = structs.ModelInfo(ctypes.sizeof(structs.ModelInfo))
        status = self._library.qfuse_model_describe(self._handle, byref(info))
        self.has_language_model: bool = status == Status.OK
        if not self.tower:
            self._check(status)
        self.has_logits = bool(info.has_logits)
        self.vocabulary_size: int = info.vocabulary_size
        self.hidden_size: int = info.hidden_size
        self.max_positions: int = info.max_positions
        self.bytes_per_token: int = info.bytes_per_token
        self.hidden_states: list[int] = info.hidden_states[: info.hidden_state_count]
        self.stop_tokens: list[int] = info.stop_tokens[: info.stop_token_count]
        self.state_bytes: int = info.state_bytes
        self.has_coordinates = bool(info.has_coordinates)
        self.deepstack_count: int = info.deepstack_count

    def _check(self, status: int) -> None:
        if status:
            raise Error(os.fsdecode(self._library.qfuse_last_error()), status)

    def _call(self, function: str, *arguments: object) -> None:
        self._check(getattr(self._library, function)(*arguments))

    def _submit(
        self,
        function: str,
        handle: c_void_p,
        request: structs.Batch | structs.Image,
        arrays: dict[str, NDArray[Any]],
        cancel: Cancel | None,
    ) -> None:
        for name, array in arrays.items():
            setattr(request, name, array.ctypes.data)
        raised: list[BaseException] = []

        # An exception cannot pass through C, so it cancels the call and is raised after it.
        def ask(_data: object) -> bool:
            try:
                return bool(cancel and cancel())
            except BaseException as error:
                raised.append(error)
                return True

        if cancel:
            request.cancel = structs.Cancel(ask)
        try:
            self._call(function, handle, byref(request))
        finally:
            if raised:
                raise raised[0] from None

    def require_tower(self) -> Tower:
        if not self.tower:
            message = "the model has no vision tower, or 'image' is not among its outputs"
            raise Error(message, Status.NO_FORWARD_PASS)
        return self.tower

    def encode_image(self, pixels: ArrayLike, *, cancel: Cancel | None = None) -> ImageFeatures:
        """Takes normalized RGB of the shape [height, width, 3], as `qfuse_encode_image` does."""
        tower, given = self.require_tower(), np.asarray(pixels)
        if given.shape[2:] != (3,):
            raise Error(f"'pixels' has the shape {given.shape}, expected (height, width, 3)")
        if given.dtype.kind != "f":
            raise Error(f"'pixels' holds {given.dtype}, expected normalized floats")
        height, width, _ = given.shape
        rows, columns = height // tower.token_side, width // tower.token_side
        count, size = rows * columns, tower.embedding_size
        outputs = {
            "embeddings": np.empty((count, size), np.float32),
            "deepstack": np.empty((count, tower.deepstack_count, size), np.float32),
        }
        image = structs.Image(ctypes.sizeof(structs.Image), height, width)
        arrays = {"pixels": np.ascontiguousarray(given, np.float32), **outputs}
        self._submit("qfuse_encode_image", self._handle, image, arrays, cancel)
        return ImageFeatures(**outputs, rows=rows, columns=columns)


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
        coordinates: ArrayLike | None = None,
        deepstack: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        all_logits: bool = False,
        cancel: Cancel | None = None,
    ) -> Output:
        """Appends tokens, as `qfuse_eval_batch` does."""
        model, depth = self.model, self.model.deepstack_count
        count = len(np.atleast_1d(np.asarray(embeddings if tokens is None else tokens)))
        inputs = {
            name: _convert(name, values, dtype, shape)
            for name, values, dtype, shape in (
                ("tokens", tokens, np.int32, (count,)),
                ("embeddings", embeddings, np.float32, (count, model.hidden_size)),
                ("positions", positions, np.int32, (count,)),
                ("coordinates", coordinates, np.int32, (count, 3)),
                ("deepstack", deepstack, np.float32, (count, depth, model.hidden_size)),
                ("mask", mask, np.bool_, (count,)),
            )
            if values is not None
        }
        rows = (count if all_logits else 1) if model.has_logits else 0
        logits = np.empty((rows, model.vocabulary_size), np.float32)
        hidden = np.empty((len(model.hidden_states), count, model.hidden_size), np.float32)
        batch = structs.Batch(ctypes.sizeof(structs.Batch), all_logits, count)
        arrays = inputs | {"logits": logits, "hidden": hidden}
        arrays = {name: array for name, array in arrays.items() if array.size}
        model._submit("qfuse_eval_batch", self._handle, batch, arrays, cancel)
        return Output(logits, dict(zip(model.hidden_states, hidden, strict=True)))
