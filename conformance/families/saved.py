"""Tiny random models that transformers itself saves and runs."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from families.running import WORDS, Results, draw_tokens, keep_logits
from families.weights import Config, draw_weights, make_tokenizer

_COUNT = 90
# Routers' inputs are shaken by this share. No choice of experts may change.
_NOISE, _SHAKES = 0.01, 6


def build_shaken(config: Config, centred: str = "$^") -> Any:
    """In float32, with random bf16 values in all that a checkpoint stores."""
    kind = AutoModelForImageTextToText if "vision_config" in config else AutoModelForCausalLM
    settings = AutoConfig.for_model(**copy.deepcopy(config))
    model = kind.from_config(settings, dtype=torch.float32, attn_implementation="eager").eval()
    stored = model.state_dict()
    shapes = {name: tuple(tensor.shape) or (1,) for name, tensor in stored.items()}
    for name, drawn in draw_weights(shapes, centred).items():
        stored[name].copy_((-drawn if name.endswith("_min") else drawn).view(stored[name].shape))
    for module in model.modules():
        # Gemma 4 does not scale its scores, and its trained gains of keys are small instead.
        if getattr(module, "scaling", None) == 1 and hasattr(module, "k_norm"):
            module.k_norm.weight /= 4
    for name, scale in model.named_buffers():
        if name.endswith("embed_scale"):  # A model in bf16 rounds it.
            scale.copy_(scale.bfloat16())
    return model


def save_halved(model: Any, checkpoint: Path, **options: Any) -> None:
    copy.deepcopy(model).bfloat16().save_pretrained(checkpoint, **options)
    make_tokenizer().save_pretrained(checkpoint)


def _choose_experts(model: Any, tokens: Any, noise: float) -> Any:
    """[router, token, rank]."""
    chosen = [np.zeros((len(tokens), 1), int)]

    def shake(_: Any, inputs: Any) -> Any:
        return inputs[0] * (1 + noise * torch.randn_like(inputs[0]))

    def keep(_: Any, __: Any, outputs: Any) -> None:
        chosen.extend(out.sort().values.numpy() for out in outputs if out.dtype == torch.int64)

    routers = [module for module in model.modules() if type(module).__name__.endswith("Router")]
    hooks = [router.register_forward_pre_hook(shake) for router in routers]
    hooks += [router.register_forward_hook(keep) for router in routers]
    model(input_ids=torch.tensor(tokens)[None], use_cache=False)
    for hook in hooks:
        hook.remove()
    return np.concatenate(chosen, axis=1)


def run_steadily(model: Any) -> Results:
    """Draws each token again until shaking the routers changes none of its experts."""
    tokens, random = draw_tokens(_COUNT), np.random.RandomState(0)
    while True:
        torch.manual_seed(0)
        exact, *shaken = (_choose_experts(model, tokens, n) for n in [0] + [_NOISE] * _SHAKES)
        unsteady = (np.stack(shaken) != exact).any(axis=(0, 2))
        if not unsteady.any():
            break
        tokens[unsteady] = random.randint(3, WORDS, unsteady.sum())
    logits = model(input_ids=torch.tensor(tokens)[None], use_cache=False).logits[0]
    return keep_logits(tokens, logits)


def run_saved(config: Config, checkpoint: Path, centred: str = "$^", **options: Any) -> Results:
    save_halved(model := build_shaken(config, centred), checkpoint, **options)
    return run_steadily(model)
