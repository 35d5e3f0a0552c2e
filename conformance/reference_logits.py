"""Has transformers run the tests' tiny decoders, on their dequantized weights.

usage: PYTHONPATH=test/Support reference_logits.py OUTPUT.npz
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

INTERNLM2_NAMES = {
    "tok_embeddings": "embed_tokens",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attention.wo": "self_attn.o_proj",
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w3": "mlp.up_proj",
    "feed_forward.w2": "mlp.down_proj",
    "output.weight": "lm_head.weight",
}


def as_llama(config: dict[str, Any], floats: dict[str, Any]) -> dict[str, Any]:
    """InternLM2 is Llama with q, k and v in one layer, grouped by the head of keys."""
    renamed = {}
    for name, values in floats.items():
        for old, new in INTERNLM2_NAMES.items():
            name = name.replace(old, new)
        if "wqkv" not in name:
            renamed[name] = values
            continue
        rest = values.shape[1:]
        heads = values.reshape(config["num_key_value_heads"], -1, config["head_dim"], *rest)
        for letter, rows in zip("qkv", (heads[:, :-2], heads[:, -2], heads[:, -1]), strict=True):
            own = name.replace("attention.wqkv", f"self_attn.{letter}_proj")
            renamed[own] = rows.reshape(-1, *rest)
    return renamed


def build(config: dict[str, Any], floats: dict[str, Any]) -> Any:
    if config["model_type"] == "internlm2":
        floats = as_llama(config, floats)
        config = config | {"model_type": "llama", "attention_bias": config["bias"]}
    if config["tie_word_embeddings"]:
        floats = floats | {"lm_head.weight": floats["model.embed_tokens.weight"]}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config), dtype=torch.float32)
    model.load_state_dict({name: torch.tensor(values) for name, values in floats.items()})
    return model.eval()


def main(output: Path) -> None:
    torch.set_grad_enabled(False)
    tests: Any = importlib.import_module("decoders")
    tokens = torch.tensor(tests.TOKENS)[None]
    results = {
        name: build(config, tests.make(name).floats)(tokens).logits[0, tests.KEPT].numpy()
        for name, config in tests.CONFIGS.items()
    }
    padded = build(tests.CONFIGS["llama"], tests.make("llama").floats)(
        tokens[:, : len(tests.MASK)],
        attention_mask=torch.tensor(tests.MASK)[None],
        position_ids=torch.tensor(tests.POSITIONS)[None],
        output_hidden_states=True,
    )
    results["padded-logits"] = padded.logits[0].numpy()
    results["padded-hidden"] = torch.cat(padded.hidden_states).numpy()
    output.parent.mkdir(parents=True, exist_ok=True)
    np.savez(output, **results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
