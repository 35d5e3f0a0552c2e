# REQUIRES: numpy
# RUN: %python %s %t
"""Latent attention takes its heads' matrices from a quantized `kv_b_proj`, with no rounding."""

import json
import shutil

import numpy as np
from harness import compile_decoder, plan, qfuse, scratch
from qfuse import Context, eval_many
from references import Case, worst_row

case = Case("deepseek-v3")
case.check(compile_decoder(case.folder, "--activations=f32"))

policy, quantized, floats = (scratch / name for name in ("policy.json", "quantized", "floats"))
policy.write_text(json.dumps({"quantization": {"bits": 4, "group_size": 32}}))
only = ["--set=.*=skip", "--set=kv_b_proj=bits:3"]
qfuse("quantize", case.folder, "--config", policy, *only, "-o", quantized)
floats.mkdir()
shutil.copy(case.folder / "config.json", floats)
qfuse("dequantize", quantized, "-o", floats / "model.safetensors")

layers = plan(quantized, "--outputs=logits")["layers"]
keys, values = (
    layers[f"model.layers.1.self_attn.{name}[3]"] for name in ("embed_q", "unembed_out")
)
assert (keys["n"], keys["k"], keys["bits"]) == (32, 12, 32)
assert (values["n"], values["k"], values["bits"]) == (20, 32, 3)

# A latent cache stays in f16, so --cache-type changes nothing.
tokens = case.expected["tokens"][:12]
exact = compile_decoder(floats, "--activations=f32")
model = compile_decoder(quantized, "--activations=f32", "--cache-type=int8")
assert model.bytes_per_token == exact.bytes_per_token <= 2 * 2 * (32 + 8) + 8
expected = Context(exact, 12).eval(tokens, all_logits=True).logits
pairs = [(Context(model, 12), tokens[:count]) for count in (12, 1, 5)]
found = np.concatenate([output.logits for output in eval_many(pairs)])
assert worst_row(found, expected[[11, 0, 4]]) <= 1e-3

done = qfuse("quantize", case.folder, "--budget=5bpw", "-o", scratch / "no", status=1)
assert "in a model with latent attention" in done.stderr, done.stderr
