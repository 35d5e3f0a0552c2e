# REQUIRES: numpy
# RUN: %python %s %t host
"""usage: attention-options.py SCRATCH TARGET

Attention with a scale, sinks, rows that look ahead and latent values, against NumPy.
"""

import sys

import numpy as np
from harness import compile_decoder, failure, rng, scratch
from qfuse import Context, eval_many
from references import worst_row

LENGTH, SCALE = 1200, 0.3
# Runs of embeddings, whose tokens see each other. The second would straddle two chunks.
IMAGES = [(3, 40), (470, 560), (1130, 1150)]


def compile_attention(heads, size, latent, window, sinks):
    """A row is one head of keys, one of values, and the queries."""
    width, own = (2 + heads) * size, latent or size
    row, keys, queries, results = (
        f"tensor<?x{count}xf32>" for count in (width, size, heads * size, heads * own)
    )
    source = scratch / "attention.mlir"
    source.write_text(f"""
      !cache = !qfuse.cache<heads = 1, size = {size}, window = {window}, latent = {latent}>
      qfuse.state @cache : !cache
      qfuse.entry @forward inputs [embeddings, batch, ahead] outputs [hidden] model
          #qfuse.language<hidden_size = {width}, vocabulary = 1, max_positions = {LENGTH},
                          hidden = [0], stop_tokens = []>
      func.func private @forward(%x: {row}, %batch: !qfuse.batch, %ahead: tensor<?xi32>) -> {row} {{
        %k = qfuse.columns %x[0 for {size} every {width}] : ({row}) -> {keys}
        %v = qfuse.columns %x[{size} for {size} every {width}] : ({row}) -> {keys}
        %q = qfuse.columns %x[{2 * size} for {heads * size} every {width}] : ({row}) -> {queries}
        %rest = qfuse.columns %x[0 for {width - heads * own} every {width}]
            : ({row}) -> tensor<?x{width - heads * own}xf32>
        %sinks = arith.constant dense<{sinks.tolist()}> : tensor<{heads}xf32>
        %old = qfuse.open @cache : !cache
        %new = qfuse.write_cache %k{"" if latent else ", %v"} to %old for %batch
            : {keys}, !cache -> !cache
        %y = qfuse.attention %q, %new for %batch sinks(%sinks : tensor<{heads}xf32>)
            ahead(%ahead : tensor<?xi32>) {{scale = {SCALE}}} : {queries}, !cache
        %all = tensor.concat dim(1) %y, %rest
            : ({results}, tensor<?x{width - heads * own}xf32>) -> {row}
        return %all : {row}
      }}""")
    return compile_decoder(source, f"--target={sys.argv[2]}")


def attend(x, size, latent, window, sinks):
    x, slots = x.astype(np.float64), np.arange(len(x))
    keys, values = x[:, :size], x[:, :latent] if latent else x[:, size : 2 * size]
    last = slots.copy()
    for first, end in IMAGES:
        last[first:end] = end - 1
    weights = np.exp(SCALE * x[:, 2 * size :].reshape(len(x), -1, size) @ keys.T)
    sees = (slots <= last[:, None]) & (slots[:, None] - slots < (window or LENGTH))
    weights *= sees[:, None]
    weights /= (weights.sum(-1) + np.exp(sinks))[..., None]
    return (weights @ values).reshape(len(x), -1)


# The first has more queries for its one head of keys than a task takes.
for heads, size, latent, window in ((26, 24, 16, 0), (2, 10, 6, 0), (3, 16, 0, 30)):
    sinks = rng.uniform(-2, 8, heads).round(2)
    model = compile_attention(heads, size, latent, window, sinks)
    x = rng.normal(size=(LENGTH, (2 + heads) * size)).astype(np.float16).astype(np.float32)
    tokens = np.zeros(LENGTH, int)
    for first, end in IMAGES:
        tokens[first:end] = -1
    short, long, found = Context(model, 64), Context(model, LENGTH), []
    for end in (1125, 1126, 1160, 1161):
        batch = {"tokens": tokens[len(long) : end], "embeddings": x[len(long) : end]}
        other = {"tokens": tokens[:2], "embeddings": x[:2]}
        found.append(eval_many([(short, other), (long, batch)])[1].hidden[0])
    expected = attend(x[:1161], size, latent, window, sinks)
    error = worst_row(np.concatenate(found)[:, : expected.shape[1]], expected)
    print(heads, size, latent, error, flush=True)
    assert error <= 1e-5
    assert "at most 512 tokens" in failure(Context(model, 600).eval, embeddings=x[:513])
