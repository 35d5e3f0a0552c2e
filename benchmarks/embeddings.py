"""Times all-MiniLM-L6-v2 and its reranker at 8 bits, in turns with ONNX Runtime's int8.

Both engines get token ids. ONNX Runtime gets them sorted by length and padded already, in whichever
size of batch suits it best, and pools nothing. It runs the published int8 file, and the float file
as its own tools fuse and quantize it. The reranker has the same shapes, so those graphs stand in
for it, with no head.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import qfuse
from harness.host import describe_cpu
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from tokenizers import Tokenizer

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
POLICY = Path(__file__).parents[1] / "examples" / "8bit.json"
TEXT = Path("/usr/share/common-licenses/GPL-3")  # From Debian's base-files.
QUERY, BATCHES = "May I charge money for copies of the program?", (1, 8, 32)


def open_rivals(out: Path, threads: int) -> dict[str, Any]:
    download = partial(hf_hub_download, "Xenova/all-MiniLM-L6-v2")
    if not (fused := out / "fused-int8.onnx").exists():
        out.mkdir(parents=True, exist_ok=True)
        floats = optimize_model(
            download("onnx/model.onnx"), num_heads=12, hidden_size=384, opt_level=0
        )
        floats.save_model_to_file(str(out / "fused.onnx"))
        quantize_dynamic(
            out / "fused.onnx", fused, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
        )
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    files = {"published": download("onnx/model_quantized.onnx"), "fused": fused}
    return {name: ort.InferenceSession(file, options) for name, file in files.items()}


def pad(tokens: list[list[int]], size: int) -> list[dict[str, Any]]:
    ordered, batches = sorted(tokens, key=len), []
    for first in range(0, len(ordered), size):
        some = ordered[first : first + size]
        ids = np.array([own + [0] * (len(some[-1]) - len(own)) for own in some], np.int64)
        batches.append(
            {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
        )
    return batches


def run_all(session: Any, batches: list[dict[str, Any]]) -> None:
    for batch in batches:
        session.run(None, batch)


def measure(run: Callable[[], object]) -> float:
    time.sleep(0.1)  # The last engine's threads may still be spinning.
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--config", type=Path, default=POLICY)
    args = parser.parse_args()

    rivals = open_rivals(args.out, args.threads)
    embedder, reranker = (
        qfuse.load(name, config=args.config, threads=args.threads) for name in (EMBEDDER, RERANKER)
    )
    tokenizer = Tokenizer.from_file(hf_hub_download(RERANKER, "tokenizer.json"))
    paragraphs = [" ".join(own.split()) for own in TEXT.read_text().split("\n\n") if len(own) > 300]
    sentences = re.split(r"(?<=[.;]) ", " ".join(paragraphs))
    short = [tokenizer.encode(own).ids for own in sentences[:96]]
    long = [tokenizer.encode(own).ids[:256] for own in paragraphs[:32]]
    pairs = [tokenizer.encode(QUERY, own).ids for own in paragraphs[:32]]
    queries = [tokenizer.encode(" ".join(own.split()[:8])).ids for own in sentences[:96]]
    tasks: dict[str, tuple[list[list[int]], Callable[[], object], tuple[int, ...]]] = {
        "Sentences": (short, partial(embedder.embed, short), BATCHES),
        "Paragraphs": (long, partial(embedder.embed, long), BATCHES),
        "Queries, one by one": (queries, lambda: [embedder.embed([own]) for own in queries], (1,)),
        "Reranking": (pairs, partial(reranker.rerank, None, pairs), BATCHES),
    }

    print(describe_cpu(), embedder.variant, f"{args.threads} threads", ort.__version__, sep=", ")
    print("| Task | Tokens each | Tokens per second | Ratio to published | Ratio to fused |")
    for task, (tokens, own, sizes) in tasks.items():
        runs: dict[tuple[str, int], Callable[[], object]] = {("qfuse", 0): own}
        for name, session in rivals.items():
            runs |= {(name, size): partial(run_all, session, pad(tokens, size)) for size in sizes}
        rounds = [{key: measure(run) for key, run in runs.items()} for _ in range(args.rounds + 1)]
        seconds = {key: statistics.median(each[key] for each in rounds[1:]) for key in runs}
        count, ours = sum(map(len, tokens)), seconds["qfuse", 0]
        ratios = [f"{min(seconds[name, size] for size in sizes) / ours:.2f}" for name in rivals]
        print(
            f"| {task} | {count / len(tokens):.0f} | {count / ours:,.0f} | {' | '.join(ratios)} |"
        )


if __name__ == "__main__":
    main()
