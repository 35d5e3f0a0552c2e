# REQUIRES: numpy
# RUN: %python %s %t %baseline
"""A user's own functions, through `model.run`, against NumPy."""

import sys

import numpy as np
from graphs import constant, resources, type_of
from harness import choose_targets, compile_decoder, distance, failure, rng, scratch

ROW_COUNTS = (0, 2, 14, 1100)
slide = np.lib.stride_tricks.sliding_window_view


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def maps(loops, *operands):
    spelled = (f"affine_map<({loops}) -> ({operand})>" for operand in operands)
    return f"indexing_maps = [{', '.join(spelled)}]"


def kinds(letters):
    names = ('"parallel"' if letter == "p" else '"reduction"' for letter in letters)
    return f"iterator_types = [{', '.join(names)}]"


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def fake_quantize(x, scale, zero, low, high):
    return (np.clip(np.rint(x / scale) + zero, low, high) - zero) * scale


up, down, bias, table = floats(70, 40), floats(70, 40), floats(70), floats(9, 40)
codes = rng.integers(-128, 128, (40, 70), np.int8)
START = """%c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : !x"""


def zeros(name, shape):
    rows = "%n" * shape.startswith("?")
    return f"""%{name}_empty = tensor.empty({rows}) : tensor<{shape}xf32>
      %{name} = linalg.fill ins(%zero : f32) outs(%{name}_empty : tensor<{shape}xf32>)
          -> tensor<{shape}xf32>"""


