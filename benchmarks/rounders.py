"""Has auto-round and mlx-lm quantize SmolLM2-135M, for `./dev budgets 135M --also`.

Both get the text that the model wrote for qfuse, so `./dev budgets 135M --steps` comes first. Both
take 4 bits in groups of 64. MLX for CPUs comes with a reference BLAS, so it takes an hour unless
LD_PRELOAD names OpenBLAS.
"""

import argparse
import json
from pathlib import Path

import mlx.core as mx
import mlx_lm
import torch
from auto_round import AutoRound
from huggingface_hub import snapshot_download
from mlx_lm.quant.gptq import gptq_quantize

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run_mlx_lm(source: str, windows: list[list[int]], folder: Path) -> None:
    """Its GPTQ. The embedding has 4 bits too, so that the size is that of qfuse's 4.5bpw."""
    model, tokenizer, config = mlx_lm.load(source, return_config=True)
    model.set_dtype(mx.float32)  # On a CPU, bf16 is far slower.
    model, config["quantization"] = gptq_quantize(model, mx.array(windows), 4, 64, 4, 64)
    model.set_dtype(mx.bfloat16)
    mlx_lm.utils.save(folder, source, model, tokenizer, config)


def run_auto_round(source: str, windows: list[list[int]], folder: Path, batch: int) -> None:
    """It cannot quantize a tied embedding, so its file is larger."""
    samples = [torch.tensor([window]) for window in windows]
    AutoRound(
        source,
        bits=4,
        group_size=64,
        dataset=samples,
        nsamples=len(samples),
        seqlen=len(windows[0]),
        batch_size=batch,
        device_map="cpu",
    ).quantize_and_save(str(folder), format="auto_round")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="that of budgets.py for this model")
    parser.add_argument(
        "--batch", type=int, default=8, help="windows in each of auto-round's steps"
    )
    options = parser.parse_args()
    (record,) = options.folder.glob("cache/*/calibration")
    windows = json.loads(record.read_bytes().partition(b"\n")[0])["windows"]
    source = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    if not (folder := options.folder / "mlx-lm").exists():
        run_mlx_lm(source, windows, folder)
    if not (folder := options.folder / "auto-round").exists():
        run_auto_round(source, windows, folder, options.batch)


if __name__ == "__main__":
    main()
