"""Runs a real chat model, as mlx-lm and AutoRound quantize it, and GPT-2, beside transformers.

usage: whole_model.py OUT_DIR
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from producers import auto_round, mlx_lm
from producers.fixture import Expected
from transformers import AutoModelForCausalLM, AutoTokenizer

# From Debian's base-files.
TEXTS = [Path("/usr/share/common-licenses", name) for name in ("GPL-3", "Apache-2.0")]
WINDOW, LEAST_TOKENS = 1024, 8000
LIMITS = {"f32": 1e-3, "int8": 1e-2}
QUESTION, ANSWER = "What is the capital of France?", "Paris"
Weights = Mapping[str, torch.Tensor]


def run_qfuse(*arguments: object) -> str:
    command = [sys.executable, "-m", "qfuse", *map(str, arguments)]
    return subprocess.check_output(command, text=True)


def measure_reference(source: Path, weights: Weights, text: str) -> tuple[float, int]:
    """The perplexity with the producer's own dequantized weights, and the tokens scored."""
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).requires_grad_(False)
    for name, weight in weights.items():
        model.get_submodule(name).weight.copy_(weight)
    tokens = AutoTokenizer.from_pretrained(source)(text, return_tensors="pt").input_ids
    total, count = 0.0, 0
    for window in tokens.split(WINDOW, dim=1):
        total += float(model(window, labels=window).loss) * (window.numel() - 1)
        count += window.numel() - 1
    return float(torch.tensor(total / count, dtype=torch.float64).exp()), count


def check_perplexity(source: Path, checkpoint: Path, weights: Weights, text: Path) -> bool:
    reference, count = measure_reference(source, weights, text.read_text())
    print(f"{checkpoint.name}: transformers: {reference:.4f} over {count} tokens")
    passes = count >= LEAST_TOKENS
    for activations, limit in LIMITS.items():
        flags = ["--text", text, f"--context={WINDOW}", f"--activations={activations}", "--json"]
        found = json.loads(run_qfuse("perplexity", checkpoint, *flags))
        change = found["perplexity"] / reference - 1
        print(f"  {activations}: {found['perplexity']:.4f}, {change:+.4%}", flush=True)
        passes &= abs(change) <= limit and found["tokens"] == count
    return passes


def check(source: Path, checkpoint: Path, expected: Expected, text: Path) -> bool:
    # auto-round turns sampling on in what it saves.
    greedy = ["--max-tokens=24", "--temperature=0"]
    answer = run_qfuse("generate", checkpoint, "--prompt", QUESTION, *greedy).strip()
    print(f"{checkpoint.name}: {answer!r}")
    return check_perplexity(source, checkpoint, expected.weights, text) and ANSWER in answer


def main(out: Path) -> None:
    out.mkdir(parents=True)
    source, text = mlx_lm.download_real_model(), out / "text.txt"
    text.write_text("".join(file.read_text() for file in TEXTS))
    mlx_lm.quantize_real_model(out / "mlx")
    auto_round.quantize_real_model(source, out / "auto-round")
    # AutoRound may save into a folder of its own naming.
    rounded = next((out / "auto-round").rglob("config.json")).parent
    files = ["config.json", "model.safetensors", "tokenizer*.json"]
    gpt2 = Path(snapshot_download("openai-community/gpt2", allow_patterns=files))
    results = [
        check_perplexity(gpt2, gpt2, {}, text),
        check(source, out / "mlx", mlx_lm.dequantize(out / "mlx"), text),
        check(source, rounded, auto_round.dequantize(rounded), text),
    ]
    if not all(results):
        sys.exit("an answer is wrong, or a perplexity is over its limit")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
