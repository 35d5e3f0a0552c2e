"""Has PEFT, mlx-lm and llama.cpp's converter write adapters for a tiny Llama, and runs them.

usage: adapters.py OUT_DIR

QFUSE_LLAMA_CPP names llama.cpp's source. OUT_DIR/lora is replaced, for test/Models/adapters.py.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm.utils
import numpy as np
import torch
from families.running import build, draw_tokens, load
from families.weights import COMMON, draw_weights, save, shapes_of
from mlx.utils import tree_flatten
from mlx_lm.tuner.utils import linear_to_lora_layers, load_adapters
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import save_file
from transformers import LlamaForCausalLM

CONFIG = COMMON | {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
# The converter knows only a plain alpha, so it gets the first.
PEFT: dict[str, dict[str, Any]] = {
    "plain": {"r": 4, "lora_alpha": 6, "target_modules": "all-linear"},
    "patterned": {
        "r": 3,
        "lora_alpha": 2,
        "use_rslora": True,
        "target_modules": ["q_proj", "v_proj", "down_proj", "lm_head"],
        "rank_pattern": {"1.self_attn.v_proj": 5},
        "alpha_pattern": {"^model.layers.0.mlp.down_proj": 5, "lm_head": 3},
    },
}
TOKENS = draw_tokens(24)


def write_base(out: Path) -> dict[str, Any]:
    """As MLX's codes, and as floats that are exactly those codes' values."""
    floats = draw_weights(shapes_of(build(LlamaForCausalLM, CONFIG)))
    stored = {}
    for name, tensor in floats.items():
        if tensor.ndim == 1:
            stored[name] = mx.array(tensor.float().numpy())
            continue
        codes = mx.quantize(mx.array(tensor.float().numpy()), 32, 4)[0]
        # Powers of two, so that the GGUF file's bf16 holds the same values.
        scale = 2.0 ** np.round(np.log2(float(tensor.float().std()) / 4))
        scales = mx.full((tensor.shape[0], tensor.shape[1] // 32), scale)
        parts = {"weight": codes, "scales": scales, "biases": -8 * scales}
        stored |= {name.replace("weight", part): values for part, values in parts.items()}
        floats[name] = torch.tensor(np.array(mx.dequantize(*parts.values(), 32, 4)))
    out.mkdir(parents=True)
    mx.save_safetensors(str(out / "model.safetensors"), stored)
    config = CONFIG | {"quantization": {"bits": 4, "group_size": 32}}
    (out / "config.json").write_text(json.dumps(config, indent=1) + "\n")
    return floats


def run_peft(floats: dict[str, Any], folder: Path | None) -> Any:
    model = load(build(LlamaForCausalLM, CONFIG), floats)
    adapted = PeftModel.from_pretrained(model, folder) if folder else model
    return adapted(torch.tensor(TOKENS)[None]).logits[0].numpy()


def write_peft(floats: dict[str, Any], folder: Path, settings: dict[str, Any]) -> None:
    model = get_peft_model(load(build(LlamaForCausalLM, CONFIG), floats), LoraConfig(**settings))
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.normal_(0, 0.4 / parameter.shape[1] ** 0.5)
    model.save_pretrained(folder)
    (folder / "README.md").unlink()


def run_mlx(base: Path, folder: Path) -> Any:
    settings = {"rank": 2, "scale": 5.0, "dropout": 0.0}
    model = mlx_lm.utils.load_model(base)[0]
    model.freeze()
    linear_to_lora_layers(model, 1, settings)
    shapes = {name: own.shape for name, own in tree_flatten(model.trainable_parameters())}
    random = np.random.RandomState(0)
    factors = {
        name: random.normal(0, 0.3 / shape[0] ** 0.5, shape) for name, shape in shapes.items()
    }
    folder.mkdir()
    save_file(
        {k: torch.tensor(v).half() for k, v in factors.items()}, folder / "adapters.safetensors"
    )
    config = {"fine_tune_type": "lora", "num_layers": 1, "lora_parameters": settings}
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=1) + "\n")
    model = load_adapters(mlx_lm.utils.load_model(base)[0], str(folder))
    model.set_dtype(mx.float32)
    return np.array(model(mx.array(TOKENS)[None]))[0]


def convert(floats: dict[str, Any], out: Path) -> None:
    source, llama_cpp = save(out / "float", CONFIG, floats), os.environ["QFUSE_LLAMA_CPP"]
    model: list[Any] = [
        Path(__file__).with_name("convert_to_gguf.py"),
        llama_cpp,
        source,
        "--outtype=bf16",
    ]
    subprocess.run([sys.executable, *model, "--outfile", out / "base.gguf"], check=True)
    adapter: list[Any] = [Path(llama_cpp, "convert_lora_to_gguf.py"), "--base", source, "plain"]
    command = [sys.executable, *adapter, "--outtype=f32", "--outfile=converted.gguf"]
    subprocess.run(command, check=True, cwd=out)
    shutil.rmtree(source)


def main() -> None:
    out = Path(sys.argv[1]).resolve() / "lora"
    shutil.rmtree(out, ignore_errors=True)
    sys.modules["gptqmodel"] = None  # type: ignore[assignment]  # With it, PEFT wants optimum too.
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    mx.disable_compile()
    floats = write_base(out / "base")
    results = {"tokens": TOKENS, "base": run_peft(floats, None)}
    for name, settings in PEFT.items():
        write_peft(floats, out / name, settings)
        results[name] = run_peft(floats, out / name)
    results["mlx"] = run_mlx(out / "base", out / "mlx")
    convert(floats, out)
    np.savez_compressed(out / "logits.npz", **results)


if __name__ == "__main__":
    main()
