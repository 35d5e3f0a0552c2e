"""Measures what `qfuse quantize --budget` keeps of a model, beside llama.cpp's recipes of its size.

Float is llama.cpp on F32 weights. The model's own calibration text also gives llama.cpp its
importance matrix, and the text that is scored has no part in either. A figure is measured once:
the folder keeps it in results.json.
"""

import argparse
import inspect
import json
import os
import subprocess
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from pydoc_data.topics import topics

import gguf
import numpy as np
from harness.logits import (
    WINDOW,
    Engine,
    Tokens,
    compile_model,
    measure_divergence,
    open_llama,
    open_qfuse,
    to_log_probabilities,
    write_gguf,
)
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

# The megabytes of each recipe's tensors.
RECIPES = {
    "135M": {},
    "360M": {"Q4_0": 227},
    "1.7B": {"Q4_K_M": 1054, "IQ4_XS": 947, "Q3_K_M": 858},
}
# Legal prose, technical prose and code.
TEXTS = [
    Path("/usr/share/common-licenses/GPL-3").read_text(),
    topics["execmodel"] + topics["objects"],
    inspect.getsource(argparse),
]
UNIFORM = {"quantization": {"bits": 4, "group_size": 64}}


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


class Trial:
    def __init__(self, compiler: str, tools: Path, folder: Path, size: str) -> None:
        self.compiler, self.tools, self.folder = compiler, tools, folder
        name, files = f"HuggingFaceTB/SmolLM2-{size}-Instruct", ["*.json", "model.safetensors"]
        self.source = Path(snapshot_download(name, allow_patterns=files))
        self.tokenizer = Tokenizer.from_file(str(self.source / "tokenizer.json"))
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["QFUSE_CACHE"] = str(folder / "cache")

    @cached_property
    def windows(self) -> Tokens:
        """Two from the middle of each text."""
        encoded = [self.tokenizer.encode(text).ids for text in TEXTS]
        middles = [ids[len(ids) // 2 - WINDOW :][: 2 * WINDOW] for ids in encoded]
        return np.array(middles, np.int32).reshape(-1, WINDOW)

    def make(self, name: str, write: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            write(unfinished := path.with_stem("partial-" + path.stem))
            unfinished.rename(path)
        return path

    def convert(self) -> Path:
        return self.make("F32.gguf", lambda path: write_gguf(self.source, path, "F32"))

    def score(self, engine: Engine) -> float:
        def write(path: Path) -> None:
            np.save(path, list(map(open_llama(self.convert()), self.windows)))

        pairs = zip(np.load(self.make("logits.npy", write)), self.windows, strict=True)
        means = [measure_divergence(to_log_probabilities(exact), engine(w)) for exact, w in pairs]
        return float(np.mean(means))

    def report(self, name: str, measure: Callable[[], dict[str, float]]) -> None:
        def read() -> dict[str, dict[str, float]]:
            return dict(json.loads(path.read_text())) if path.exists() else {}

        path = self.folder / "results.json"
        result = read().get(name) or measure()
        path.write_text(json.dumps(read() | {name: result}, indent=1))
        took = f"{result['seconds'] / 60:5.1f} min" if "seconds" in result else ""
        print(
            f"{name:32} {result['bytes'] / 1e6:7.1f} MB  KL {result['kl']:.4f} {took}", flush=True
        )

    def score_checkpoint(self, checkpoint: Path) -> dict[str, float]:
        library = compile_model(self.compiler, checkpoint, self.folder / "model.so")
        size = sum(file.stat().st_size for file in checkpoint.glob("*.safetensors"))
        return {"bytes": size, "kl": self.score(open_qfuse(library))}

    def quantize(self, *flags: str) -> dict[str, float]:
        start, checkpoint = time.monotonic(), self.folder / "quantized"
        subprocess.run(
            [self.compiler, "quantize", self.source, *flags, "-o", checkpoint], check=True
        )
        return {"seconds": time.monotonic() - start} | self.score_checkpoint(checkpoint)

    def write_text(self, path: Path) -> None:
        """What the model wrote for qfuse."""
        (record,) = self.folder.glob("cache/*/calibration")
        windows = json.loads(record.read_bytes().partition(b"\n")[0])["windows"]
        path.write_text("".join(self.tokenizer.decode_batch(windows, skip_special_tokens=False)))

    def write_importance(self, path: Path) -> None:
        """From 8-bit weights, as qfuse's calibration is."""
        text, model = self.make("text.txt", self.write_text), self.follow("Q8_0")
        flags = ["-c", 256, "--parse-special", "--process-output", "--no-ppl"]
        run(self.tools / "llama-imatrix", "-m", model, "-f", text, *flags, "-o", path)

    def follow(self, recipe: str, *flags: object) -> Path:
        path = self.folder / "recipe.gguf"
        run(self.tools / "llama-quantize", *flags, self.convert(), path, recipe, os.cpu_count())
        return path

    def score_recipe(self, recipe: str, weighted: bool) -> dict[str, float]:
        flags = ["--imatrix", self.make("imatrix.gguf", self.write_importance)] if weighted else []
        path = self.follow(recipe, *flags)
        size = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors)
        return {"bytes": size, "kl": self.score(open_llama(path))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler")
    parser.add_argument("tools", type=Path, help="the folder of llama-quantize and llama-imatrix")
    parser.add_argument("folder", type=Path, help="for up to 15 GB")
    parser.add_argument("size", choices=RECIPES)
    parser.add_argument("--steps", action="store_true", help="add one technique at a time")
    parser.add_argument(
        "--also", type=Path, nargs="+", default=[], help="more checkpoints to score"
    )
    options = parser.parse_args()
    trial = Trial(options.compiler, options.tools, options.folder / options.size, options.size)

    for megabytes in RECIPES[options.size].values():
        trial.report(f"--budget {megabytes}MB", partial(trial.quantize, f"--budget={megabytes}MB"))
    for recipe in RECIPES[options.size]:
        trial.report(f"{recipe}, importance matrix", partial(trial.score_recipe, recipe, True))
    for recipe in RECIPES[options.size]:
        trial.report(recipe, partial(trial.score_recipe, recipe, False))
    if options.steps:
        policy = trial.make("uniform.json", lambda path: path.write_text(json.dumps(UNIFORM)))
        for method in ("nearest", "search", "weighted", "feedback"):
            flags = [f"--config={policy}", f"--rounding={method}"]
            trial.report(f"4 bits, group 64, {method}", partial(trial.quantize, *flags))
        trial.report("--budget 4.5bpw", partial(trial.quantize, "--budget=4.5bpw"))
    for checkpoint in options.also:
        trial.report(checkpoint.name, partial(trial.score_checkpoint, checkpoint))


if __name__ == "__main__":
    main()