# Each takes %x, of 40 columns, and ends in the results' names. Then come their types and values.
CASES = {
    "mlp": (
        f"""%up = arith.constant dense_resource<up.weight> : tensor<70x40xf32>
        %down = arith.constant dense_resource<down> : tensor<70x40xf32>
        %bias = arith.constant dense_resource<bias> : tensor<70xf32>
        %e = tensor.empty() : tensor<40x70xf32>
        %t = linalg.transpose ins(%up : tensor<70x40xf32>) outs(%e : tensor<40x70xf32>)
            permutation = [1, 0]
        {zeros("z", "?x70")}
        %h = linalg.matmul ins(%x, %t : !x, tensor<40x70xf32>) outs(%z : !h) -> !h
        %b = linalg.broadcast ins(%bias : tensor<70xf32>) outs(%z_empty : !h) dimensions = [0]
        %s = linalg.add ins(%h, %b : !h, !h) outs(%z_empty : !h) -> !h
        %a = math.tanh %s : !h
        %y = linalg.matmul ins(%a, %down : !h, tensor<70x40xf32>) outs(%x : !x) -> !x
        return %y, %a, %y, %x""",
        "!x, !h, !x, !x",
        lambda x: (y := (a := np.tanh(x @ up.T + bias)) @ down + x, a, y, x),
    ),
    "quantized": (
        f"""{constant("codes", codes)}
        %q = quant.scast %codes : tensor<40x70xi8> to tensor<40x70x!quant.uniform<i8:f32, 0.5>>
        %w = quant.dcast %q : tensor<40x70x!quant.uniform<i8:f32, 0.5>> to tensor<40x70xf32>
        %xq = quant.qcast %x : !x to tensor<?x40x!quant.uniform<u4:f32, 0.25:7>>
        %xd = quant.dcast %xq : tensor<?x40x!quant.uniform<u4:f32, 0.25:7>> to !x
        {zeros("z", "?x70")}
        %y = linalg.matmul ins(%xd, %w : !x, tensor<40x70xf32>) outs(%z : !h) -> !h
        return %y""",
        "!h",
        lambda x: (fake_quantize(x, 0.25, 7, 0, 15) @ codes / 2,),
    ),
    "rounded_weight": (
        f"""{constant("floats", down.T.copy())}
        %q = quant.qcast %floats : tensor<40x70xf32> to tensor<40x70x!quant.uniform<i4:f32, 0.25>>
        %w = quant.dcast %q : tensor<40x70x!quant.uniform<i4:f32, 0.25>> to tensor<40x70xf32>
        {zeros("z", "?x70")}
        %y = linalg.generic {{{maps("m, k, n", "k, n", "m, k", "m, n")}, {kinds("prp")}}}
            ins(%w, %x : tensor<40x70xf32>, !x) outs(%z : !h) {{
          ^bb0(%a: f32, %b: f32, %sum: f32):
            %p = arith.mulf %a, %b : f32
            %s = arith.addf %sum, %p : f32
            linalg.yield %s : f32
        }} -> !h
        return %y""",
        "!h",
        lambda x: (x @ fake_quantize(down.T, 0.25, 0, -8, 7),),
    ),
    "pooled": (
        f"""%h = tensor.expand_shape %x [[0], [1, 2, 3]] output_shape [%n, 2, 4, 5]
            : !x into tensor<?x2x4x5xf32>
        %first = arith.constant 0 : index
        %m = tensor.dim %h, %first : tensor<?x2x4x5xf32>
        %equal = arith.cmpi eq, %n, %m : index
        cf.assert %equal, "mismatched sizes"
        %window = tensor.empty() : tensor<2x2xf32>
        {zeros("z", "?x2x3x4")}
        %y = linalg.pooling_nchw_max ins(%h, %window : tensor<?x2x4x5xf32>, tensor<2x2xf32>)
            outs(%z : tensor<?x2x3x4xf32>) -> tensor<?x2x3x4xf32>
        return %y""",
        "tensor<?x2x3x4xf32>",
        lambda x: (slide(x.reshape(-1, 2, 4, 5), (2, 2), (2, 3)).max((4, 5), initial=0),),
    ),
    "heads": (
        f"""%h = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 5, 8]
            : !x into tensor<?x5x8xf32>
        %e = tensor.empty(%n) : tensor<?x8x5xf32>
        %t = linalg.transpose ins(%h : tensor<?x5x8xf32>) outs(%e : tensor<?x8x5xf32>)
            permutation = [0, 2, 1]
        {zeros("z", "?x5x5")}
        %s = linalg.batch_matmul ins(%h, %t : tensor<?x5x8xf32>, tensor<?x8x5xf32>)
            outs(%z : tensor<?x5x5xf32>) -> tensor<?x5x5xf32>
        %p = linalg.softmax dimension(2) ins(%s : tensor<?x5x5xf32>)
            outs(%z_empty : tensor<?x5x5xf32>) -> tensor<?x5x5xf32>
        %y = tensor.collapse_shape %p [[0], [1, 2]] : tensor<?x5x5xf32> into tensor<?x25xf32>
        return %y""",
        "tensor<?x25xf32>",
        lambda x: (softmax((h := x.reshape(-1, 5, 8)) @ h.swapaxes(1, 2)).reshape(-1, 25),),
    ),
    "regrouped": (
        f"""%h = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 5, 8]
            : !x into tensor<?x5x8xf32>
        %many = tensor.collapse_shape %h [[0, 1], [2]] : tensor<?x5x8xf32> into tensor<?x8xf32>
        %two = arith.constant 2 : index
        %half = arith.divui %n, %two : index
        %pairs = tensor.expand_shape %x [[0, 1], [2]] output_shape [%half, 2, 40]
            : !x into tensor<?x2x40xf32>
        {constant("w", up[:8, :3].copy())}
        {zeros("z", "?x5x3")}
        %y = linalg.contract {maps("m, h, n, k", "m, h, k", "k, n", "m, h, n")}
            ins(%h, %w : tensor<?x5x8xf32>, tensor<8x3xf32>) outs(%z : tensor<?x5x3xf32>)
            -> tensor<?x5x3xf32>
        return %many, %pairs, %y""",
        "tensor<?x8xf32>, tensor<?x2x40xf32>, tensor<?x5x3xf32>",
        lambda x: (x.reshape(-1, 8), x.reshape(-1, 2, 40), x.reshape(-1, 5, 8) @ up[:8, :3]),
    ),
    "mean_of_rows": (
        f"""{zeros("z", "40")}
        %sums = linalg.reduce {{ arith.addf }} ins(%x : !x) outs(%z : tensor<40xf32>)
            dimensions = [0]
        %count = arith.index_cast %n : index to i32
        %rows = arith.sitofp %count : i32 to f32
        %e = tensor.empty(%n) : !x
        %y = linalg.generic {{{maps("m, i", "m, i", "i", "m, i")}, {kinds("pp")}}}
            ins(%x, %sums : !x, tensor<40xf32>) outs(%e : !x) {{
          ^bb0(%a: f32, %sum: f32, %unused: f32):
            %mean = arith.divf %sum, %rows : f32
            %centred = arith.subf %a, %mean : f32
            linalg.yield %centred : f32
        }} -> !x
        return %y, %sums""",
        "!x, tensor<40xf32>",
        lambda x: (x - x.sum(0) / max(len(x), 1), x.sum(0)),
    ),
    "looked_up": (
        f"""%lowest = arith.constant -1.0e30 : f32
        %none = arith.constant 0 : i64
        %best = tensor.splat %lowest[%n] : tensor<?xf32>
        %first = tensor.splat %none[%n] : tensor<?xi64>
        %nine = tensor.extract_slice %x[0, 1] [%n, 9] [1, 2] : !x to tensor<?x9xf32>
        %top:2 = linalg.generic {{{maps("m, i", "m, i", "m", "m")}, {kinds("pr")}}}
            ins(%nine : tensor<?x9xf32>) outs(%best, %first : tensor<?xf32>, tensor<?xi64>) {{
          ^bb0(%a: f32, %most: f32, %at: i64):
            %i = linalg.index 1 : index
            %place = arith.index_cast %i : index to i64
            %wins = arith.cmpf ogt, %a, %most : f32
            %value = arith.select %wins, %a, %most : f32
            %where = arith.select %wins, %place, %at : i64
            linalg.yield %value, %where : f32, i64
        }} -> (tensor<?xf32>, tensor<?xi64>)
        {constant("table", table)}
        %e = tensor.empty(%n) : !x
        %y = linalg.generic {{{maps("m, i", "m", "m, i")}, {kinds("pp")}}}
            ins(%top#1 : tensor<?xi64>) outs(%e : !x) {{
          ^bb0(%id: i64, %unused: f32):
            %row = arith.index_cast %id : i64 to index
            %i = linalg.index 1 : index
            %entry = tensor.extract %table[%row, %i] : tensor<9x40xf32>
            linalg.yield %entry : f32
        }} -> !x
        %both = tensor.concat dim(1) %nine, %y : (tensor<?x9xf32>, !x) -> tensor<?x49xf32>
        %padded = tensor.pad %both low[0, 2] high[0, 1] {{
          ^bb0(%m: index, %i: index):
            tensor.yield %zero : f32
        }} : tensor<?x49xf32> to tensor<?x52xf32>
        return %top#1, %padded""",
        "tensor<?xi64>, tensor<?x52xf32>",
        lambda x: (
            ids := x[:, 1:19:2].argmax(1),
            np.pad(np.hstack([x[:, 1:19:2], table[ids]]), [(0, 0), (2, 1)]),
        ),
    ),
    "types": (
        """%halves = arith.truncf %x : !x to tensor<?x40xf16>
        %squares = arith.mulf %halves, %halves : tensor<?x40xf16>
        %wide = arith.extf %squares : tensor<?x40xf16> to !x
        %shrinks = arith.cmpf olt, %wide, %x : !x
        %whole = arith.fptosi %x : !x to tensor<?x40xi8>
        %called = call @twice(%x) : (!x) -> !x
        return %squares, %shrinks, %whole, %called""",
        "tensor<?x40xf16>, tensor<?x40xi1>, tensor<?x40xi8>, !x",
        lambda x: (s := x.astype(np.float16) ** 2, s < x, x.astype(np.int8), 2 * x),
    ),
}

