"""Measures what rounding costs a real model: its KL divergence from float, beside llama.cpp's.

Float is llama.cpp on F32 weights. qfuse's weights have 8 bits in groups of 64 with a scale and a
bias, which is the size of Q8_0. All engines read the same windows of text, and keep an f16 cache
unless their name says otherwise.
"""

import argparse
import ctypes
import json
import logging
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import gguf
import llama_cpp as ll
import numpy as np
import qfuse
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# From Debian's base-files.
TEXTS = [Path("/usr/share/common-licenses", name) for name in ("GPL-3", "Apache-2.0")]
WINDOW, DECODED, DEPTH = 512, 64, 4096

Tokens = NDArray[np.int32]
Floats = NDArray[np.float32]
# From a window of tokens to the logits of each.
Engine = Callable[[Tokens], Floats]


def read_bf16_tensors(path: Path) -> dict[str, Floats]:
    stored = np.memmap(path, np.uint8, "r")
    start = 8 + int(stored[:8].view(np.uint64)[0])
    tensors = {}
    for name, entry in json.loads(stored[8:start].tobytes()).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", name
            halves = stored[start:][slice(*entry["data_offsets"])].view(np.uint16)
            tensors[name] = (np.uint32(halves) << 16).view(np.float32).reshape(entry["shape"])
    return tensors


def write_gguf(source: Path, path: Path, kind: gguf.GGMLQuantizationType) -> None:
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, values in read_bf16_tensors(source / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, and not halves.
            halves = values.reshape(-1, 2, half, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        own = kind if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        stored = gguf.quantize(values, own)
        writer.add_tensor(names.get_name(name, [".weight"]), stored, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def open_llama(source: Path, folder: Path, kind: str) -> Engine:
    path = folder / f"{kind}.gguf"
    write_gguf(source, path, gguf.GGMLQuantizationType[kind])
    model = ll.llama_model_load_from_file(os.fsencode(path), ll.llama_model_default_params())
    options = ll.llama_context_default_params()
    options.n_ctx = options.n_batch = WINDOW
    options.n_threads_batch = os.cpu_count()
    options.flash_attn_type = 0  # It would add up in f16.
    context, batch = ll.llama_init_from_model(model, options), ll.llama_batch_init(WINDOW, 0, 1)
    shape = WINDOW, ll.llama_vocab_n_tokens(ll.llama_model_get_vocab(model))

    def run(tokens: Tokens) -> Floats:
        ll.llama_memory_clear(ll.llama_get_memory(context), True)
        batch.n_tokens = WINDOW
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index], batch.logits[index] = token, index, True
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
        assert ll.llama_decode(context, batch) == 0
        logits = ctypes.cast(ll.llama_get_logits(context), ctypes.POINTER(ctypes.c_float))
        return np.ctypeslib.as_array(logits, shape).copy()

    return run


def compile_model(compiler: str, source: Path, library: Path, *flags: str) -> Path:
    subprocess.run([compiler, "compile", source, *flags, "-o", library], check=True)
    return library


def open_qfuse(library: Path) -> Engine:
    model = qfuse.Model(library)
    return lambda tokens: qfuse.Context(model, WINDOW).eval(tokens, all_logits=True).logits


def to_log_probabilities(logits: Floats) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    result: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def print_divergences(reference: Engine, engines: dict[str, Engine], windows: Tokens) -> None:
    means: dict[str, list[float]] = {name: [] for name in engines}
    for tokens in windows:
        expected = to_log_probabilities(reference(tokens))
        for name, engine in engines.items():
            terms = np.exp(expected) * (expected - to_log_probabilities(engine(tokens)))
            means[name].append(terms.sum(axis=1).mean())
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
        logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
        ll.llama_backend_init()
        engines = {name: open_qfuse(library) for name, library in libraries.items()}
        engines["llama.cpp, Q8_0"] = open_llama(source, folder, "Q8_0")
        print_divergences(open_llama(source, folder, "F32"), engines, windows[: options.windows])
    os.sync()
    if options.cache_speed:
        pair = [libraries["qfuse, int8 cache"], libraries["qfuse"]]
        print_cache_speeds(pair, windows, options.rounds)
    if options.against:
        print_speeds([libraries["qfuse"], libraries["the other"]], windows, options.rounds)


if __name__ == "__main__":
    main()
