# REQUIRES: numpy, mlir-runner
# RUN: %python %s %t
"""The reference lowering of each op of the forward pass, run, against NumPy."""

import subprocess

import numpy as np
from harness import rng

ROWS = 6
LOWERING = """--convert-qfuse-to-linalg --one-shot-bufferize=bufferize-function-boundaries
    --convert-linalg-to-loops --expand-strided-metadata --lower-affine --convert-scf-to-cf
    --convert-math-to-libm --convert-to-llvm --reconcile-unrealized-casts"""


def type_of(array):
    element = {"float32": "f32", "int32": "i32", "int8": "i8"}[array.dtype.name]
    return f"tensor<{'x'.join(map(str, array.shape))}x{element}>"


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def check(op, expected, *operands):
    """`op` takes %v0, %v1 and so on, and %four. Compares the largest error."""
    arrays = [*operands, expected.astype(np.float32)]
    types = [type_of(array) for array in arrays]
    constants = "\n".join(
        f'%v{index} = arith.constant dense<"0x{array.tobytes().hex()}"> : {types[index]}'
        for index, array in enumerate(arrays)
    )
    op = op.replace("TYPES", f"({', '.join(types[:-1])}) -> {types[-1]}")
    for index, name in enumerate(types):
        op = op.replace(f"T{index}", name)
    text = f"""func.func @main() -> f32 {{
      {constants}
      %four = arith.constant 4 : index
      %found = {op}
      %zero = arith.constant dense<0.0> : tensor<f32>
      %errors = linalg.sub ins(%found, %v{len(operands)} : {types[-1]}, {types[-1]})
          outs(%found : {types[-1]}) -> {types[-1]}
      %worst = linalg.reduce ins(%errors : {types[-1]}) outs(%zero : tensor<f32>)
          dimensions = [0, 1] (%error: f32, %most: f32) {{
        %size = math.absf %error : f32
        %larger = arith.maximumf %size, %most : f32
        linalg.yield %larger : f32
      }}
      %result = tensor.extract %worst[] : tensor<f32>
      return %result : f32
    }}"""
    lowered = subprocess.check_output(["qfuse-opt", *LOWERING.split()], input=text.encode())
    error = subprocess.check_output(["mlir-runner", "--entry-point-result=f32"], input=lowered)
    assert float(error) <= 1e-5, (op, error)


x, y, gains, table = floats(ROWS, 16), floats(ROWS, 16), floats(4), floats(5, 16)
heads = x.reshape(ROWS, 4, 4).astype(np.float64)

tokens = np.array([4, -1, 0, 2, 2, -1], np.int32)
embedded = np.where(tokens[:, None] < 0, x, table[tokens])
check("qfuse.embed %v0, %v1, %v2 : TYPES", embedded, tokens, x, table)

normed = gains * heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.25)
check("qfuse.rms_norm %v0, %v1 {epsilon = 0.25 : f32} : TYPES", normed.reshape(x.shape), x, gains)

positions = np.arange(ROWS, dtype=np.int32) * 3
for stretch, divisors in (("", 1), (", stretch = 2.0 : f32, limit = 2", np.array([1, 3]))):
    angles = positions[:, None] * np.array([1, 0.25]) / divisors
    rotation = (1.5 * np.hstack([np.cos(angles), np.sin(angles)])).astype(np.float32)
    attributes = f"{{frequencies = array<f32: 1.0, 0.25>, scale = 1.5 : f32{stretch}}}"
    check(f"qfuse.rotation %v0, %four {attributes} : (T0, index) -> T1", rotation, positions)

turned = (heads[..., :2] + 1j * heads[..., 2:]) * (rotation[:, :2] + 1j * rotation[:, 2:])[:, None]
turned = np.concatenate([turned.real, turned.imag], -1).reshape(x.shape)
check("qfuse.rotate %v0 by %v1 : TYPES", turned, x, rotation)

check("qfuse.columns %v0[1 for 2 every 4] : TYPES", heads[..., 1:3].reshape(ROWS, 8), x)

for kind, expected in {
    "add": x + y,
    "relu": np.maximum(x, 0) * y,
    "silu": x / (1 + np.exp(-x)) * y,
    "gelu": x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) * y,
}.items():
    check(f"qfuse.combine {kind} %v0, %v1 : TYPES", expected, x, y)

weight = floats(16, 16) / 4
check("qfuse.matmul %v0, %v1 then add %v2 : T0, T1 then T2 -> T3", x @ weight.T + y, x, weight, y)

keys, values, visible = floats(ROWS, 8), floats(ROWS, 8), np.array([0, 1, 1, 0, 1, 1], np.int8)
cached = [a.astype(np.float16).reshape(ROWS, 2, 4).repeat(2, axis=1) for a in (keys, values)]
distances = np.subtract.outer(np.arange(ROWS), np.arange(ROWS))
weights = np.exp(np.einsum("ihd,jhd->hij", heads, cached[0]) / 2)
weights *= visible * (distances >= 0) * (distances < 3)
weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
attended = np.einsum("hij,jhd->ihd", weights, cached[1]).reshape(x.shape)
attention = "qfuse.attention %v0, %v1, %v2, %v3 {head_size = 4, window = 3 : i32} : T0, T1, T3"
check(attention, attended, x, keys, values, visible)
