"""A compiled library, through the C API that Api.h describes."""

import contextlib
import ctypes
import functools
import math
import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from ctypes import byref, c_char_p, c_int64, c_void_p
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import structs
from .entries import DTYPES, Entry, Tensor
from .errors import Error, Status
from .library import open_library
from .own_text import Adapter, OwnText, require_unicode
from .passages import Embedding, Passages, Request, Tokens

Floats = NDArray[np.float32]
Cancel = Callable[[], bool]


class SupportsDLPack(Protocol):
    def __dlpack__(self, *, stream: None = None) -> Any: ...


Array = ArrayLike | SupportsDLPack


def _list_addresses(addresses: Iterable[int]) -> "ctypes.Array[c_void_p]":
    listed = list(addresses)
    return (c_void_p * len(listed))(*listed)


def release_with(
    owner: object, release: Callable[[c_void_p], object], handle: c_void_p, *needed: object
) -> None:
    """What is `needed` lives until then, even if it is garbage in the same cycle as the owner."""

    def release_once(*_needed: object) -> None:
        # A `__del__` in the same cycle may still call the owner, and the C API refuses NULL.
        released, handle.value = c_void_p(handle.value), None
        release(released)

    finalizer: Any = weakref.finalize(owner, release_once, *needed)
    finalizer.atexit = False  # Another thread may then still be inside a call.


def view_array(name: str, values: Any) -> NDArray[Any]:
    """Copies neither NumPy's arrays nor those that speak DLPack."""
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__"):
        return np.asarray(values)
    try:
        return np.from_dlpack(values)
    except (BufferError, RuntimeError) as error:
        raise Error(f"'{name}' must be on the CPU, in a type that NumPy has: {error}") from error


@contextlib.contextmanager
def asking(cancel: Cancel | None) -> Iterator[object]:
    """Gives `cancel` as a C function, for one call."""
    raised: list[BaseException] = []

    # An exception cannot pass through C, so it cancels the call and is raised after it.
    def ask(_data: object) -> bool:
        try:
            return bool(cancel and cancel())
        except BaseException as error:
            raised.append(error)
            return True

    try:
        yield structs.Cancel(ask) if cancel else structs.Cancel()
    finally:
        if raised:
            raise raised[0] from None


def _close_model(library: ctypes.CDLL, chats: list[c_void_p], handle: c_void_p) -> None:
    for chat in chats:
        library.qfuse_chat_destroy(chat)
    library.qfuse_model_close(handle)


@dataclass(frozen=True)
class Layer:
    """As `qfuse_layer_info`."""

    n: int
    k: int
    bits: int
    group_size: int
    activations: str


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


