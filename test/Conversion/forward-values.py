# REQUIRES: numpy, mlir-runner
# RUN: %python %s %t
"""The reference lowering of each op of the forward pass, run, against NumPy."""

import math
import subprocess

import numpy as np
from harness import rng

ROWS = 6
LOWERING = """--convert-qfuse-to-linalg --convert-elementwise-to-linalg
    --one-shot-bufferize=bufferize-function-boundaries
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
    if expected.dtype.kind == "i":
        integers = types[-1].replace("f32", "i32")
        op = op.replace("TYPES", f"({', '.join(types[:-1])}) -> T{len(operands)}")
        op = op.removesuffix(f"T{len(operands)}") + integers
        op = f"{op}\n%found = arith.sitofp %integers : {integers} to {types[-1]}"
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
      %{"integers" if expected.dtype.kind == "i" else "found"} = {op}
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

centred = heads - heads.mean(-1, keepdims=True)
normed = gains * centred / np.sqrt(heads.var(-1, keepdims=True) + 0.25) + gains[::-1]
layer_norm = "qfuse.layer_norm %v0, %v1, %v2 {epsilon = 0.25 : f32} : TYPES"
check(layer_norm, normed.reshape(x.shape), x, gains, gains[::-1])

positions = rng.integers(0, 20, (ROWS, 3), np.int32)
for stretch, divisors in (("", 1), (", stretch = 2.0 : f32, limit = 2", np.array([1, 3]))):
    angles = positions[:, [2, 0]] * np.array([1, 0.25]) / divisors
    rotation = (1.5 * np.hstack([np.cos(angles), np.sin(angles)])).astype(np.float32)
    attributes = "{frequencies = array<f32: 1.0, 0.25>, axes = array<i32: 2, 0>"
    attributes += f", scale = 1.5 : f32{stretch}}}"
    check(f"qfuse.rotation %v0, %four {attributes} : (T0, index) -> T1", rotation, positions)

turned = (heads[..., :2] + 1j * heads[..., 2:]) * (rotation[:, :2] + 1j * rotation[:, 2:])[:, None]
turned = np.concatenate([turned.real, turned.imag], -1).reshape(x.shape)
check("qfuse.rotate %v0 by %v1 {head_size = 4} : TYPES", turned, x, rotation)
partly = np.where(np.arange(16) % 8 < 4, turned, x)
check("qfuse.rotate %v0 by %v1 {head_size = 8} : TYPES", partly, x, rotation)

check("qfuse.columns %v0[1 for 2 every 4] : TYPES", heads[..., 1:3].reshape(ROWS, 8), x)

for kind, expected in {
    "add": x + y,
    "multiply": x * y,
    "sigmoid": y / (1 + np.exp(-x)),
    "gelu_erf": x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)) * y,
    "relu": np.maximum(x, 0) * y,
    "silu": x / (1 + np.exp(-x)) * y,
    "gelu": x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) * y,
}.items():
    check(f"qfuse.combine {kind} %v0, %v1 : TYPES", expected, x, y)

limited = np.minimum(np.maximum(x, 0), 0.5) * np.clip(y, -0.5, 0.5)
check("qfuse.combine relu %v0, %v1 {limit = 0.5 : f32} : TYPES", limited, x, y)
check("qfuse.repeat %v0 : TYPES", x.repeat(3, axis=1), x)
flags = np.array([1, 0, 1, 0, 0, 1, 1, 1], np.int8)
check("qfuse.mask %v0 by %v1 : TYPES", x * flags[-ROWS:, None], x, flags)
check("qfuse.decay %v0, %v1 : TYPES", np.exp(-np.exp(y[0]) * np.logaddexp(0, x)), x, y[0])

weight = floats(16, 16) / 4
check("qfuse.matmul %v0, %v1 then relu : T0, T1 -> T2", np.maximum(x @ weight.T, 0), x, weight)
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

weights = np.exp(np.einsum("ihd,jhd->hij", heads, cached[0]) / 2)
attended = np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), cached[1])
attention = "qfuse.attention %v0, %v1, %v2 {head_size = 4} : T0, T1"
check(attention, attended.reshape(x.shape), x, keys, values)

taps = floats(16, 3)
convolved = np.stack([np.convolve(x[:, n], taps[n, ::-1])[:ROWS] for n in range(16)], 1)
check("qfuse.convolve %v0, %v1 : T0, T1", convolved, x, taps)

decays, rates = rng.uniform(size=(2, ROWS, 4)).astype(np.float32)
q, k = (a.reshape(ROWS, 2, 4).repeat(2, axis=1) for a in (values, keys))
q, k = (a / np.sqrt((a**2).sum(-1, keepdims=True) + 1e-6) for a in (q, k))
state, recalled = np.zeros((4, 4, 4)), []
for row in range(ROWS):
    state *= decays[row, :, None, None]
    change = rates[row, :, None] * (heads[row] - np.einsum("hvk,hk->hv", state, k[row]))
    state += np.einsum("hv,hk->hvk", change, k[row])
    recalled.append(np.einsum("hvk,hk->hv", state, q[row]).ravel() / 2)
delta_rule = "qfuse.delta_rule %v0, %v1, %v2, %v3, %v4 {key_size = 4} : T1, T2, T4"
check(delta_rule, np.array(recalled), values, keys, x, decays, rates)

scores = np.exp(x) / np.exp(x).sum(1, keepdims=True)
check("qfuse.softmax %v0 : TYPES", scores, x)
chosen = np.argsort(-x.round(), axis=1, kind="stable")[:, :4].astype(np.int32)
check("qfuse.top_k %v0 : TYPES", chosen, x.round())
picked = np.take_along_axis(scores, chosen, 1)
picked *= 3 / picked.sum(1, keepdims=True)
check("qfuse.pick %v0, %v1 {normalize, scale = 3.0 : f32} : TYPES", picked, scores, chosen)
check("qfuse.mix %v0, %v1 : TYPES", np.einsum("mj,mji->mi", picked, heads), x, picked)

# Four by four patches of two by two pixels.
pixels, places = floats(8, 8, 3), rng.integers(0, 4, (ROWS, 3), np.int32)
patches = pixels.reshape(4, 2, 4, 2, 3)[places[:, 1], :, places[:, 2]].transpose(0, 3, 1, 2)
patches = patches[:, :, None].repeat(2, axis=2).reshape(ROWS, -1)
check("qfuse.patches %v0 of %v1 {size = 2, frames = 2} : TYPES", patches, places, pixels)
before, past = np.divmod(places[:, 1:] * 4, 3)
steps = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
corners = np.minimum(before[:, None] + steps, 4) @ [5, 1]
nearness = np.abs(1 - steps - past[:, None] / 3).prod(-1)
grid = "%v0 in %four, %four {side = 5} : (T0, index, index) -> T1"
check("qfuse.corners " + grid, corners, places)
check("qfuse.nearness " + grid, nearness, places)
check("qfuse.embed %v0, %v1 : TYPES", table[chosen % 5].reshape(ROWS, -1), chosen % 5, table)
check("qfuse.merge %v0 : T0 -> T1", x[:4].reshape(1, -1), x)
