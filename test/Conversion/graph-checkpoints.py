# REQUIRES: numpy
# RUN: %python %s %t
"""A graph takes the layers that it declares from `--checkpoint`."""

import numpy as np
from checkpoints import dense, mlx, save, tensors_of
from harness import compile_decoder, dequantize, distance, qfuse, rng, scratch

TEXT = """!x = tensor<?x64xf32>
!w = tensor<64x64xf32>
qfuse.param @first.weight linear bias : !w
qfuse.param @second.weight linear : !w
qfuse.entry @main
func.func private @main(%x: !x) -> !x {
  %first = qfuse.weight @first.weight : !w
  %bias = qfuse.bias @first.weight : tensor<64xf32>
  %second = qfuse.weight @second.weight : !w
  %0 = qfuse.matmul %x, %first bias %bias : !x, !w, tensor<64xf32> -> !x
  %1 = qfuse.matmul %0, %second : !x, !w -> !x
  return %1 : !x
}"""

first, second = mlx(64, 64, 3, 32).with_bias(), dense(64, 64)
layers = {"first": first, "second": second, "unused": mlx(8, 64, 3, 32)}
folder = save(scratch / "mlx", {"quantization": {"bits": 3, "group_size": 32}}, tensors_of(layers))
source, config = scratch / "graph.mlir", scratch / "config.json"
source.write_text(TEXT)
config.write_text('{"quantization": {"bits": 6, "group_size": 64}}')
x = rng.normal(size=(5, 64)).astype(np.float32)

# The quantized layer stays exact, whatever becomes of the float one.
for flags, bits in ((["--config", config], 6), (["--set=second=bits:8"], 8)):
    own = source, "--checkpoint", folder, *flags
    model = compile_decoder(*own, "--activations=f32")
    assert {name: layer.bits for name, layer in model.layers.items()} == {
        "first": 3,
        "second": bits,
    }
    rounded = dequantize(*own)["second.weight"]
    assert distance(rounded, second.weight) <= 2.0 ** (1 - bits)
    assert distance(model.run(x)[0], (x @ first.weight.T + first.bias) @ rounded.T) < 1e-5

for text, message in (
    (TEXT.replace("@second", "@third"), "'third' is no layer of"),
    (TEXT.replace("@second", "@unused"), "is 64 x 64, but the checkpoint's is 8 x 64"),
    (TEXT.replace("@main", "@first"), "needs the symbol 'first'"),
):
    source.write_text(text)
    done = qfuse("compile", source, "--checkpoint", folder, "-o", scratch / "no.o", status=1)
    assert message in done.stderr, done.stderr
assert "goes with MLIR" in qfuse("plan", folder, "--checkpoint", folder, status=1).stderr
