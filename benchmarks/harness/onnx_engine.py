"""ONNX Runtime's MatMulNBits at accuracy level 4, which quantizes activations to int8.

Its weights have the layer's group and no zero points, which is its fastest form.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from .engine import DISTINCT_ROWS, Call, Engine, Floats, Layer
from .native import pointer

VERSION = f"onnxruntime {ort.__version__}"
WIDTHS, GROUPS = (2, 4, 8), (16, 32, 64, 128, 256)
DOMAIN, TOLERANCE = "com.microsoft", 3e-2


def make_engines(layer: Layer) -> Iterator[Engine]:
    if layer.bits in WIDTHS and layer.group in GROUPS and layer.k % layer.group == 0:
        yield OnnxEngine(layer, "int8", {})
        if layer.bits == 2:
            yield OnnxEngine(layer, "lookup table", {"mlas.use_lut_gemm": "1"})


class OnnxEngine(Engine):
    def __init__(self, layer: Layer, name: str, settings: dict[str, str]) -> None:
        random, groups = np.random.default_rng(0), (DISTINCT_ROWS, layer.k // layer.group)
        codes = random.integers(0, 1 << layer.bits, (*groups, layer.group), np.uint8)
        scales = random.uniform(0.005, 0.01, groups).astype(np.float32)
        weights = (codes.astype(np.float32) - (1 << layer.bits - 1)) * scales[..., None]
        fields = codes.reshape(*groups, -1, 8 // layer.bits) << np.arange(0, 8, layer.bits)
        self.codes = layer.repeat_rows(fields.sum(-1).astype(np.uint8))
        self.scales, self.settings = layer.repeat_rows(scales), settings
        self.sessions: dict[range, Any] = {}
        reference = weights.reshape(DISTINCT_ROWS, -1)[layer.checked_columns % DISTINCT_ROWS]
        size = self.codes.nbytes + self.scales.nbytes
        super().__init__("onnxruntime", name, layer, size, reference, TOLERANCE)

    def _open(self, copies: range) -> Any:
        """One graph has all the copies, so that a sample enters the runtime once."""
        layer, nodes, weights, outputs = self.layer, [], [], []
        shape = {"K": layer.k, "N": layer.n, "bits": layer.bits, "block_size": layer.group}
        for copy in copies:
            codes, scales, y = f"codes{copy}", f"scales{copy}", f"y{copy}"
            # The runtime would keep equal weights once, and so in its cache.
            change = layer.copies - 1 - copy
            weights.append(numpy_helper.from_array(self.codes ^ np.uint8(change), codes))
            weights.append(numpy_helper.from_array(self.scales * np.float32(1 + change), scales))
            outputs.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, ["rows", layer.n]))
            nodes.append(
                helper.make_node(
                    "MatMulNBits",
                    ["x", codes, scales],
                    [y],
                    domain=DOMAIN,
                    accuracy_level=4,
                    **shape,
                )
            )
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", layer.k])
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(DOMAIN, 1)]
        graph = helper.make_graph(nodes, "copies", [x], outputs, weights)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # In the nodes' own order, so that the output is the last copy's.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        for key, value in self.settings.items():
            options.add_session_config_entry(key, value)
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    def bind(self, x: Floats, y: Floats, copies: range) -> Call:
        if copies not in self.sessions:
            self.sessions[copies] = self._open(copies)
        session = self.sessions[copies]
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, pointer(x).value)
        for copy in copies:
            binding.bind_output(f"y{copy}", "cpu", 0, np.float32, y.shape, pointer(y).value)
        return functools.partial(session.run_with_iobinding, binding)
