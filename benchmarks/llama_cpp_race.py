"""Times a whole model beside llama.cpp, in one process and in turns.

Both have Llama-3.2-1B's shape, and random weights of one width in every layer and in the tied
embedding. qfuse's are in symmetric groups of 32 with f16 scales. At 4 bits that is llama.cpp's
Q4_0, and at 6 it takes 6.5 bits per weight to Q6_K's 6.56.
Both map their files and keep an f16 cache.
"""

import argparse
import ctypes
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import gguf
import numpy as np
import qfuse
from harness import host
from harness.ggml_builds import load_backend

VOCABULARY, HIDDEN, MLP, BLOCKS, HEADS, KV_HEADS = 128256, 2048, 8192, 16, 32, 8
PROMPT, GENERATED = 512, 128
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 1 << 17, np.int32)
# For each width: the type, where a block has its f16 scale, and that scale's range.
TYPES = {
    4: (gguf.GGMLQuantizationType.Q4_0, slice(0, 2), 4e-3),
    6: (gguf.GGMLQuantizationType.Q6_K, slice(208, 210), 1.3e-5),
}


def write_gguf(path: Path, bits: int) -> None:
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(len(TOKENS))
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(MLP)
    writer.add_block_count(BLOCKS)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(5e5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")

    def add(name: str, n: int, k: int) -> None:
        kind, place, limit = TYPES[bits]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (n, k // weights, size), np.uint8)
        scales = random.uniform(-limit, limit, (n, k // weights, 1)).astype(np.float16)
        blocks[..., place] = scales.view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(n, -1), raw_dtype=kind)

    add("token_embd", VOCABULARY, HIDDEN)
    writer.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    keys = HIDDEN // HEADS * KV_HEADS
    for block in range(BLOCKS):
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{block}.{name}.weight", np.ones(HIDDEN, np.float32))
        for name, n in (("q", HIDDEN), ("k", keys), ("v", keys), ("output", HIDDEN)):
            add(f"blk.{block}.attn_{name}", n, HIDDEN)
        for name, n, k in (("gate", MLP, HIDDEN), ("up", MLP, HIDDEN), ("down", HIDDEN, MLP)):
            add(f"blk.{block}.ffn_{name}", n, k)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def compile_model(compiler: str, library: Path, bits: int, isa: str) -> None:
    config = library.with_name("config.json")
    config.write_text(json.dumps({"quantization": {"bits": bits, "group_size": 32}}))
    flags = [
        "--model=llama-3.2-1b",
        "--set=.=offset:none",
        "--scale-type=f16",
        "--random-weights=0",
        f"--target={host.qfuse_target(isa)}",
    ]
    start = time.perf_counter()
    subprocess.check_call([compiler, "compile", config, *flags, "-o", library])
    print(f"compiled in {time.perf_counter() - start:.1f} s")


# Rewinds to its first argument, and appends so many tokens.
Engine = Callable[[int, int], None]


def open_qfuse(library: Path, threads: int, size: int) -> Engine:
    start = time.perf_counter()
    context = qfuse.Context(qfuse.Model(library, threads), size)
    print(f"opened in {1e3 * (time.perf_counter() - start):.1f} ms")

    def run(first: int, count: int) -> None:
        context.rewind(first)
        if not np.isfinite(context.eval(TOKENS[first : first + count]).logits[0, :64]).all():
            sys.exit("qfuse's logits are not finite")

    return run


def open_llama(ll: ModuleType, model: object, threads: int, size: int, flash: bool) -> Engine:
    options = ll.llama_context_default_params()
    options.n_ctx = options.n_batch = size
    options.n_threads = options.n_threads_batch = threads
    options.flash_attn_type = int(flash)
    context = ll.llama_init_from_model(model, options)

    def run(first: int, count: int) -> None:
        ll.llama_memory_seq_rm(ll.llama_get_memory(context), 0, first, -1)
        tokens = TOKENS[first:].ctypes.data_as(ctypes.POINTER(ll.llama_token))
        status = ll.llama_decode(context, ll.llama_batch_get_one(tokens, count))
        if status or not np.isfinite(ll.llama_get_logits_ith(context, -1)[:64]).all():
            sys.exit("llama.cpp failed, or its logits are not finite")

    return run


def race(engines: dict[str, Engine], depth: int, count: int, step: int, rounds: int) -> str:
    """Decoding changes engines every few tokens, since a shared machine's bandwidth drifts."""
    rates: dict[str, list[float]] = {name: [] for name in engines}
    burst = max(step, 16)
    for _ in range(rounds):
        seconds = dict.fromkeys(engines, 0.0)
        for begin in range(depth, depth + count, burst):
            for name, engine in engines.items():
                start = time.perf_counter()
                for first in range(begin, begin + burst, step):
                    engine(first, step)
                seconds[name] += time.perf_counter() - start
        for name in engines:
            rates[name].append(count / seconds[name])
    means = {name: statistics.mean(samples) for name, samples in rates.items()}
    cells = [f"{name} {means[name]:.1f} +- {statistics.stdev(rates[name]):.1f}" for name in engines]
    ours = means.pop("qfuse")
    return f"{', '.join(cells)}: {ours / max(means.values()):.2f}x"


def import_llama(isa: str) -> ModuleType:
    """llama.cpp takes the CPU backend that is already loaded, so that must come first."""
    print(load_backend(isa)[1])
    ll = importlib.import_module("llama_cpp")
    if not host.is_native(isa) and b"AVX512" in ll.llama_print_system_info():
        sys.exit(f"error: llama.cpp did not take the backend for {isa}")
    return ll


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler")
    parser.add_argument("folder", type=Path, help="for up to 2 GB of weights")
    parser.add_argument("--bits", type=int, choices=TYPES, default=4)
    parser.add_argument(
        "--isa", choices=["host", *host.ISAS], default="host", help="of both engines"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--depths", type=int, nargs="+", default=[0, 4096])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    library, rival = options.folder / "model.so", options.folder / "model.gguf"
    ll = import_llama(options.isa)
    compile_model(options.compiler, library, options.bits, options.isa)
    write_gguf(rival, options.bits)
    os.sync()
    ll.llama_backend_init()
    model = ll.llama_model_load_from_file(os.fsencode(rival), ll.llama_model_default_params())

    for threads in options.threads:
        size, filled = max(options.depths) + PROMPT, 0
        engines = {"qfuse": open_qfuse(library, threads, size)}
        engines["llama.cpp"] = open_llama(ll, model, threads, size, flash=False)
        engines["with flash attention"] = open_llama(ll, model, threads, size, flash=True)
        for depth in sorted(options.depths):
            for engine in engines.values():
                engine(filled, max(depth - filled, 16))  # It also warms up.
            filled = depth
            for test, count, step in (("pp", PROMPT, PROMPT), ("tg", GENERATED, 1)):
                result = race(engines, depth, count, step, options.rounds)
                print(f"{threads} threads, {test}{count} at {depth}: {result}", flush=True)


if __name__ == "__main__":
    main()
