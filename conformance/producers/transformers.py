"""Block FP8 and gpt-oss MXFP4, as transformers reads them.

It writes both only on a GPU. So FP8 goes through its conversion step alone, and MXFP4's bytes are
random, since every byte is valid.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, FineGrainedFP8Config, Mxfp4Config
from transformers.integrations.finegrained_fp8 import Fp8Quantize

from producers.fixture import VOCABULARY, Expected, save_float_model


def save(source: Path, checkpoint: Path, tensors: dict[str, torch.Tensor], config: object) -> None:
    checkpoint.mkdir()
    save_file(tensors, checkpoint / "model.safetensors")
    model = json.loads((source / "config.json").read_text())
    (checkpoint / "config.json").write_text(json.dumps({**model, "quantization_config": config}))


def load(checkpoint: Path, config: object) -> dict[str, torch.Tensor]:
    model = AutoModelForCausalLM.from_pretrained(
        checkpoint, quantization_config=config, dtype=torch.float32
    )
    return {name: weight.data.float() for name, weight in model.named_parameters()}


def block_fp8(source: Path, checkpoint: Path) -> Expected:
    save_float_model(source, "llama", hidden=64, mlp=96)
    config = FineGrainedFP8Config(weight_block_size=(16, 32), modules_to_not_convert=["lm_head"])
    step = Fp8Quantize(SimpleNamespace(quantization_config=config))
    tensors = load_file(source / "model.safetensors")
    names = [name for name in tensors if name.endswith("_proj.weight")]
    for name in names:
        tensors |= step.convert({name: [tensors[name]]})
    save(source, checkpoint, tensors, config.to_dict())
    weights = load(checkpoint, FineGrainedFP8Config(dequantize=True))
    return Expected("transformers", {name.removesuffix(".weight"): weights[name] for name in names})


def mxfp4(source: Path, checkpoint: Path) -> Expected:
    sizes = {"hidden_size": 64, "intermediate_size": 32, "head_dim": 16, "vocab_size": VOCABULARY}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = AutoConfig.for_model(
        "gpt_oss", num_local_experts=2, num_experts_per_tok=1, **sizes, **counts
    )
    AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(source)
    tensors = load_file(source / "model.safetensors")
    names = [name for name in tensors if name.endswith("_proj")]
    for name in names:
        experts, k, n = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, n, k // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(118, 126, (experts, n, k // 32)).to(torch.uint8)
        tensors[f"{name}_bias"] = torch.randn(experts, n).bfloat16()
    dense = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
    save(source, checkpoint, tensors, Mxfp4Config(modules_to_not_convert=dense).to_dict())
    weights = load(checkpoint, Mxfp4Config(dequantize=True))
    return Expected(
        "transformers",
        {f"{name}[{e}]": expert.T for name in names for e, expert in enumerate(weights[name])},
    )