image, filters, mix = floats(1, 9, 9, 3), floats(3, 3, 3, 5), floats(5, 19)
STATIC = f"""
func.func @static(%x: {type_of(image)}, %scale: tensor<f32>) -> tensor<19x49xf32> {{
  %zero = arith.constant 0.0 : f32
  {constant("filters", filters)}
  {constant("mix", mix)}
  %z = arith.constant dense<0.0> : tensor<1x7x7x5xf32>
  %c = linalg.conv_2d_nhwc_hwcf ins(%x, %filters : {type_of(image)}, {type_of(filters)})
      outs(%z : tensor<1x7x7x5xf32>) -> tensor<1x7x7x5xf32>
  %rows = tensor.collapse_shape %c [[0, 1, 2], [3]] : tensor<1x7x7x5xf32> into tensor<49x5xf32>
  {zeros("m", "49x19")}
  %p = linalg.matmul ins(%rows, %mix : tensor<49x5xf32>, tensor<5x19xf32>)
      outs(%m : tensor<49x19xf32>) -> tensor<49x19xf32>
  %factor = tensor.extract %scale[] : tensor<f32>
  %e = tensor.empty() : tensor<19x49xf32>
  %y = linalg.generic {{{maps("i, j", "j, i", "i, j")}, {kinds("pp")}}}
      ins(%p : tensor<49x19xf32>) outs(%e : tensor<19x49xf32>) {{
    ^bb0(%a: f32, %unused: f32):
      %scaled = arith.mulf %a, %factor : f32
      linalg.yield %scaled : f32
  }} -> tensor<19x49xf32>
  return %y : tensor<19x49xf32>
}}
func.func private @twice(%x: !x) -> !x {{
  %y = arith.addf %x, %x : !x
  return %y : !x
}}"""

text = "!x = tensor<?x40xf32>\n!h = tensor<?x70xf32>\n" + STATIC
for name, (body, types, _) in CASES.items():
    text += f"\nfunc.func @{name}(%x: !x) -> ({types}) {{\n{START}\n{body} : {types}\n}}"
source = scratch / "graphs.mlir"
source.write_text(text + resources({"up.weight": up, "down": down, "bias": bias}))

for target in choose_targets("host", sys.argv[2]):
    model = compile_decoder(source, f"--target={target}", "--activations=f32")
    assert {"up", "down", "quantized", "rounded_weight", "regrouped"} < model.layers.keys()
    assert model.layers["rounded_weight"].bits == 4 and model.layers["up"].bits == 0
    for name, (_, _, compute) in CASES.items():
        for rows in ROW_COUNTS:
            x = floats(rows, 40)
            for found, expected in zip(model.run(x, entry=name), compute(x), strict=True):
                assert found.shape == expected.shape, (target, name, rows)
                assert np.allclose(found, expected, 1e-4, 1e-4), (target, name, rows)

    windows = slide(image[0], (3, 3), (0, 1))
    expected = 3 * np.einsum("yxcij,ijcf,fn->nyx", windows, filters, mix).reshape(19, 49)
    assert distance(model.run(image, 3, entry="static")[0], expected) < 1e-5

x = floats(3, 40)
assert "expected one of" in failure(model.run, x)
assert "takes 1 inputs" in failure(model.run, x, x, entry="mlp")
assert "expected float32 (3, 40)" in failure(model.run, x[:, :39], entry="mlp")
assert "a multiple of 2" in failure(model.run, x, entry="regrouped")
