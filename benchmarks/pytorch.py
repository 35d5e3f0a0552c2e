"""Times qfuse.torch against the quantizers' own CPU paths, in turns, on a real model's layers.

usage: pytorch.py OUT_DIR
"""

import copy
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import qfuse.torch
import torch
from diffusers import FluxTransformer2DModel
from sdnq import load_sdnq_model, save_sdnq_model, sdnq_post_load_quant
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig

ROWS, ROUNDS = (1, 16, 1024), 5
LLAMA = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}


def make_flux(folder: Path, dtype: torch.dtype) -> tuple[Any, str]:
    if not folder.exists():
        model = FluxTransformer2DModel(num_layers=0, num_single_layers=2).to(torch.bfloat16)
        save_sdnq_model(sdnq_post_load_quant(model, weights_dtype="uint4"), str(folder))
    model = load_sdnq_model(str(folder), FluxTransformer2DModel, dtype=dtype)
    path = "single_transformer_blocks.1.proj_mlp"
    # The loader leaves a quantized layer's bias in its stored type.
    bias = model.get_submodule(path).bias
    bias.data = bias.to(dtype)
    return model, path


def make_llama(folder: Path, dtype: torch.dtype) -> tuple[Any, str]:
    if not folder.exists():
        config = LlamaConfig(num_hidden_layers=1, vocab_size=64, **LLAMA)
        source = folder.with_name("float")
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(source)
        nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        AutoModelForCausalLM.from_pretrained(source, quantization_config=nf4).save_pretrained(
            folder
        )
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype), "model.layers.0.mlp.up_proj"


CASES: dict[str, Callable[[Path, torch.dtype], tuple[Any, str]]] = {
    "Flux, SDNQ uint4": make_flux,
    "Llama, bitsandbytes NF4": make_llama,
}


def time_once(layer: Any, x: torch.Tensor) -> float:
    start = time.perf_counter()
    layer(x)
    return time.perf_counter() - start


def main(out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    os.environ["QFUSE_CACHE"] = str(out / "cache")
    torch.set_grad_enabled(False)
    print(f"{torch.get_num_threads()} threads; the quantizer's time is its faster of f32 and bf16")
    print("| Layer | Rows | Its own, ms | qfuse, ms | Ratio | Difference |")
    for index, (case, make) in enumerate(CASES.items()):
        engines = []
        for dtype in (torch.float32, torch.bfloat16):
            model, path = make(out / str(index), dtype)
            engines.append((copy.deepcopy(model.get_submodule(path)), dtype))
        qfuse.torch.swap(model, out / str(index))
        ours = model.get_submodule(path)
        engines.append((ours, torch.float32))
        for rows in ROWS:
            x = torch.randn(1, rows, ours.in_features)
            expected = engines[0][0](x)
            difference = float((ours(x) - expected).norm() / expected.norm())
            if not difference < 2e-2:
                sys.exit(f"{case}: the outputs differ by {difference}")
            samples = [[time_once(engine, x.to(t)) for engine, t in engines] for _ in range(ROUNDS)]
            *theirs, own = (1e3 * statistics.median(s) for s in zip(*samples, strict=True))
            print(
                f"| {case}, {ours.out_features} x {ours.in_features} | {rows} | {min(theirs):.1f} "
                f"| {own:.1f} | {min(theirs) / own:.1f} | {difference:.0e} |"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
