"""Tiny float models whose inputs are correlated and unequal, as those of trained ones are."""

import json
import os

import numpy as np
from checkpoints import save
from decoders import config_of
from harness import compile_decoder, scratch
from qfuse import Context

CACHE = scratch / "cache"
os.environ["QFUSE_CACHE"] = str(CACHE)
VOCABULARY, HIDDEN, EXPERTS = 256, 64, 4
UNIFORM = scratch / "uniform.json"
UNIFORM.write_text(json.dumps({"quantization": {"bits": 4, "group_size": 64}}))
TOKENS = np.random.RandomState(1).randint(0, VOCABULARY, 200)


def make_floats(experts=None):
    """`experts` is "apart" or "fused". The first MLP adds next to nothing to the state."""
    random, floats = np.random.RandomState(0), {}
    basis = random.normal(size=(8, HIDDEN)) * random.lognormal(0, 0.7, HIDDEN)
    table = random.normal(size=(VOCABULARY, 8)) @ basis / 3
    floats["model.embed_tokens.weight"] = table + random.normal(0, 0.15, table.shape)

    def add(name, *shape, size=1.0):
        floats[name + ".weight"] = random.normal(0, size / shape[-1] ** 0.5, shape)

    for index in range(2):
        block = f"model.layers.{index}."
        for name in ("input_layernorm", "post_attention_layernorm"):
            floats[f"{block}{name}.weight"] = random.uniform(0.5, 1.5, HIDDEN)
        for name in "qkvo":
            add(f"{block}self_attn.{name}_proj", HIDDEN, HIDDEN)
        if experts:
            floats |= {f"{block}self_attn.{name}_norm.weight": np.ones(16) for name in "qk"}
            add(block + "mlp.gate", EXPERTS, HIDDEN)
        mlps = [f"{block}mlp.experts.{e}." for e in range(EXPERTS)] if experts else [block + "mlp."]
        for mlp in mlps:
            add(mlp + "gate_proj", 192, HIDDEN)
            add(mlp + "up_proj", 192, HIDDEN)
            add(mlp + "down_proj", HIDDEN, 192, size=1 if index else 0.01)
        if experts == "fused":
            gate, up, down = (
                np.stack([floats.pop(f"{mlp}{name}_proj.weight") for mlp in mlps])
                for name in ("gate", "up", "down")
            )
            floats[block + "mlp.experts.gate_up_proj"] = np.concatenate([gate, up], axis=1)
            floats[block + "mlp.experts.down_proj"] = down
    floats["model.norm.weight"] = np.ones(HIDDEN)
    add("lm_head", VOCABULARY, HIDDEN, size=2)
    return floats


def save_model(name, floats, **changes):
    config = config_of(
        "llama",
        (4, 4, 16),
        vocab_size=VOCABULARY,
        intermediate_size=192,
        num_hidden_layers=2,
        max_position_embeddings=64,
        dtype="float16",
    )
    if "model.layers.0.mlp.gate.weight" in floats:
        config |= {"model_type": "qwen3_moe", "moe_intermediate_size": 192}
        config |= {"num_experts": EXPERTS, "num_experts_per_tok": 2}
    tensors = {key: ("F16", values) for key, values in floats.items()}
    return save(scratch / name, config | changes, tensors)


def read_record(cache=CACHE):
    """That of the calibration that was used last."""
    path = max(cache.glob("*/calibration"), key=lambda path: path.stat().st_mtime_ns)
    return json.loads(path.read_bytes().partition(b"\n")[0])


def predict(*arguments, windows=(TOKENS[:64], TOKENS[64:128], TOKENS[128:192])):
    """The log-probabilities after each token."""
    model = compile_decoder(*arguments, "--activations=f32")
    rows = [Context(model, 256).eval(window, all_logits=True).logits for window in windows]
    logits = np.concatenate(rows).astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def divergence(expected, found):
    return (np.exp(expected) * (expected - found)).sum(axis=1).mean()
