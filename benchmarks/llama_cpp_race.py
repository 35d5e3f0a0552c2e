"""Times a whole model beside llama.cpp, in one process and in turns.

Both run the same GGUF file, which they map, and keep an f16 cache. With no file given, it writes
one of a published model's shape, with random weights of one type. With --llama-bench, the rivals
are those programs instead, which take turns with qfuse test by test.
"""

import argparse
import importlib
import logging
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import gguf
import numpy as np
import qfuse
from harness import host
from harness.ggml_builds import load_backend, name_newer_feature
from harness.llama_bench import LlamaBench

HIDDEN, MLP, HEADS = 2048, 8192, 32
PROMPT, GENERATED = 512, 128
# Several sequences each start from a prompt of their own, and decode so many tokens.
OWN_PROMPT, OWN_GENERATED = 16, 16
ALONE = "qfuse, one sequence"
TOKENS = np.random.default_rng(0).integers(0, 32000, 1 << 17, np.int32)
# For each type: where a block has its f16 scale, and that scale's range.
TYPES = {"Q4_0": (slice(0, 2), 4e-3), "Q6_K": (slice(208, 210), 1.3e-5)}


class Shape(NamedTuple):
    vocabulary: int
    blocks: int
    key_heads: int


SHAPES = {"llama-3.2-1b": Shape(128256, 16, 8), "smollm2-1.7b": Shape(49152, 24, 32)}


