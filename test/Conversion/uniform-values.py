# Hand-written !quant.uniform layers compute what upstream's definition says.
# REQUIRES: numpy
# RUN: %python %s %t

import numpy as np
from harness import CPU_LIMITS, Model, rng, scratch

N, K = 20, 64
MAPS = ", ".join(f"affine_map<(m, n, k) -> ({dims})>" for dims in ("m, k", "n, k", "m, n"))


def braces(scales, zeros):
    if np.ndim(scales) == 0:
        return f"{scales}:{zeros}"
    return "{" + ", ".join(map(braces, scales, zeros)) + "}"


def layer(name, storage, tile, is_k_by_n):
    """A function, and its N x K weights and bias. `tile` is in N x K order."""
    bits = int(storage[1:])
    low = -(2 ** (bits - 1)) if storage[0] == "i" else 0
    codes = rng.integers(low, low + 2**bits, (N, K))
    grid = (N // tile[0], K // tile[1])
    scales, zeros = rng.integers(1, 64, grid) / 64, rng.integers(low, low + 2**bits, grid)
    weight = (codes - np.kron(zeros, np.ones(tile))) * np.kron(scales, np.ones(tile))
    bias = rng.integers(-9, 9, N) / 2
    if is_k_by_n:
        codes, scales, zeros, tile = codes.T, scales.T, zeros.T, tile[::-1]

    if scales.size == 1:
        detail = f", {braces(scales.item(), zeros.item())}"
    elif scales.size in codes.shape and 1 in scales.shape:
        detail = f":{int(scales.shape[0] == 1)}, {braces(scales.ravel(), zeros.ravel())}"
    else:
        detail = f":{{0:{tile[0]}, 1:{tile[1]}}}, {braces(scales, zeros)}"
    shape = "x".join(map(str, codes.shape))
    stored, floats = f"tensor<{shape}xi{bits}>", f"tensor<{shape}xf32>"
    quantized = f"tensor<{shape}x!quant.uniform<{storage}:f32{detail}>>"
    x, y = f"tensor<5x{K}xf32>", f"tensor<5x{N}xf32>"
    text = f"""func.func @{name}(%x: {x}) -> {y} {{
      %c = arith.constant dense<{codes.tolist()}> : {stored}
      %q = quant.scast %c : {stored} to {quantized}
      %w = quant.dcast %q : {quantized} to {floats}
      %b = arith.constant dense<{bias.tolist()}> : tensor<{N}xf32>
      %e = tensor.empty() : {y}
      %s = linalg.broadcast ins(%b : tensor<{N}xf32>) outs(%e : {y}) dimensions = [0]
      %y = linalg.matmul {"" if is_k_by_n else f"indexing_maps = [{MAPS}]"}
          ins(%x, %w : {x}, {floats}) outs(%s : {y}) -> {y}
      return %y : {y}
    }}"""
    return name, text, weight, bias


layers = [
    layer("per_tensor", "i8", (N, K), True),
    layer("per_channel", "u8", (1, K), False),
    layer("per_channel_kn", "i4", (1, K), True),
    layer("per_feature", "i8", (N, 1), False),
    layer("groups", "u4", (1, 16), False),
    layer("blocks_kn", "i3", (5, 32), True),
]
source = scratch / "layers.mlir"
source.write_text("\n".join(text for _, text, _, _ in layers))
for activations, limit in CPU_LIMITS.items():
    model = Model(source, f"--activations={activations}")
    for name, _, weight, bias in layers:
        model.check(name, weight, bias, limit)