class Model(OwnText):
    """A library's layers, and any language model, vision tower or entries around them.

    It closes once nothing refers to it, or to a context of it. Without a language model, the sizes
    that describe one are 0.
    """

    def __init__(
        self,
        library: str | os.PathLike[str],
        threads: int = 0,
        variant: str | None = None,
        *,
        name: str | None = None,
        device: int | None = None,
    ) -> None:
        """Takes NAME.so, beside which NAME.qfw lies. `name` is that of `--name`, if it had one.
        `device` is a GPU's number."""
        if ctypes.c_int32(threads).value != threads:
            raise Error(f"'threads' cannot be {threads}")
        path = Path(library).resolve()
        try:
            self._library = open_library(path)
        except OSError as error:
            reason = error.strerror or error
            raise Error(f"{path}: cannot be loaded: {reason}", Status.CANNOT_READ) from error
        self._library.qfuse_model_layer_count.restype = c_int64
        self._library.qfuse_model_variant.restype = c_char_p
        self._library.qfuse_last_error.restype = c_char_p
        self._library.qfuse_context_length.restype = c_int64
        self._library.qfuse_context_bytes.restype = c_int64
        self._handle = c_void_p()
        options = structs.Options(ctypes.sizeof(structs.Options), threads)
        variant = variant if device is None else f"{variant or ''}:{device}"
        options.variant = variant.encode() if variant else None
        symbol = re.sub(rb"\W|^(?=\d)", b"_", os.fsencode(name or path.stem)).decode() + "_module"
        if not (module := getattr(self._library, symbol, None)):
            raise Error(f"{path} has no '{symbol}'; qfuse.Model(name=...) takes another prefix")
        weights = os.fsencode(path.with_suffix(".qfw"))
        self._call("qfuse_model_open", module, weights, byref(options), byref(self._handle))
        self._idle_chats = []
        closing = functools.partial(_close_model, self._library, self._idle_chats)
        release_with(self, closing, self._handle)

        self.variant: str = self._library.qfuse_model_variant(self._handle).decode()
        self.device = self._name_device()
        if self.device and self.device.endswith(" (software)"):
            warnings.warn(
                f"{self.device} is no GPU, and far slower than --target host", stacklevel=2
            )

        tower = structs.TowerInfo(ctypes.sizeof(structs.TowerInfo))
        self.tower: Tower | None = None
        if self._library.qfuse_tower_describe(self._handle, byref(tower)) == Status.OK:
            self.tower = Tower(*(getattr(tower, field.name) for field in fields(Tower)))

        info = structs.ModelInfo(ctypes.sizeof(structs.ModelInfo))
        status = self._library.qfuse_model_describe(self._handle, byref(info))
        self.has_language_model: bool = status == Status.OK
        if status != Status.NO_FORWARD_PASS:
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
        self.adapters = self._name_adapters()
        self.embedding = self._describe_embedding()

    def __deepcopy__(self, _memo: object) -> Self:
        """It never changes, so copies of what holds it share it."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a qfuse.Model lives in one process; load it again in the other")

    def _name_device(self) -> str | None:
        if not (name := getattr(self._library, "qfuse_model_device", None)):
            return None  # An earlier release compiled it.
        name.restype = c_char_p
        return (name(self._handle) or b"").decode(errors="replace") or None

    @property
    def device_bytes(self) -> int:
        """The bytes that are free on its GPU; 0 on a CPU."""
        self._library.qfuse_model_device_bytes.restype = c_int64
        return int(self._library.qfuse_model_device_bytes(self._handle))

    def _name_adapters(self) -> list[str]:
        if not (name := getattr(self._library, "qfuse_model_adapter", None)):
            return []  # An earlier release compiled it.
        name.restype = c_char_p
        count = self._library.qfuse_model_adapter_count(self._handle)
        return [os.fsdecode(name(self._handle, c_int64(index))) for index in range(count)]

    def _describe_embedding(self) -> Embedding | None:
        info = structs.EmbeddingInfo(ctypes.sizeof(structs.EmbeddingInfo))
        describe = getattr(self._library, "qfuse_embedding_describe", None)
        if not describe or describe(self._handle, byref(info)) != Status.OK:
            return None
        return Embedding(bool(info.is_normalized), info.width, info.label_count, info.max_tokens)

    def _check(self, status: int) -> None:
        if status:
            raise Error(os.fsdecode(self._library.qfuse_last_error()), status)

    def _call(self, function: str, *arguments: object) -> None:
        if not (found := getattr(self._library, function, None)):
            message = f"an earlier release compiled this library, which lacks {function}"
            raise Error(message, Status.NO_FORWARD_PASS)
        self._check(found(*arguments))

    @functools.cached_property
    def layers(self) -> dict[str, Layer]:
        """By their names in the checkpoint."""
        layers, info = {}, structs.LayerInfo(ctypes.sizeof(structs.LayerInfo))
        for index in range(self._library.qfuse_model_layer_count(self._handle)):
            self._call("qfuse_model_layer", self._handle, c_int64(index), byref(info))
            layer = Layer(info.n, info.k, info.bits, info.group_size, info.activations.decode())
            layers[os.fsdecode(info.name)] = layer
        return layers

    def linear(self, layer: str, x: Array, *, out: Array | None = None) -> Floats:
        """x * W^T + bias, from the shape [..., K] to [..., N]."""
        if not (info := self.layers.get(layer)):
            raise Error(f"no layer is named {layer!r}", Status.NO_SUCH_LAYER)
        given = view_array("x", x)
        if given.shape[-1:] != (info.k,) or given.dtype.kind not in "fiu":
            raise Error(f"'x' is {given.dtype} {given.shape}, and {layer!r} takes (..., {info.k})")
        rows, shape = np.ascontiguousarray(given, np.float32), (*given.shape[:-1], info.n)
        y = np.empty(shape, np.float32) if out is None else view_array("out", out)
        is_plain = y.dtype == np.float32 and y.flags.c_contiguous and y.flags.writeable
        if y.shape != shape or not is_plain or np.may_share_memory(rows, y):
            raise Error(f"'out' must be writable, contiguous float32 {shape}, and apart from 'x'")
        count = c_int64(math.prod(shape[:-1]))
        self._call("qfuse_linear", self._handle, os.fsencode(layer), rows.ctypes, count, y.ctypes)
        return y

    def warm_up(self, rows: int = 1) -> None:
        """Runs each layer once, to check its weights and have a GPU's driver build its kernel."""
        self._call("qfuse_model_warm_up", self._handle, c_int64(rows))

    def _describe_tensor(self, index: int, position: int) -> Tensor:
        info = structs.TensorInfo(ctypes.sizeof(structs.TensorInfo))
        self._call("qfuse_model_tensor", self._handle, c_int64(index), position, byref(info))
        shape = tuple(info.shape[: info.rank])
        return Tensor(np.dtype(DTYPES[info.type]), shape, info.rows_per_multiple)

    @functools.cached_property
    def entries(self) -> dict[str, Entry]:
        """By their functions' names in the MLIR. A library of an earlier release has none."""
        entries, info = {}, structs.EntryInfo(ctypes.sizeof(structs.EntryInfo))
        count = getattr(self._library, "qfuse_model_entry_count", None)
        for index in range(count(self._handle) if count else 0):
            self._call("qfuse_model_entry", self._handle, c_int64(index), byref(info))
            split, total = info.input_count, info.input_count + info.output_count
            tensors = tuple(self._describe_tensor(index, position) for position in range(total))
            entry = Entry(tensors[:split], tensors[split:], info.row_multiple)
            entries[os.fsdecode(info.name)] = entry
        return entries

    def run(self, *inputs: Array, entry: str | None = None) -> tuple[NDArray[Any], ...]:
        """Calls a function of the MLIR, which needs no name if it is the only one."""
        if not self.entries:
            message = "the model has no entry; those come from functions in MLIR"
            raise Error(message, Status.NO_FORWARD_PASS)
        name = next(iter(self.entries)) if entry is None and len(self.entries) == 1 else entry
        if name is None or name not in self.entries:
            raise Error(f"'entry' is {entry!r}, expected one of {sorted(self.entries)}")
        info = self.entries[name]
        if len(inputs) != len(info.inputs):
            raise Error(f"{name!r} takes {len(info.inputs)} inputs, and not {len(inputs)}")
        arrays = []
        for index, (tensor, values) in enumerate(zip(info.inputs, inputs, strict=True)):
            array = view_array(f"inputs[{index}]", values)
            shape = tensor.shape_like(array)
            if array.shape != shape or (converted := tensor.convert(array)) is None:
                found, wanted = f"{array.dtype} {array.shape}", f"{tensor.dtype} {shape}"
                raise Error(f"input {index} of {name!r} is {found}, expected {wanted}")
            arrays.append(converted)
        given = [(c_int64 * array.ndim)(*array.shape) for array in arrays]
        shapes = [(c_int64 * len(tensor.shape))() for tensor in info.outputs]
        call = self._handle, os.fsencode(name), _list_addresses(map(ctypes.addressof, given))
        inferred = _list_addresses(map(ctypes.addressof, shapes))
        self._call("qfuse_infer_shapes", *call, len(given), inferred, len(shapes))
        outputs = [np.empty(s[:], t.dtype) for s, t in zip(shapes, info.outputs, strict=True)]
        read, written = (_list_addresses(a.ctypes.data for a in own) for own in (arrays, outputs))
        self._call("qfuse_run_shaped", *call, read, len(arrays), written, len(outputs))
        return tuple(outputs)

    def _run_passages(
        self,
        function: str,
        request: Request,
        adapter: Adapter | list[Adapter],
        cancel: Cancel | None,
        *query: object,
    ) -> Floats:
        several = adapter if isinstance(adapter, list) else [adapter]
        request.set_adapters(list(map(self._spell_adapter, several)))
        with asking(cancel) as request.struct.cancel:
            self._call(function, self._handle, *query, byref(request.struct))
        return request.results

    def embed(
        self,
        passages: Passages,
        *,
        types: Iterable[Tokens] | None = None,
        adapter: Adapter | list[Adapter] = ...,
        cancel: Cancel | None = None,
    ) -> Floats:
        """A row for each text or list of tokens, pooled as the checkpoint says."""
        request = Request(passages, types, self.embedding.width if self.embedding else 0)
        return self._run_passages("qfuse_embed", request, adapter, cancel)

    def rerank(
        self,
        query: str | None,
        passages: Passages,
        *,
        types: Iterable[Tokens] | None = None,
        adapter: Adapter | list[Adapter] = ...,
        cancel: Cancel | None = None,
    ) -> Floats:
        """The head's logit for each passage after the query, or a row if it has several labels."""
        labels = self.embedding.label_count if self.embedding else 0
        text = None if query is None else require_unicode(query).encode()
        request, size = Request(passages, types, labels), c_int64(len(text or b""))
        logits = self._run_passages("qfuse_rerank", request, adapter, cancel, text, size)
        return logits[:, 0] if labels == 1 else logits

    def require_tower(self) -> Tower:
        if not self.tower:
            message = "the model has no vision tower, or 'image' is not among its outputs"
            raise Error(message, Status.NO_FORWARD_PASS)
        return self.tower

    def encode_image(self, pixels: Array, *, cancel: Cancel | None = None) -> ImageFeatures:
        """Takes normalized RGB of the shape [height, width, 3], as `qfuse_encode_image` does."""
        tower, given = self.require_tower(), view_array("pixels", pixels)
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
        for name, array in arrays.items():
            setattr(image, name, array.ctypes.data)
        with asking(cancel) as image.cancel:
            self._call("qfuse_encode_image", self._handle, byref(image))
        return ImageFeatures(**outputs, rows=rows, columns=columns)
