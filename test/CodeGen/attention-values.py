# REQUIRES: numpy
# RUN: %python %s %t %baseline
"""Attention over long contexts against NumPy: in spans, windows and int8, and its options."""

import sys

import numpy as np
from harness import compile_decoder, failure, rng, scratch
from qfuse import Context, Model, eval_many
from references import worst_row

LENGTH = 2700
# Codes of 8 bits round each key and value by about 0.6%.
LIMITS = {"f16": 1e-5, "int8": 2e-2}


def compile_attention(heads, size, window, *flags):
    """A row is the keys, the values, and two heads of queries for each head of keys."""
    width = heads * size
    row, keys, queries = (f"tensor<?x{count * width}xf32>" for count in (4, 1, 2))
    source = scratch / "attention.mlir"
    source.write_text(f"""
      !cache = !qfuse.cache<heads = {heads}, size = {size}, window = {window}>
      qfuse.state @cache : !cache
      qfuse.entry @forward inputs [embeddings, batch] outputs [hidden] model #qfuse.language<
          hidden_size = {4 * width}, vocabulary = 1, max_positions = {LENGTH}, hidden = [0],
          stop_tokens = []>
      func.func private @forward(%x: {row}, %batch: !qfuse.batch) -> {row} {{
        %k = qfuse.columns %x[0 for {width} every {4 * width}] : ({row}) -> {keys}
        %v = qfuse.columns %x[{width} for {width} every {4 * width}] : ({row}) -> {keys}
        %q = qfuse.columns %x[{2 * width} for {2 * width} every {4 * width}] : ({row}) -> {queries}
        %old = qfuse.open @cache : !cache
        %new = qfuse.write_cache %k, %v to %old for %batch : {keys}, !cache -> !cache
        %y = qfuse.attention %q, %new for %batch : {queries}, !cache
        %wide = qfuse.repeat %y : ({queries}) -> {row}
        return %wide : {row}
      }}""")
    return compile_decoder(source, *flags)


def attend(x, mask, heads, window, slots):
    keys, values, queries = np.split(x.astype(np.float64), [x.shape[1] // 4, x.shape[1] // 2], 1)
    keys, values = (a.reshape(len(x), heads, -1).repeat(2, axis=1) for a in (keys, values))
    queries = queries[slots].reshape(len(slots), 2 * heads, -1)
    distances = np.subtract.outer(slots, np.arange(len(x)))
    weights = np.exp(np.einsum("ihd,jhd->hij", queries, keys) / np.sqrt(keys.shape[2]))
    weights *= mask * (distances >= 0) * (distances < (window or LENGTH))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("hij,jhd->ihd", weights, values).reshape(len(slots), -1)


for heads, size, window, kind, target in (
    (1, 64, 0, "f16", "host"),
    (3, 18, 1300, "f16", sys.argv[2]),
    (1, 128, 0, "int8", "host"),
    (2, 64, 1300, "int8", sys.argv[2]),
    (2, 24, 0, "int8", "host"),
):
    path = compile_attention(heads, size, window, f"--cache-type={kind}", f"--target={target}").path
    x = rng.normal(size=(LENGTH, 4 * heads * size))
    if size % 64 == 0:  # Real keys have such outliers, which would coarsen all else.
        x[:, 5] += 12
    x = x.astype(np.float16).astype(np.float32)
    mask = (np.arange(LENGTH) < 700) | (np.arange(LENGTH) > 1500)  # One span sees nothing.
    results = []
    for threads in (1, 3):
        model, found = Model(path, threads), []
        long, short = Context(model, LENGTH), Context(model, 99)
        long.eval(embeddings=x[:2660], mask=mask[:2660])
        for count in (1, 5, 30, 1):
            pairs = [(c, {"embeddings": x[len(c) :][:count]}) for c in (short, long)]
            found.append([output.hidden[0][:, ::2] for output in eval_many(pairs)])
        results.append(np.concatenate(found, axis=1).reshape(2 * 37, -1))
    expected = attend(x, mask, heads, window, np.r_[:37, 2660:2697])
    print(heads, size, kind, worst_row(results[0], expected), flush=True)
    assert worst_row(results[0], expected) <= LIMITS[kind]
    assert np.array_equal(*results)

    for column in (0, heads * size):  # A key, and a value.
        spoiled = x[:1].copy()
        spoiled[0, column] = -np.inf
        assert "not finite" in failure(long.eval, embeddings=spoiled)
