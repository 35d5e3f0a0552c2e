# REQUIRES: numpy, mlir-runner
# RUN: %python %s %t %baseline
"""Each op of a forward pass against NumPy: its reference lowering, and its generated code."""

import math
import re
import sys

import numpy as np
from graphs import constant, run_reference, type_of
from harness import choose_targets, compile_decoder, rng, scratch
from qfuse import Context

ROWS = 6
TARGETS = choose_targets("host", sys.argv[2])
functions, cases = [], {}


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def spell(op, types):
    op = op.replace("TYPES", f"({', '.join(types[:-1])}) -> {types[-1]}")
    op = re.sub(r"\bT(\d)", lambda found: types[int(found[1])], op)
    return "%four = arith.constant 4 : index\n" + (op if "%found" in op else f"%found = {op}")


def check_reference(op, expected, operands, header=""):
    body = [constant(f"v{index}", array) for index, array in enumerate(operands)]
    body.append(spell(op, [type_of(array) for array in (*operands, expected)]))
    assert run_reference("\n".join(body), expected, header) <= 1e-5, op


def check(op, expected, *operands):
    """`op` takes %v0, %v1 and so on, and %four. What has no row for each token is a constant."""
    expected = expected.astype(np.int32 if expected.dtype.kind == "i" else np.float32)
    check_reference(op, expected, operands)
    rows = {index: array for index, array in enumerate(operands) if len(array) == ROWS}
    types = [type_of(array, index in rows) for index, array in enumerate(operands)]
    types.append(type_of(expected, True))
    body = [constant(f"v{i}", array) for i, array in enumerate(operands) if i not in rows]
    arguments = ", ".join(f"%v{index}: {types[index]}" for index in rows)
    body += [spell(op, types), f"return %found : {types[-1]}"]
    name = f"case{len(cases)}"
    functions.append(f"func.func @{name}({arguments}) -> {types[-1]} {{{chr(10).join(body)}}}")
    cases[name] = op, expected, list(rows.values())


def check_stateful(op, state, expected, *operands, mask=None):
    """The op gets %state and %batch too, and its rows come as one embedding, in two calls."""
    expected, mask = expected.astype(np.float32), np.ones(ROWS, np.int8) if mask is None else mask
    header = f"!state = {state}\nqfuse.state @state : !state"
    op = "%state = qfuse.open @state : !state\n" + op
    batch = f"%batch = builtin.unrealized_conversion_cast %mask : {type_of(mask)} to !qfuse.batch"
    check_reference(f"{constant('mask', mask)}\n{batch}\n{op}", expected, operands, header)

    embeddings, body, types = np.zeros((ROWS, 48), np.float32), [], []
    first, rows = 0, type_of(embeddings, True)
    for index, array in enumerate(operands):
        types.append(type_of(array, len(array) == ROWS))
        if len(array) != ROWS:
            body.append(constant(f"v{index}", array))
            continue
        count = array.shape[1]
        embeddings[:, first : first + count] = array
        columns = f"qfuse.columns %x[{first} for {count} every 48]"
        body.append(f"%v{index} = {columns} : ({rows}) -> {types[-1]}")
        first += count
    result = type_of(expected, True)
    source = scratch / "stateful.mlir"
    source.write_text(f"""{header}
      qfuse.entry @forward inputs [embeddings, batch] outputs [hidden] model #qfuse.language<
          hidden_size = 48, vocabulary = 1, max_positions = 9, hidden = [0], stop_tokens = []>
      func.func private @forward(%x: {rows}, %batch: !qfuse.batch) -> {rows} {{
        {chr(10).join(body)}
        {spell(op, [*types, result])}
        %wide = qfuse.repeat %found : ({result}) -> {rows}
        return %wide : {rows}
      }}""")
    for target in TARGETS:
        context = Context(compile_decoder(source, f"--target={target}"), ROWS)
        for some in (slice(0, ROWS - 1), slice(ROWS - 1, ROWS)):
            found = context.eval(embeddings=embeddings[some], mask=mask[some]).hidden[0]
            assert np.abs(found[:, ::3] - expected[some]).max() <= 1e-5, (op, target)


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
extents = np.array([4, 4, 1, 2, 3, 3], np.int32)
stretched = np.array([[1, 3], [1, 3], [1, 1], [1, 1], [1, 2], [1, 2]])
for stretch, divisors in (("", 1), (", stretch = 2.0 : f32, limit = 2", stretched)):
    angles = positions[:, [2, 0]] * np.array([1, 0.25]) / divisors
    rotation = (1.5 * np.hstack([np.cos(angles), np.sin(angles)])).astype(np.float32)
    attributes = "{frequencies = array<f32: 1.0, 0.25>, axes = array<i32: 2, 0>"
    attributes += f", scale = 1.5 : f32{stretch}}}"
    check(f"qfuse.rotation %v0, %v1 {attributes} : TYPES", rotation, positions, extents)

