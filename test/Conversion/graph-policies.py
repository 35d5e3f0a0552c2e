# REQUIRES: numpy
# RUN: %python %s %t
"""A graph's float constants are layers like a checkpoint's: for configs, flags, plan and pack."""

import shutil

import numpy as np
from graphs import resources
from harness import compile_decoder, dequantize, distance, plan, qfuse, rng, scratch
from qfuse import Model

TEXT = """!x = tensor<?x128xf32>
!w = tensor<128x128xf32>
func.func @main(%x: !x) -> !x {
  %first = arith.constant dense_resource<first.weight> : !w
  %second = arith.constant dense_resource<second.weight> : !w
  %0 = linalg.matmul ins(%x, %first : !x, !w) outs(%x : !x) -> !x
  %1 = math.absf %0 : !x
  %2 = linalg.matmul ins(%1, %second : !x, !w) outs(%x : !x) -> !x
  return %2 : !x
}"""


def save(name, text=TEXT):
    weights = rng.normal(size=(2, 128, 128)).astype(np.float32)
    source = scratch / name
    source.write_text(text + resources({"first.weight": weights[0], "second.weight": weights[1]}))
    return source, weights


def compute(first, second):
    return np.abs(x @ first + x) @ second + x


x = rng.normal(size=(5, 128)).astype(np.float32)
source, weights = save("graph.mlir")
config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 6, "group_size": 32}}')

for flags, schemes in (
    ([], [(0, -1), (0, -1)]),
    (["--set=first=bits:4"], [(4, 64), (0, -1)]),
    (["--config", config], [(6, 32), (6, 32)]),
    (["--config", config, "--set=second=bits:8,group:128"], [(6, 32), (8, 128)]),
):
    model = compile_decoder(source, *flags, "--activations=f32")
    assert [(layer.bits, layer.group_size) for layer in model.layers.values()] == schemes
    assert plan(source, *flags)["layers"].keys() == {"first", "second"}
    stored = dequantize(source, *flags)
    rounded = [stored[f"{name}.weight"].T for name in ("first", "second")]
    for own, floats, (bits, _) in zip(rounded, weights, schemes, strict=True):
        assert distance(own, floats) <= (2.0 ** (1 - bits) if bits else 0)
    assert distance(model.run(x)[0], compute(*rounded)) < 1e-5
    assert distance(model.linear("first", x), x @ rounded[0]) < 1e-5

for flags, message in (
    (["--set=frist=bits:4"], "frist"),
    (["--set=first=table:nf4"], "only to plain integers"),
):
    assert message in qfuse("compile", source, *flags, "-o", scratch / "no.o", status=1).stderr

# A fine-tune fits the object, and another function does not.
model = compile_decoder(source, "--activations=f32")
library = shutil.copy(model.path, scratch / "copy.so")
tuned, weights = save("tuned.mlir")
qfuse("pack", tuned, "--for", library)
assert distance(Model(library, name=model.path.stem).run(x)[0], compute(*weights)) < 1e-5
other, _ = save("other.mlir", TEXT.replace("absf", "tanh"))
assert "compute differently" in qfuse("pack", other, "--for", library, status=1).stderr

# The IR of every stage compiles to the same results.
expected = model.run(x)[0]
for stage in ("import", "resolve", "fuse", "legalize", "layout", "schedule", "generate"):
    saved = scratch / f"{stage}.mlir"
    qfuse("compile", source, "--activations=f32", f"--stop-after={stage}", "-o", saved)
    assert np.array_equal(compile_decoder(saved, "--activations=f32").run(x)[0], expected), stage
