# REQUIRES: numpy
# RUN: %python %s %t
"""Each architecture against transformers, whose results conformance/reference_logits.py made."""

import os

import numpy as np
from decoders import CONFIGS, EXPECTED, KEPT, LENGTH, TOKENS, save_decoder
from harness import compile_decoder, distance, scratch
from qfuse import Context

expected = np.load(os.environ.get("QFUSE_EXPECTED", EXPECTED))

for name, config in CONFIGS.items():
    model = compile_decoder(save_decoder(scratch / name, name), "--activations=f32")
    context = Context(model, LENGTH)
    prefilled = context.eval(TOKENS, all_logits=True).logits
    errors = [distance(*pair) for pair in zip(prefilled[KEPT], expected[name], strict=True)]
    assert max(errors) <= 5e-3, (name, max(errors))

    # Beyond its limit, dynamic RoPE depends on the length of a call, in transformers too.
    tokens = TOKENS[: config["max_position_embeddings"]]
    context.rewind()
    prefilled = context.eval(tokens, all_logits=True).logits
    context.rewind()
    decoded = np.concatenate([context.eval([token]).logits for token in tokens])
    drift = max(distance(*pair) for pair in zip(decoded, prefilled, strict=True))
    assert drift <= 1e-3, (name, drift)
    print(f"{name}: {max(errors):.1e} from transformers, {drift:.1e} from decoding")