turned = (heads[..., :2] + 1j * heads[..., 2:]) * (rotation[:, :2] + 1j * rotation[:, 2:])[:, None]
turned = np.concatenate([turned.real, turned.imag], -1).reshape(x.shape)
check("qfuse.rotate %v0 by %v1 {head_size = 4} : TYPES", turned, x, rotation)
paired = x.reshape(ROWS, -1, 2, 2).swapaxes(2, 3).reshape(x.shape)
check("qfuse.rotate %v0 by %v1 {head_size = 4, interleaved} : TYPES", turned, paired, rotation)
partly = np.where(np.arange(16) % 8 < 4, turned, x)
check("qfuse.rotate %v0 by %v1 {head_size = 8} : TYPES", partly, x, rotation)

check("qfuse.columns %v0[1 for 2 every 4] : TYPES", heads[..., 1:3].reshape(ROWS, 8), x)

for kind, expected in {
    "identity": x * y,
    "sigmoid": y / (1 + np.exp(-x)),
    "gelu_erf": x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5)) * y,
    "relu": np.maximum(x, 0) * y,
    "silu": x / (1 + np.exp(-x)) * y,
    "gelu": x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) * y,
}.items():
    check(f"qfuse.gate {kind} %v0, %v1 : TYPES", expected, x, y)
    check(f"qfuse.activate {kind} %v0 : TYPES", expected / y, x)
check("qfuse.add %v0, %v1 : TYPES", x + y, x, y)
check("qfuse.add %v0, %v1 : TYPES", x + y[0], x, y[0])

limited = np.minimum(np.maximum(x, 0), 0.5) * np.clip(y, -0.5, 0.5)
check("qfuse.gate relu %v0, %v1 {limit = 0.5 : f32} : TYPES", limited, x, y)
check("qfuse.repeat %v0 : TYPES", x.repeat(3, axis=1), x)
flags = np.array([1, 0, 0, 1, 1, 1], np.int8)
check("qfuse.mask %v0 by %v1 : TYPES", x * flags[:, None], x, flags)

keys, values, visible = floats(ROWS, 8), floats(ROWS, 8), np.array([0, 1, 1, 0, 1, 1], np.int8)
cached = [a.astype(np.float16).reshape(ROWS, 2, 4).repeat(2, axis=1) for a in (keys, values)]
distances = np.subtract.outer(np.arange(ROWS), np.arange(ROWS))
weights = np.exp(np.einsum("ihd,jhd->hij", heads, cached[0]) / 2)
weights *= visible * (distances >= 0) * (distances < 3)
weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
attended = np.einsum("hij,jhd->ihd", weights, cached[1]).reshape(x.shape)
attention = """%cache = qfuse.write_cache %v1, %v2 to %state for %batch : T1, !state -> !state
    %found = qfuse.attention %v0, %cache for %batch : T0, !state"""
cache = "!qfuse.cache<heads = 2, size = 4, window = 3>"
check_stateful(attention, cache, attended, x, keys, values, mask=visible)

weights = np.exp(np.einsum("ihd,jhd->hij", heads, cached[0]) / 2)
attended = np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), cached[1])
local = "!qfuse.cache<heads = 2, size = 4, local = true>"
attention = f"""%cache = qfuse.write_cache %v1, %v2 : T1 -> {local}
    %found = qfuse.attention %v0, %cache : T0, {local}"""
check(attention, attended.reshape(x.shape), x, keys, values)

taps = floats(16, 3)
convolved = np.stack([np.convolve(x[:, n], taps[n, ::-1])[:ROWS] for n in range(16)], 1)
convolve = "%found = qfuse.convolve %v0, %v1 with %state for %batch : T0, T1, !state"
check_stateful(convolve, "!qfuse.recurrent<32>", convolved, x, taps)

decays, rates = rng.uniform(size=(2, ROWS, 4)).astype(np.float32)
q, k = (a.reshape(ROWS, 2, 4).repeat(2, axis=1) for a in (values, keys))
q, k = (a / np.sqrt((a**2).sum(-1, keepdims=True) + 1e-6) for a in (q, k))
state, recalled = np.zeros((4, 4, 4)), []
for row in range(ROWS):
    state *= decays[row, :, None, None]
    change = rates[row, :, None] * (heads[row] - np.einsum("hvk,hk->hv", state, k[row]))
    state += np.einsum("hv,hk->hvk", change, k[row])
    recalled.append(np.einsum("hvk,hk->hv", state, q[row]).ravel() / 2)
delta_rule = """%found = qfuse.delta_rule %v0, %v1, %v2, %v3, %v4 with %state for %batch
    {key_size = 4} : T1, T2, T4, !state"""
operands = values, keys, x, decays, rates
check_stateful(delta_rule, "!qfuse.recurrent<64>", np.array(recalled), *operands)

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
check("qfuse.merge %v0 : T0 -> T1", x.reshape(2, -1), x)

source = scratch / "ops.mlir"
source.write_text("\n".join(functions))
for target in TARGETS:
    model = compile_decoder(source, f"--target={target}")
    for name, (op, expected, inputs) in cases.items():
        (found,) = model.run(*inputs, entry=name)
        assert np.abs(found - expected).max() <= 1e-5, (op, target)
