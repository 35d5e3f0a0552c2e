"""Tiny random decoders. conformance/reference_logits.py has transformers run the very same ones.

Norms and biases are random, and attention is sharp, so that no part of the mathematics is idle.
RandomState gives the same numbers in every version of NumPy.
"""

import zlib
from pathlib import Path

import numpy as np
from checkpoints import Layer, bit_stream, rounded, save, spread, tensors_of

EXPECTED = Path(__file__).resolve().parents[1] / "Models" / "Inputs" / "transformers.npz"
VOCABULARY, LENGTH = 67, 150
TOKENS = np.random.RandomState(0).randint(0, VOCABULARY, LENGTH)
# The positions whose logits are kept.
KEPT = slice(2, None, 3)

# A padded batch, whose positions do not count the padding and then jump.
MASK = np.array([0] * 3 + [1] * 30 + [0] * 7)
POSITIONS = np.maximum(np.cumsum(MASK) - 1, 0) + 900 * (np.arange(len(MASK)) > 20)


def config_of(model_type, heads=(4, 2, 16), **keys):
    return {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 160,
        "num_hidden_layers": 3,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "head_dim": heads[2],
        "rms_norm_eps": 0.02,
        "rope_theta": 500.0,
        "max_position_embeddings": 256,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "tie_word_embeddings": False,
    } | keys


def scaled(kind, **keys):
    return {"rope_scaling": {"rope_type": kind, "factor": 4.0, **keys}}


ORIGINAL = {"original_max_position_embeddings": 64}
CONFIGS = {
    "llama": config_of("llama", attention_bias=True, mlp_bias=True),
    "llama-linear": config_of(
        "llama",
        (2, 2, 32),
        hidden_act="gelu_pytorch_tanh",
        tie_word_embeddings=True,
        rope_scaling={"type": "linear", "factor": 3.0},
    ),
    "llama-dynamic": config_of(
        "llama", (8, 1, 8), hidden_act="relu", max_position_embeddings=48, **scaled("dynamic")
    ),
    "llama-llama3": config_of(
        "llama",
        (4, 1, 40),
        intermediate_size=101,
        **scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL),
    ),
    "mistral": config_of("mistral", (6, 2, 16), sliding_window=37),
    "qwen2": config_of(
        "qwen2",
        (7, 1, 18),
        use_sliding_window=True,
        sliding_window=70,
        max_window_layers=1,
        tie_word_embeddings=True,
        **scaled("yarn", **ORIGINAL),
    ),
    "qwen3": config_of(
        "qwen3",
        (4, 2, 128),
        use_sliding_window=True,
        sliding_window=20,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        rope_parameters={
            "rope_type": "yarn",
            "rope_theta": 900.0,
            "factor": 4.0,
            "beta_fast": 8.0,
            "beta_slow": 2.0,
            "mscale": 1.0,
            "mscale_all_dim": 0.5,
            "truncate": False,
            **ORIGINAL,
        },
    ),
    "internlm2": config_of("internlm2", (4, 2, 16), bias=True, **scaled("dynamic")),
}


class Maker:
    """Holds the stored layers and norms, and the same values under Llama's names."""

    def __init__(self, name):
        self.random = np.random.RandomState(zlib.crc32(name.encode()))
        self.layers, self.floats = {}, {}
        self.quantization = {"bits": 4, "group_size": 32}

    def linear(self, name, n, k, bits, size=1.0, bias=False):
        """As MLX stores it, or dense where that cannot be."""
        size /= k**0.5
        if bits and k % 32 == 0:
            codes = self.random.randint(0, 2**bits, (n, k))
            scales = rounded("F16", self.random.uniform(2, 5, (n, k // 32)) * size / 2**bits)
            biases = rounded("F16", -scales * (2**bits - 1) * self.random.uniform(0.45, 0.55))
            parts = {"weight": ("U32", bit_stream(codes, bits).view("<u4"))}
            parts |= {"scales": ("F16", scales), "biases": ("F16", biases)}
            layer = Layer(parts, codes * spread(scales, k, 32) + spread(biases, k, 32))
            self.quantization[name] = {"bits": bits, "group_size": 32}
        else:
            weight = rounded("BF16", self.random.normal(0, size, (n, k)))
            layer = Layer({"weight": ("BF16", weight)}, weight)
            self.quantization[name] = False
        self.floats[name + ".weight"] = layer.weight
        if bias:
            self.floats[name + ".bias"] = rounded("F16", self.random.normal(0, 0.3, n))
            layer.parts["bias"] = ("F16", self.floats[name + ".bias"])
        self.layers[name] = layer

    def norm(self, name, size):
        gains = self.floats[name + ".weight"] = rounded("BF16", self.random.uniform(0.5, 1.7, size))
        self.layers[name] = Layer({"weight": ("BF16", gains)}, gains)


def add_block(maker, config, block):
    kind, hidden, width = config["model_type"], config["hidden_size"], config["intermediate_size"]
    queries = config["num_attention_heads"] * config["head_dim"]
    keys = config["num_key_value_heads"] * config["head_dim"]
    if kind == "internlm2":
        maker.norm(block + "attention_norm", hidden)
        maker.norm(block + "ffn_norm", hidden)
        maker.linear(block + "attention.wqkv", queries + 2 * keys, hidden, 8, 1.3, bias=True)
        maker.linear(block + "attention.wo", hidden, queries, 8, 0.5, bias=True)
        mlp = ["feed_forward.w1", "feed_forward.w3", "feed_forward.w2"]
    else:
        bias = config.get("attention_bias", False)
        maker.norm(block + "input_layernorm", hidden)
        maker.norm(block + "post_attention_layernorm", hidden)
        for name, n, bits in (("q", queries, 4), ("k", keys, 3), ("v", keys, 6)):
            own_bias = bias or kind == "qwen2"
            maker.linear(f"{block}self_attn.{name}_proj", n, hidden, bits, 1.3, own_bias)
            if kind == "qwen3" and name != "v":
                maker.norm(f"{block}self_attn.{name}_norm", config["head_dim"])
        maker.linear(block + "self_attn.o_proj", hidden, queries, 4, 0.5, bias)
        mlp = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
    bias = config.get("mlp_bias", False)
    maker.linear(block + mlp[0], width, hidden, 4, 1.0, bias)
    maker.linear(block + mlp[1], width, hidden, 0 if block.endswith(".1.") else 6, 1.0, bias)
    maker.linear(block + mlp[2], hidden, width, 4, 0.5, bias)


def make(name):
    config, maker = CONFIGS[name], Maker(name)
    is_intern = config["model_type"] == "internlm2"
    embedding = "model.tok_embeddings" if is_intern else "model.embed_tokens"
    maker.linear(embedding, VOCABULARY, 64, 0 if is_intern else 5, 8.0)
    for index in range(config["num_hidden_layers"]):
        add_block(maker, config, f"model.layers.{index}.")
    maker.norm("model.norm", 64)
    if not config["tie_word_embeddings"]:
        maker.linear("output" if is_intern else "lm_head", VOCABULARY, 64, 6)
    return maker


def save_decoder(folder, name, **changes):
    maker = make(name)
    config = CONFIGS[name] | {"quantization": maker.quantization} | changes
    return save(folder, config, tensors_of(maker.layers))


def save_float_decoder(folder, name, **changes):
    tensors = {key: ("BF16", values) for key, values in make(name).floats.items()}
    return save(folder, CONFIGS[name] | {"dtype": "bfloat16"} | changes, tensors)