def write_gguf(path: Path, shape: Shape, type_name: str) -> None:
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(len(TOKENS))
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(MLP)
    writer.add_block_count(shape.blocks)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(5e5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")

    def add(name: str, n: int, k: int) -> None:
        kind, (place, limit) = gguf.GGMLQuantizationType[type_name], TYPES[type_name]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (n, k // weights, size), np.uint8)
        scales = random.uniform(-limit, limit, (n, k // weights, 1)).astype(np.float16)
        blocks[..., place] = scales.view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(n, -1), raw_dtype=kind)

    add("token_embd", shape.vocabulary, HIDDEN)
    writer.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    keys = HIDDEN // HEADS * shape.key_heads
    for block in range(shape.blocks):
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


def compile_model(compiler: str, file: Path, library: Path, isa: str, flags: list[str]) -> None:
    start, target = time.perf_counter(), f"--target={host.qfuse_target(isa)}"
    subprocess.check_call([compiler, "compile", file, target, *flags, "-o", library])
    print(f"compiled in {time.perf_counter() - start:.1f} s")


# Rewinds each sequence to its first argument, and appends so many tokens to each.
Engine = Callable[[int, int], None]


def open_qfuse(model: qfuse.Model, size: int, sequences: int) -> Engine:
    cache = qfuse.Cache(model, sequences * (size + 63))
    contexts = [qfuse.Context(model, size, cache=cache) for _ in range(sequences)]

    def run(first: int, count: int) -> None:
        for context in contexts:
            context.rewind(first)
        inputs = [(own, TOKENS[first + index :][:count]) for index, own in enumerate(contexts)]
        if not np.isfinite(qfuse.eval_many(inputs)[-1].logits[0, :64]).all():
            sys.exit("qfuse's logits are not finite")

    return run


def open_llama(
    ll: ModuleType, model: object, threads: int, size: int, sequences: int, flash: bool
) -> Engine:
    options = ll.llama_context_default_params()
    options.n_ctx = options.n_batch = size * sequences
    options.n_seq_max = sequences
    options.n_threads = options.n_threads_batch = threads
    options.flash_attn_type = int(flash)
    context = ll.llama_init_from_model(model, options)
    batch = ll.llama_batch_init(size * sequences, 0, 1)

    def run(first: int, count: int) -> None:
        batch.n_tokens = sequences * count
        for index in range(sequences):
            ll.llama_memory_seq_rm(ll.llama_get_memory(context), index, first, -1)
            for row, slot in enumerate(range(first, first + count), index * count):
                batch.token[row], batch.pos[row] = TOKENS[slot + index], slot
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, index
                batch.logits[row] = slot + 1 == first + count
        status = ll.llama_decode(context, batch)
        if status or not np.isfinite(ll.llama_get_logits_ith(context, -1)[:64]).all():
            sys.exit("llama.cpp failed, or its logits are not finite")

    return run


def open_engines(
    ll: ModuleType, ours: qfuse.Model, theirs: object, threads: int, size: int, sequences: int
) -> dict[str, Engine]:
    return {
        "qfuse": open_qfuse(ours, size, sequences),
        "llama.cpp": open_llama(ll, theirs, threads, size, sequences, flash=False),
        "with flash attention": open_llama(ll, theirs, threads, size, sequences, flash=True),
    }


def race(
    engines: dict[str, Engine], depth: int, count: int, step: int, rounds: int, sequences: int = 1
) -> str:
    """Decoding changes engines every few tokens, since a shared machine's bandwidth drifts."""
    rates: dict[str, list[float]] = {name: [] for name in engines}
    burst = max(step, 16 if sequences == 1 else 4)
    for _ in range(rounds):
        seconds = dict.fromkeys(engines, 0.0)
        for begin in range(depth, depth + count, burst):
            for name, engine in engines.items():
                start = time.perf_counter()
                for first in range(begin, begin + burst, step):
                    engine(first, step)
                seconds[name] += time.perf_counter() - start
        for name in engines:
            rates[name].append((1 if name == ALONE else sequences) * count / seconds[name])
    return summarize(rates)


def summarize(rates: dict[str, list[float]]) -> str:
    means = {name: statistics.mean(samples) for name, samples in rates.items()}
    cells = [f"{name} {means[name]:.1f} +- {statistics.stdev(rates[name]):.1f}" for name in rates]
    ours, alone = means.pop("qfuse"), means.pop(ALONE, None)
    gain = f", and {ours / alone:.2f}x one sequence" if alone else ""
    return f"{', '.join(cells)}: {ours / max(means.values()):.2f}x{gain}"


def race_programs(options: argparse.Namespace, library: Path, file: Path, threads: int) -> None:
    """Not every llama-bench can time a prompt at a depth, so the prompt is the depth itself."""
    ours = open_qfuse(qfuse.Model(library, threads), max(options.depths, default=0) + PROMPT, 1)
    ours(0, 16)
    for depth in options.depths:
        for start, prompt, generated in ((0, depth or PROMPT, 0), (depth, 0, GENERATED)):
            rates: dict[str, list[float]] = defaultdict(list)
            for _ in range(options.rounds):
                begin = time.perf_counter()
                for first in range(start, start + (generated or 1)):
                    ours(first, prompt or 1)
                rates["qfuse"].append((prompt + generated) / (time.perf_counter() - begin))
                for rival in options.llama_bench:
                    seconds = rival.time(file, threads, start, prompt, generated)
                    rates[rival.name].append((prompt + generated) / seconds)
            test = f"pp{prompt}" if prompt else f"tg{generated}"
            print(f"{threads} threads, {test} at {start}: {summarize(rates)}", flush=True)


def import_llama(isa: str) -> ModuleType:
    """llama.cpp takes the CPU backend that is already loaded, so that must come first."""
    print(load_backend(isa)[1])
    ll = importlib.import_module("llama_cpp")
    logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
    if (newer := name_newer_feature(isa)) and newer.encode() in ll.llama_print_system_info():
        sys.exit(f"error: llama.cpp did not take the backend for {isa}")
    return ll


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("compiler")
    parser.add_argument("folder", type=Path, help="for up to 2 GB of weights")
    parser.add_argument("file", type=Path, nargs="?", metavar="FILE.gguf")
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.2-1b", help="with no file")
    parser.add_argument("--type", choices=TYPES, default="Q4_0", help="with no file")
    parser.add_argument(
        "--isa", choices=["host", *host.ISAS], default="host", help="of both engines"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--depths", type=int, nargs="*", default=[0, 4096])
    parser.add_argument("--sequences", type=int, nargs="*", default=[16], help="decoding at once")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--flags", type=shlex.split, default=[], help="for `qfuse compile`, as --flags='...'"
    )
    parser.add_argument(
        "--llama-bench",
        type=LlamaBench,
        action="append",
        metavar="'PATH [FLAGS]'",
        help="a rival in the place of llama.cpp, built for --isa; may be repeated",
    )
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("a deviation takes two --rounds")
    options.folder.mkdir(parents=True, exist_ok=True)
    library, file = options.folder / "model.so", options.file or options.folder / "model.gguf"
    if not options.file:
        write_gguf(file, SHAPES[options.shape], options.type)
    compile_model(options.compiler, file, library, options.isa, options.flags)
    os.sync()
    if options.llama_bench:
        for threads in options.threads:
            race_programs(options, library, file, threads)
        return
    ll = import_llama(options.isa)
    ll.llama_backend_init()
    model = ll.llama_model_load_from_file(os.fsencode(file), ll.llama_model_default_params())

    for threads in options.threads:
        start = time.perf_counter()
        ours = qfuse.Model(library, threads)
        print(f"opened in {1e3 * (time.perf_counter() - start):.1f} ms")
        for sequences in options.sequences:
            size = OWN_PROMPT + OWN_GENERATED
            engines = open_engines(ll, ours, model, threads, size, sequences)
            engines[ALONE] = open_qfuse(ours, size, 1)
            for engine in engines.values():
                engine(0, OWN_PROMPT)
            result = race(engines, OWN_PROMPT, OWN_GENERATED, 1, options.rounds, sequences)
            print(f"{threads} threads, {sequences} sequences: {result}", flush=True)

        size, filled = max(options.depths, default=0) + PROMPT, 0
        engines = open_engines(ll, ours, model, threads, size, 1)
        for depth in sorted(options.depths):
            for engine in engines.values():
                engine(filled, max(depth - filled, 16))  # It also warms up.
            filled = depth
            for test, count, step in (("pp", PROMPT, PROMPT), ("tg", GENERATED, 1)):
                result = race(engines, depth, count, step, options.rounds)
                print(f"{threads} threads, {test}{count} at {depth}: {result}", flush=True)


if __name__ == "__main__":
    main()
