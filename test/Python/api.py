# REQUIRES: numpy
# RUN: %python %s %t
"""plan, compile, load and opt."""

import copy
import pickle
import threading
import warnings

import checkpoints as c
import numpy as np
import qfuse
from harness import distance, rng, scratch

MLX = {"quantization": {"bits": 4, "group_size": 64}}
layers = {"a": c.mlx(40, 128, 4, 64), "b": c.dense(8, 64)}
folder = c.save(scratch / "model", MLX, c.tensors_of(layers))
x = rng.normal(size=(2, 15, 128)).astype(np.float32)


def raises(text, call, *arguments, kind=qfuse.Error, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error about {text}")


class Foreign:
    """Speaks nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


plan = qfuse.plan(folder)
assert plan.format == "mlx" and plan.keys["quantization.bits"] == "honoured"
assert (plan.layers["a"].n, plan.layers["a"].bits, plan.layers["b"].quantized) == (40, 4, False)
edited = qfuse.plan(folder / "config.json", layer=["p=8x64", "q=8x64"], set="q=bits:3")
assert [layer.bits for layer in edited.layers.values()] == [4, 3]
raises("absent.json: No such file", qfuse.plan, scratch / "absent.json")
raises("'activation'", qfuse.plan, folder, activation="f32", kind=TypeError)
with warnings.catch_warnings():
    warnings.simplefilter("error", qfuse.CompilerWarning)
    (scratch / "odd.json").write_text('{"quant_method": "sdnq", "weights_dtype": "int4", "hue": 1}')
    raises("unknown key 'hue'", qfuse.plan, scratch / "odd.json", kind=qfuse.CompilerWarning)

ir = "qfuse.param @w linear : tensor<8x8x!quant.any<i7:f32>, #qfuse.scheme<scale = f16>>"
assert "planes = [4, 2, 1]" in qfuse.opt(ir, "qfuse-legalize-widths,canonicalize")
assert 'target = "aarch64"' in qfuse.opt(ir, "qfuse-legalize{target=aarch64}")
raises("<stdin>:1:1", qfuse.opt, "nonsense", "cse")
raises("'no-such-pass'", qfuse.opt, ir, "no-such-pass")

compiled = qfuse.compile(folder, scratch / "out" / "2 layers.so", activations="f32")
assert compiled.header.exists() and compiled.weights.exists()
model = qfuse.load(compiled.object, threads=2)
assert model.layers["a"] == qfuse.Layer(n=40, k=128, bits=4, group_size=64, activations="f32")
y = model.linear("a", x)
assert y.shape == (2, 15, 40) and distance(y, x @ layers["a"].weight.T) < 1e-5
assert np.array_equal(model.linear("a", Foreign(np.asfortranarray(x))), y)
assert model.linear("a", x[:0]).shape == (0, 15, 40) and model.linear("a", x[0, 0]).shape == (40,)
raises("takes (..., 128)", model.linear, "a", x[..., :64])
raises("no layer is named 'c'", model.linear, "c", x)
raises("'out' must be", model.linear, "a", x, out=np.empty((2, 15, 40)))
raises("forward pass", qfuse.Context, model, 8)
assert copy.deepcopy([model]) == [model]
raises("one process", pickle.dumps, model, kind=TypeError)
raises("'threads'", qfuse.load, compiled.object, threads=2**32 + 1)
raises("'only' is empty", qfuse.load, folder, only=[])
raises("compile it", qfuse.load, scratch / "saved.mlir")

# The GIL is free: this thread sees the start of the output written, and its end not yet.
many, seen = np.ones((200_000, 128), np.float32), False
for _ in range(20):
    out = np.full((len(many), 40), np.nan, np.float32)
    caller = threading.Thread(target=model.linear, args=("a", many), kwargs={"out": out})
    caller.start()
    while caller.is_alive() and not seen:
        seen = np.isnan(out[[0, -1], 0]).tolist() == [False, True]
    caller.join()
    if seen:
        break
assert seen

# Compiling over an open model leaves it be, and the next to open gets the new code and weights.
other = {"a": c.mlx(40, 128, 4, 64), "b": layers["b"]}
qfuse.compile(c.save(scratch / "other", MLX, c.tensors_of(other)), compiled.object)
newer = qfuse.load(compiled.object)
assert np.array_equal(model.linear("a", x), y) and newer.layers["a"].activations == "int8"
assert distance(newer.linear("a", x), x @ other["a"].weight.T) < 1e-2
assert qfuse.compile(folder / "config.json", compiled.object, layer="a=8x64").weights is None

# A header that someone wrote is replaced only when they say so.
(scratch / "mine.h").write_text("int mine;")
raises("mine.h", qfuse.compile, folder, scratch / "mine.so")
assert (scratch / "mine.h").read_text() == "int mine;"
assert "mine_module" in qfuse.compile(folder, scratch / "mine.so", force=True).header.read_text()
