"""ggml's matmul, for each of its types of a width, both plain and repacked."""

import ctypes
import functools
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from .engine import DISTINCT_ROWS, Call, Engine, Floats, Layer
from .native import pointer

# Ternary types and the grids of IQ2 and IQ3 cannot hold every code of their width.
TYPES = {
    2: ["q2_0", "q2_K"],
    3: ["q3_K"],
    4: ["q4_0", "q4_1", "q4_K", "iq4_nl", "iq4_xs", "mxfp4"],
    5: ["q5_0", "q5_1", "q5_K"],
    6: ["q6_K"],
    8: ["q8_0"],
}
F32, NAME_BYTES, CONTEXT_BYTES, THREADPOOL_PARAMS_BYTES = 0, 64, 1 << 20, 4096
# Some types sum their activations in f16, or before rounding them.
TOLERANCE = 3e-2


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class _TypeTraits(ctypes.Structure):
    _fields_ = (
        ("type_name", c_char_p),
        ("blck_size", c_int64),
        ("blck_size_interleave", c_int64),
        ("type_size", c_size_t),
        ("is_quantized", c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64)),
    )


class _Handle(c_void_p):
    """ctypes leaves a result of this type a pointer, where it makes a c_void_p an int."""


_IGNORE_LOG = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)(lambda *_: None)


class Ggml:
    """A CPU backend with a pool of one thread."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        self.call("log_set", _IGNORE_LOG, None)
        self.backend = self.call("backend_cpu_init")
        params = ctypes.create_string_buffer(THREADPOOL_PARAMS_BYTES)
        self.call("threadpool_params_init", params, 1)
        self.call("backend_cpu_set_n_threads", self.backend, 1)
        self.call("backend_cpu_set_threadpool", self.backend, self.call("threadpool_new", params))

        self.device = self.call("backend_get_device", self.backend)
        registry, name = self.call("backend_cpu_reg"), b"ggml_backend_dev_get_extra_bufts"
        address = self.call("backend_reg_get_proc_address", registry, name).value
        extra = ctypes.CFUNCTYPE(POINTER(_Handle), c_void_p)(address)(self.device)
        self.buffer_types = [self.call("backend_cpu_buffer_type")]
        while buffer_type := extra[len(self.buffer_types) - 1]:
            self.buffer_types.append(buffer_type)

    def call(self, name: str, *arguments: object, result: Any = _Handle) -> Any:
        function = self.library[f"ggml_{name}"]
        function.restype = result
        return function(*arguments)

    def find_type(self, name: str) -> tuple[int, _TypeTraits]:
        kind = F32
        while self.call("type_name", kind, result=c_char_p) != name.encode():
            kind += 1
        return kind, self.call("get_type_traits", kind, result=POINTER(_TypeTraits)).contents

    def make_engines(self, layer: Layer) -> Iterator[Engine]:
        """The layer's group is ignored, since each type has its own."""
        for name in TYPES.get(layer.bits, []):
            if layer.k % self.find_type(name)[1].blck_size == 0:
                engines = (GgmlEngine(self, layer, name, where) for where in self.buffer_types)
                yield from (engine for engine in engines if engine.is_loaded)


class GgmlEngine(Engine):
    def __init__(self, ggml: Ggml, layer: Layer, type_name: str, buffer_type: _Handle) -> None:
        self.ggml, self.owned, call = ggml, ExitStack(), ggml.call
        weakref.finalize(self, self.owned.close)
        kind, traits = ggml.find_type(type_name)
        floats = np.random.default_rng(0).standard_normal((DISTINCT_ROWS, layer.k), np.float32)
        blocks = np.empty((DISTINCT_ROWS, layer.k // traits.blck_size * traits.type_size), np.uint8)
        extent = map(c_int64, (0, *floats.shape))
        call("quantize_chunk", kind, pointer(floats), pointer(blocks), *extent, None)
        traits.to_float(pointer(blocks), pointer(floats), floats.size)
        blocks = layer.repeat_rows(blocks)

        is_plain = buffer_type is ggml.buffer_types[0]
        where = call("backend_buft_name", buffer_type, result=c_char_p).decode()
        name = type_name if is_plain else f"{type_name} {where.removeprefix('CPU_').lower()}"
        reference = floats[layer.checked_columns % DISTINCT_ROWS]
        super().__init__("ggml", name, layer, blocks.size, reference, TOLERANCE)

        context, shape = self._make_context(), (c_int64(layer.k), c_int64(layer.n))
        self.weights = [call("new_tensor_2d", context, kind, *shape) for _ in range(layer.copies)]
        buffer = call("backend_alloc_ctx_tensors_from_buft", context, buffer_type)
        self.owned.callback(call, "backend_buffer_free", buffer)
        self.is_loaded = is_plain or self._is_repacked()
        for tensor in self.weights if self.is_loaded else []:
            call("backend_tensor_set", tensor, pointer(blocks), c_size_t(0), c_size_t(blocks.size))

    def _make_context(self) -> object:
        context = self.ggml.call("init", _InitParams(CONTEXT_BYTES, None, True))
        self.owned.callback(self.ggml.call, "free", context)
        return context

    def _is_repacked(self) -> bool:
        """A tensor's `extra`, which follows its name, is set if its buffer has a layout for it."""
        call, context, weights = self.ggml.call, self._make_context(), self.weights[0]
        if not c_void_p.from_address(call("get_name", weights).value + NAME_BYTES):
            return False
        x = call("new_tensor_1d", context, F32, c_int64(self.layer.k))
        product = call("mul_mat", context, weights, x)
        return bool(call("backend_dev_supports_op", self.ggml.device, product, result=c_bool))

    def _place(self, tensor: _Handle, array: Floats) -> _Handle:
        call = self.ggml.call
        buffer = call("backend_cpu_buffer_from_ptr", pointer(array), c_size_t(array.nbytes))
        self.owned.callback(call, "backend_buffer_free", buffer)
        call("backend_tensor_alloc", buffer, tensor, pointer(array))
        return tensor

    def bind(self, x: Floats, y: Floats, copies: range) -> Call:
        call, backend, context = self.ggml.call, self.ggml.backend, self._make_context()
        inputs = self._place(call("new_tensor_2d", context, F32, *map(c_int64, x.shape[::-1])), x)
        graph = call("new_graph", context)
        for copy in copies:
            product = call("mul_mat", context, self.weights[copy], inputs)
            call("build_forward_expand", graph, self._place(product, y))
        plan = call("backend_graph_plan_create", backend, graph)
        self.owned.callback(call, "backend_graph_plan_free", backend, plan)
        return functools.partial(self.ggml.library.ggml_backend_graph_plan_compute, backend, plan)
