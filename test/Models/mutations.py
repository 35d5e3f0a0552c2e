# REQUIRES: numpy
# RUN: %python %s %t
"""The comparison with transformers notices a small mistake in RoPE, a norm or the window."""

import numpy as np
from decoders import EXPECTED, KEPT, LENGTH, TOKENS, save_decoder
from harness import compile_decoder, distance, qfuse, scratch
from qfuse import Context

folder = save_decoder(scratch / "qwen3", "qwen3")
text = qfuse("compile", folder, "--stop-after=import").stdout
norm = "qfuse.read @model.layers.1.self_attn.{}_norm.weight"
MUTATIONS = {
    "nothing": ("", ""),
    "a frequency": ("frequencies = array<f32: 1.000000e+00", "frequencies = array<f32: 0.99"),
    "a norm's gains": (norm.format("k"), norm.format("q")),
    "a norm's epsilon": ("epsilon = 2.000000e-02", "epsilon = 1.000000e-06"),
    "the window": ("window = 20", "window = 21"),
}
for what, (old, new) in MUTATIONS.items():
    assert old in text, what
    (scratch / "model.mlir").write_text(text.replace(old, new))
    model = compile_decoder(scratch / "model.mlir", "--activations=f32")
    logits = Context(model, LENGTH).eval(TOKENS, all_logits=True).logits[KEPT]
    error = distance(logits, np.load(EXPECTED)["qwen3"])
    assert (error > 5e-3) == (what != "nothing"), (what, error)
