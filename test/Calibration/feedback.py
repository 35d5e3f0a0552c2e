# REQUIRES: numpy
# RUN: %python %s %t
"""Each way of rounding keeps a layer's outputs better than the one before it."""

import numpy as np
from calibrating import UNIFORM, make_floats, read_record, save_model
from checkpoints import load_tensors
from harness import dequantize, qfuse, scratch

# More rows than one batch of the feedback, and more columns than one tile of the factorization.
floats, random, WIDE = make_floats(), np.random.RandomState(2), 448
MLP = "model.layers.0.mlp."
for name, shape in (("gate", (WIDE, 64)), ("up", (WIDE, 64)), ("down", (64, WIDE))):
    for index in range(2):
        floats[f"model.layers.{index}.mlp.{name}_proj.weight"] = random.normal(0, 0.1, shape)
# Without attention, NumPy can say what the first MLP's layers multiply.
floats["model.layers.0.self_attn.o_proj.weight"] *= 0
source = save_model("float", floats, intermediate_size=WIDE)
floats = {k: v.astype(np.float64) for k, v in load_tensors(source / "model.safetensors").items()}

METHODS = ["nearest", "search", "weighted", "feedback"]
rounded = [dequantize(source, "--config", UNIFORM, "--rounding", method) for method in METHODS]
x = floats["model.embed_tokens.weight"][np.ravel(read_record()["windows"])]
x *= (np.mean(x**2, axis=1, keepdims=True) + 0.02) ** -0.5
x *= floats["model.layers.0.post_attention_layernorm.weight"]
gates, values = (x @ floats[f"{MLP}{name}_proj.weight"].T for name in ("gate", "up"))
inputs = {"gate_proj": x, "up_proj": x, "down_proj": gates / (1 + np.exp(-gates)) * values}


def round_as_gptq(weight, x):
    """As the paper has it, with the largest inputs first, but with qfuse's damping."""
    groups = weight.reshape(len(weight), -1, 64)
    lows, steps = (np.repeat(a, 64, axis=1) for a in (groups.min(2), np.ptp(groups, axis=2) / 15))
    order = np.argsort(-(x**2).sum(axis=0))
    hessian = x[:, order].T @ x[:, order]
    squares = np.diag(hessian) + 0.005 * np.diag(hessian).mean()
    np.fill_diagonal(hessian, squares * (1.01 + 0.6 * (len(order) / len(x)) ** 0.5))
    factor = np.linalg.cholesky(np.linalg.inv(hessian)).T
    left, result = weight[:, order].copy(), np.empty_like(weight)
    for place, column in enumerate(order):
        low, step = lows[:, column], steps[:, column]
        result[:, column] = np.clip(np.rint((left[:, place] - low) / step), 0, 15) * step + low
        left -= np.outer((left[:, place] - result[:, column]) / factor[place, place], factor[place])
    return result


for name, x in inputs.items():
    exact = floats[key := f"{MLP}{name}.weight"]
    weights = [*(tensors[key] for tensors in rounded), round_as_gptq(exact, x)]
    nearest, search, weighted, feedback, gptq = (np.mean((x @ (w - exact).T) ** 2) for w in weights)
    print(name, nearest, search, weighted, feedback, gptq)
    assert weighted < search < nearest and feedback < 0.6 * weighted
    assert feedback < gptq  # Its grids only span their groups.

# Saved IR remembers how to round.
flags = [source, "--config", UNIFORM, "--rounding=feedback"]
qfuse("compile", *flags, "--stop-after=fuse", "-o", scratch / "model.mlir")
again = dequantize(scratch / "model.mlir")
assert all(np.array_equal(again[key], weight) for key, weight in rounded[-1].items())
