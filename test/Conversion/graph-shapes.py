# REQUIRES: numpy, mlir-runner
# RUN: %python %s %t %baseline
"""Entries that state their shapes, and attention over several sequences, against NumPy."""

import sys

import numpy as np
from graphs import constant, run_reference, type_of
from harness import GPU, choose_targets, compile_decoder, distance, failure, rng, scratch

HEADS, SIZE = 4, 10
CACHE = f"!qfuse.cache<heads = 2, size = {SIZE}, local = true, bits = 32>"


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def shaped(type, sizes, symbols="b, n"):
    return f"{type} {{qfuse.shape = affine_map<()[{symbols}] -> ({sizes})>}}"


def generic(name, count, type, loops, body, ins=None, start=None):
    """`ins` is an operand, its type and its indices."""
    operand = f"ins({ins[0]} : {ins[1]})" if ins else ""
    maps = ", ".join(f"affine_map<({loops}) -> ({at})>" for at in [*(ins or [])[2:], "m, c"])
    kinds = '"parallel", "parallel"' + ', "reduction"' * ("k" in loops)
    filled = (
        f"%{name}_zeros = linalg.fill ins({start} : f32) outs(%{name}_empty : {type}) -> {type}"
    )
    return f"""%{name}_empty = tensor.empty({count}) : {type}
      {filled if start else ""}
      %{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          {operand} outs(%{name}_{"zeros" if start else "empty"} : {type}) {{
        ^bb0({"%in: f32, " * bool(ins)}%out: f32):
          %m = linalg.index 0 : index
          %c = linalg.index 1 : index
          {body}
      }} -> {type}"""


# Each number of rows has a tensor of its own in the workspace. The result is, for each sequence,
# the sum over its pairs of tokens of x[i, c + 3] * x[j, c], where the last column fills the end.
PAIR = """%s = arith.divui %m, %n : index
  %first = arith.divui %s, %n : index
  %j = arith.remui %m, %n : index
  %start = arith.muli %first, %n : index
  %other = arith.addi %start, %j : index
  %later = arith.addi %c, %three : index
  %p = tensor.extract %x[%s, %later] : !x
  %q = tensor.extract %x[%other, %c] : !x
  %r = arith.mulf %p, %q : f32
  linalg.yield %r : f32"""
SUM = """%k = linalg.index 2 : index
  %start = arith.muli %m, %square : index
  %pair = arith.addi %start, %k : index
  %p = tensor.extract %pairs[%pair, %c] : !x
  %r = arith.addf %out, %p : f32
  linalg.yield %r : f32"""
COUNT = """%r = arith.index_cast %m : index to i64
  %f = arith.sitofp %r : i64 to f32
  linalg.yield %f : f32"""
TEXT = f"""!x = tensor<?x40xf32>
!one = tensor<1x1xi64>
func.func @pairs(%x: {shaped("!x", "b, n, 40")}, %verdict: {shaped("!one", "")},
    %b: {shaped("index", "b")}, %n: {shaped("index", "n")}, %square: {shaped("index", "n * n")},
    %all: {shaped("index", "b * n * n")}) -> ({shaped("!x", "b, 2, 20")}, {shaped("!one", "")})
    attributes {{qfuse.limits = {{"n is at most 40" = affine_map<()[b, n] -> (40 - n)>}},
                qfuse.checks = ["the first", "the second"]}} {{
  %zero = arith.constant 0.0 : f32
  %three = arith.constant 3 : index
  {generic("pairs", "%all", "!x", "m, c", PAIR)}
  {generic("ruler", "%square", "tensor<?x1xf32>", "m, c", COUNT)}
  {generic("y", "%b", "!x", "m, c, k", SUM, ("%ruler", "tensor<?x1xf32>", "k, 0"), "%zero")}
  return %y, %verdict : !x, !one
}}"""


def spell_attention(q, k, bias, owners):
    return f"""%cache = qfuse.write_cache %k, %v : {k} -> {CACHE}
      %found = qfuse.attention %q, %cache in %b bias(%bias : {bias}) {{scale = 0.5{owners}}}
          : {q}, {CACHE}"""


# Whether the bias differs by sequence, by query and by head.
OWNERS = {"each": (True, True, True), "keys": (True, False, False), "pairs": (False, True, False)}


