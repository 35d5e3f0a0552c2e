"""The multi-token prediction heads of Qwen3.5 and Step-3.5, in transformers' `MtpModel`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import (
    Qwen3_5ForConditionalGeneration,
    Qwen3_5MoeForCausalLM,
    Step3p7ForConditionalGeneration,
)
from transformers.modeling_layers import MtpModel

from families import qwen35, step35
from families.running import Results, build, draw_tokens, load
from families.weights import Config, Tensors, draw_weights, rename, save, shapes_of

_TOKENS = 40
# The names of each maker's checkpoints, by those in `MtpModel`.
_QWEN = {
    r"^layers\.0\.enorm": "mtp.pre_fc_norm_embedding",
    r"^layers\.0\.hnorm": "mtp.pre_fc_norm_hidden",
    r"^layers\.0\.eh_proj": "mtp.fc",
    r"^layers\.0\.post_norm": "mtp.norm",
    r"^layers\.0\.mtp_block": "mtp.layers.0",
}
_STEP = {
    r"^layers\.0\.": "model.language_model.layers.2.",
    r"^layers\.1\.": "model.language_model.layers.3.",
    r"mtp_block\.": "",
    r"post_norm": "transformer.shared_head.norm",
}


def _add_heads(model: Any, count: int, names: dict[str, str]) -> tuple[Any, Tensors]:
    """The heads with random weights, and those under the maker's names."""
    heads = MtpModel(model, count).float().eval()
    own = rename({n: p for n, p in heads.named_parameters() if n.startswith("layers.")}, names)
    floats = draw_weights({name: tuple(p.shape) for name, p in own.items()}, centred="norm")
    for name, parameter in own.items():
        parameter.copy_(floats[name])
    return heads, floats


def _run(model: Any, heads: Any, outputs: list[Any], before_norm: bool) -> Results:
    """`outputs` has each head's output layer. Each step takes the state of the step before, and
    the next token."""
    states: list[Any] = []
    for norm in [model.get_decoder().norm, *(layer.post_norm for layer in heads.layers)]:
        norm.register_forward_hook(lambda _, x, y: states.append(x[0] if before_norm else y))
    tokens = torch.tensor(draw_tokens(_TOKENS + len(outputs)))[None]
    logits = model(tokens[:, :_TOKENS], use_cache=False).logits[0].numpy()
    guesses = []
    for index, output in enumerate(outputs):
        places = torch.arange(_TOKENS)[None] + index + 1
        state = heads.forward_layer(index, states[-1], places, None, input_ids=tokens[:, places[0]])
        guesses.append(output(state)[0].numpy())
    rows = np.arange(1, _TOKENS, 2)
    return {
        "tokens": tokens[0, :_TOKENS].numpy(),
        "prompt": _TOKENS // 2,
        "rows": rows,
        "logits": logits[rows],
        "heads.tokens": tokens[0].numpy(),
        "heads.logits": np.stack(guesses)[:, rows],
    }


def _run_qwen(checkpoint: Path, kind: Any, config: Config) -> Results:
    model = build(kind, config)
    floats = qwen35.draw(model)
    # Qwen's configs do not describe the head in the keys that transformers reads.
    text = model.config.get_text_config()
    text.num_mtp_layers, text.mtp_layer_types = 1, ["full_attention"]
    heads, own = _add_heads(load(model, floats), 1, _QWEN)
    save(checkpoint, config, {n: t for n, t in (floats | own).items() if "visual" not in n})
    return _run(model, heads, [model.lm_head], before_norm=False)


def qwen_dense(checkpoint: Path) -> Results:
    """With a tied head, under the names of a model that has a tower."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "mtp_num_hidden_layers": 1}
    text = qwen35.text_config("qwen3_5_text", 2, 2, tie_word_embeddings=True, **sizes)
    return _run_qwen(checkpoint, Qwen3_5ForConditionalGeneration, qwen35.whole_config(text))


def qwen_experts(checkpoint: Path) -> Results:
    sizes = {"hidden_size": 32, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}
    sizes |= {"num_experts": 4, "num_experts_per_tok": 2, "mtp_num_hidden_layers": 1}
    config = qwen35.text_config("qwen3_5_moe_text", 1, 1, **sizes)
    return _run_qwen(checkpoint, Qwen3_5MoeForCausalLM, config)


def step(checkpoint: Path) -> Results:
    """transformers' own drafting gives Step's heads the states after the norms, and the model's
    output layer. StepFun's code in vLLM, which this follows, gives them the states before, and
    output layers of their own."""
    text = step35.make_config(hidden=32, experts=4, shared=8)
    text |= {
        "num_hidden_layers": 2,
        "num_nextn_predict_layers": 2,
        "moe_layers_enum": "1",
        "moe_intermediate_size": 8,
        "rope_theta": [900.0, 60.0] * 2,
        "partial_rotary_factors": [0.5, 1.0] * 2,
        # transformers gives each head the clamps of the model's block of the same index.
        "swiglu_limits": [0.0, 0.75] * 2,
        "swiglu_limits_shared": [1.5, 0.5] * 2,
    }
    text["attention_other_setting"] |= {"num_attention_heads": 1, "num_attention_groups": 1}
    tower = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 28}
    config = {"model_type": "step3p7", "text_config": text, "vision_config": tower}
    model = build(Step3p7ForConditionalGeneration, config)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    floats = draw_weights(shapes, centred="norm")
    model.load_state_dict(floats)
    heads, own = _add_heads(model, 2, _STEP)
    name = "model.language_model.layers.{}.transformer.shared_head.output.weight"
    outputs = draw_weights({name.format(n): shapes_of(model)["lm_head.weight"] for n in (2, 3)})
    stored = {n: t for n, t in (floats | own | outputs).items() if "language" in n or "lm_" in n}
    save(checkpoint, text, rename(stored, {r"language_model\.": ""}))
    layers = [lambda x, weight=weight: x @ weight.float().T for weight in outputs.values()]
    return _run(model, heads, layers, before_norm=True)
