"""Measures what rounding costs a real model: its KL divergence from float, beside llama.cpp's.

Float is llama.cpp on F32 weights. qfuse's weights have 8 bits in groups of 64 with a scale and a
bias, which is the size of Q8_0. All engines read the same windows of text, and keep an f16 cache
unless their name says otherwise.
"""

import argparse
import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
import qfuse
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

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# From Debian's base-files.
TEXTS = [Path("/usr/share/common-licenses", name) for name in ("GPL-3", "Apache-2.0")]
DECODED, DEPTH = 64, 4096


def print_divergences(reference: Engine, engines: dict[str, Engine], windows: Tokens) -> None:
    means: dict[str, list[float]] = {name: [] for name in engines}
    for tokens in windows:
        expected = to_log_probabilities(reference(tokens))
        for name, engine in engines.items():
            means[name].append(measure_divergence(expected, engine(tokens)))
    print(f"KL divergence over {windows.size} tokens, and its ratio to Q8_0's:")
    for name, samples in means.items():
        ratio = sum(samples) / sum(means["llama.cpp, Q8_0"])
        print(f"  {name:24} {statistics.mean(samples):.5f} {ratio:5.2f}", flush=True)


def print_ratio(test: str, pairs: list[list[float]]) -> None:
    ours, theirs = np.transpose(pairs)
    ratios = np.percentile(ours / theirs, [50, 25, 75])
    speeds = f"{np.median(ours):.1f} against {np.median(theirs):.1f} tokens/s"
    print(f"{test}: {speeds};", "{:.3f} ({:.3f} to {:.3f})".format(*ratios), flush=True)


def print_speeds(libraries: list[Path], windows: Tokens, rounds: int) -> None:
    """Real text has outliers, which random weights do not give. The engines take turns by call."""
    contexts = [qfuse.Context(qfuse.Model(library, 1), WINDOW) for library in libraries]

    def measure(tokens: Tokens, first: int, turn: int) -> list[float]:
        rates = [0.0, 0.0]
        for engine in (turn % 2, 1 - turn % 2):
            contexts[engine].rewind(first)
            start = time.perf_counter()
            contexts[engine].eval(tokens)
            rates[engine] = len(tokens) / (time.perf_counter() - start)
        return rates

    measure(windows[0], 0, 0)  # The first use reads the weights.
    prefill, decoding = [], []
    for turn in range(rounds):
        tokens = windows[turn % len(windows)]
        prefill.append(measure(tokens, 0, turn))
        decoding += [measure(tokens[at : at + 1], at, at) for at in range(DECODED)]
    print_ratio("prefill on one thread", prefill)
    print_ratio("decoding on one thread", decoding)


def print_cache_speeds(libraries: list[Path], windows: Tokens, rounds: int) -> None:
    """Decoding at a depth where the cache is as large as the weights. They take turns by token."""
    tokens, rates = windows.ravel(), []
    contexts = [qfuse.Context(qfuse.Model(library), DEPTH + DECODED) for library in libraries]
    for context in contexts:
        context.eval(tokens[:DEPTH])
    for turn in range(rounds * DECODED):
        own = [0.0, 0.0]
        for engine in (turn % 2, 1 - turn % 2):
            contexts[engine].rewind(at := DEPTH + turn % DECODED)
            start = time.perf_counter()
            contexts[engine].eval(tokens[at : at + 1])
            own[engine] = 1 / (time.perf_counter() - start)
        rates.append(own)
    print_ratio(f"decoding at {DEPTH}, an int8 cache against f16", rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler")
    parser.add_argument("folder", type=Path, help="for 3 GB of weights")
    parser.add_argument("--bits", type=int, default=8, help="of qfuse's weights")
    parser.add_argument("--windows", type=int, default=16, help="0 measures no divergence")
    parser.add_argument("--against", metavar="COMPILER", help="also measure and time this one")
    parser.add_argument("--cache-speed", action="store_true", help="time the int8 cache")
    parser.add_argument("--rounds", type=int, default=10, help="of those timings")
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
    text = "".join(file.read_text() for file in TEXTS)
    tokens = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids
    windows = np.array(tokens[: len(tokens) // WINDOW * WINDOW], np.int32).reshape(-1, WINDOW)

    policy = folder / "policy.json"
    policy.write_text(json.dumps({"quantization": {"bits": options.bits, "group_size": 64}}))
    builds = {"qfuse": [options.compiler]}
    if options.windows:
        builds["qfuse, f32"] = [options.compiler, "--activations=f32"]
    builds["qfuse, int8 cache"] = [options.compiler, "--cache-type=int8"]
    builds |= {"the other": [options.against]} if options.against else {}
    libraries = {
        name: compile_model(compiler, source, folder / f"{index}.so", f"--config={policy}", *flags)
        for index, (name, (compiler, *flags)) in enumerate(builds.items())
    }
    if options.windows:
        engines = {name: open_qfuse(library) for name, library in libraries.items()}
        engines["llama.cpp, Q8_0"] = open_llama(write_gguf(source, folder / "Q8_0.gguf", "Q8_0"))
        reference = open_llama(write_gguf(source, folder / "F32.gguf", "F32"))
        print_divergences(reference, engines, windows[: options.windows])
    os.sync()
    if options.cache_speed:
        pair = [libraries["qfuse, int8 cache"], libraries["qfuse"]]
        print_cache_speeds(pair, windows, options.rounds)
    if options.against:
        print_speeds([libraries["qfuse"], libraries["the other"]], windows, options.rounds)


if __name__ == "__main__":
    main()