def spell_owners(name):
    return ", bias_per_sequence" * OWNERS[name][0] + ", bias_per_query" * OWNERS[name][1]


for name, (_, _, by_head) in OWNERS.items():
    q, k, bias = (f"tensor<?x{n}xf32>" for n in (HEADS * SIZE, 2 * SIZE, 64 * HEADS**by_head))
    copy = f"%r = tensor.extract %v0[%m, %c] : {k} linalg.yield %r : f32"
    axes = "b, n, b1, t, b2, t2, r"
    TEXT += f"""
    func.func @{name}_bias(%q: {shaped(q, f"b, n, {HEADS}, {SIZE}", axes)},
        %k: {shaped(k, f"b, t, 2, {SIZE}", axes)}, %v0: {shaped(k, f"b, t, 2, {SIZE}", axes)},
        %bias: {shaped(bias, f"r, {64 * HEADS**by_head}", axes)}, %b: {shaped("index", "b", axes)})
        -> ({shaped(q, f"b, n, {HEADS}, {SIZE}", axes)}) {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %k, %c0 : {k}
      {generic("v", "%rows", k, "m, c", copy)}
      {spell_attention(q, k, bias, spell_owners(name))}
      return %found : {q}
    }}"""


def make_attention(name, batch, queries, keys):
    """The arguments, and the result. The first query, or sequence, sees nothing."""
    q, (k, v) = floats(batch, queries, HEADS, SIZE), floats(2, batch, keys, 2, SIZE)
    sizes = [n if own else 1 for n, own in zip((batch, queries, HEADS), OWNERS[name], strict=True)]
    bias = np.where(rng.random((*sizes, keys)) < 0.2, -np.inf, floats(*sizes, keys))
    if sizes[0] * sizes[1] > 1:
        bias[0, 0] = -np.inf
    weights = np.exp(0.5 * np.einsum("bnhd,bthd->bnht", q, k.repeat(2, 2)) + bias)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    paged = np.pad(bias, [(0, 0)] * 3 + [(0, -keys % 64)]).reshape(*sizes, -1, 64).swapaxes(2, 3)
    rows = paged.reshape(-1, 64 * sizes[2]).astype(np.float32)
    return (q, k, v, rows), np.einsum("bnht,bthd->bnhd", weights, v.repeat(2, 2))


source = scratch / "shapes.mlir"
source.write_text(TEXT)
for target in choose_targets("host", sys.argv[2]):
    model = compile_decoder(source, f"--target={target}")
    for batch, length in ((1, 1), (3, 7), (2, 40), (600, 2)):
        x = floats(batch, length, 40)
        later = x[..., np.minimum(np.arange(40) + 3, 39)]
        expected = (later.sum(1) * x.sum(1)).reshape(batch, 2, 20)
        (found,) = model.run(x, 0, entry="pairs")
        assert found.shape == expected.shape and distance(found, expected) < 1e-5
    for name in OWNERS:
        for sizes in ((3, 30, 128), (2, 1, 64), (1, 5, 77)):
            arguments, expected = make_attention(name, *sizes)
            assert np.allclose(model.run(*arguments, entry=f"{name}_bias")[0], expected, 0, 1e-5)
    assert failure(model.run, x, 2, entry="pairs").endswith("the second")

assert failure(model.run, x, 3, entry="pairs").endswith("a check failed")
assert "requires that n is at most 40" in failure(model.run, floats(1, 41, 40), 0, entry="pairs")
assert "must be from 1 to" in failure(model.run, floats(0, 4, 40), 0, entry="pairs")
q, k, v, bias = arguments
message = failure(model.run, q, k, v[:, 1:], bias, entry="pairs_bias")
assert "axis 1 of input 2 of 'pairs_bias' is 76, expected 77" in message

for name in [] if GPU else OWNERS:
    arguments, expected = make_attention(name, 2, 3, 128)
    q, k, v, bias = (*(x.reshape(-1, x.shape[2] * SIZE) for x in arguments[:3]), arguments[3])
    body = "\n".join(map(constant, ("q", "k", "v", "bias"), (q, k, v, bias)))
    body += "\n%b = arith.constant 2 : index\n"
    body += spell_attention(type_of(q), type_of(k), type_of(bias), spell_owners(name))
    assert run_reference(body, expected.reshape(q.shape)) < 1e-5
