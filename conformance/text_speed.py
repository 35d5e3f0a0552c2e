"""Times the object's tokenizer against `tokenizers`, and WebAssembly against native AVX2.

usage: PYTHONPATH=python:test/Support text_speed.py OUT_DIR [tokenizers] [browser]

All is on one thread, unless a line says otherwise. The sides take turns, and each has its best.
"""

import argparse
import inspect
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

from browsing import open_page
from harness import qfuse, scratch  # type: ignore[attr-defined]  # It is the tests' own.
from huggingface_hub import hf_hub_download, snapshot_download
from qfuse import Model
from texts import open_text
from tokenizers import Tokenizer

SMOL = "HuggingFaceTB/SmolLM2-{}-Instruct"
TOKENIZERS = [
    SMOL.format("135M"),
    "openai-community/gpt2",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-uncased",
]
TEXT = "".join(topics.values()) + inspect.getsource(argparse)
ROUNDS, ANSWER = 5, 64
QUESTION = [{"role": "user", "content": "Write a long story about a river. " * 12}]
# Both give the seconds up to the first token, and from there to the last.
IN_PAGE = """async ([key, messages, maxTokens]) => {
  await Array.fromAsync(models[key].chat([{ role: "system", content: "" }], { maxTokens: 1 }));
  const times = [performance.now()];
  for await (const _ of models[key].chat(messages, { maxTokens })) times.push(performance.now());
  if (times.length !== maxTokens + 1) throw new Error("the answer was short");
  return [(times[1] - times[0]) / 1000, (times.at(-1) - times[1]) / 1000];
}"""


def time_natively(model: Model) -> list[float]:
    list(model.chat([{"role": "system", "content": ""}], max_tokens=1))
    start = time.perf_counter()
    next(answer := model.chat(QUESTION, max_tokens=ANSWER))
    first = time.perf_counter()
    list(answer)
    assert answer.answer_tokens == ANSWER
    return [first - start, time.perf_counter() - first]


def race(*sides: Callable[[], object]) -> list[float]:
    def measure(side: Callable[[], object]) -> float:
        start = time.perf_counter()
        side()
        return time.perf_counter() - start

    rounds = [list(map(measure, sides)) for _ in range(ROUNDS)]
    return list(map(min, zip(*rounds, strict=True)))


def time_tokenizers() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    for name in TOKENIZERS:
        saved = Path(hf_hub_download(name, "tokenizer.json")).read_text()
        theirs, ours = Tokenizer.from_str(saved), open_text({"tokenizer.json": saved})
        # Its fastest call, which keeps no offsets.
        encode = partial(theirs.encode_batch_fast, [TEXT], add_special_tokens=False)
        own, rival = race(partial(ours.tokenize, TEXT), encode)
        short, long = race(*(partial(ours.tokenize, "a" * size) for size in (10**6, 10**7)))
        print(
            f"{name:40} {len(TEXT) / own / 1e6:5.1f} MB/s, {rival / own:4.1f} times tokenizers; "
            f"one letter: 1 MB in {short:.3f} s, 10 MB in {long:.3f} s",
            flush=True,
        )


def time_browser() -> None:
    policy = scratch / "policy.json"
    policy.write_text(json.dumps({"quantization": {"bits": 4, "group_size": 64}}))
    for size in ("135M", "360M"):
        source = snapshot_download(
            SMOL.format(size), allow_patterns=["*.json", "model.safetensors"]
        )
        for target, name in (("wasm32", "model.wasm"), ("x86-64-avx2", "native.so")):
            qfuse("compile", source, "--config", policy, "--target", target, "-o", scratch / name)
        native = Model(scratch / "native.so", threads=1)
        sides: dict[str, Callable[[], list[float]]] = {"AVX2": partial(time_natively, native)}
        with open_page(scratch) as page:
            for variant, threads in (
                ("wasm32-relaxed", 1),
                ("wasm32-simd", 1),
                ("wasm32-relaxed", 2),
            ):
                key = f"{variant}, threads: {threads}"
                page.evaluate(
                    """async ([key, options]) => {
                      const { load } = await import("./model.js");
                      (window.models ??= {})[key] = await load(options);
                    }""",
                    [key, {"variant": variant, "threads": threads}],
                )
                sides[key] = partial(page.evaluate, IN_PAGE, [key, QUESTION, ANSWER])
            rounds = [{key: side() for key, side in sides.items()} for _ in range(ROUNDS)]
        prompt = len(native.render_tokens(QUESTION))
        for key in sides:
            prefill, decode = map(min, zip(*(own[key] for own in rounds), strict=True))
            share = min(own["AVX2"][1] for own in rounds) / decode
            print(
                f"{size} {key:28} prefill {prompt / prefill:6.0f}/s, "
                f"decoding {(ANSWER - 1) / decode:5.0f}/s, {share:.2f} of AVX2",
                flush=True,
            )


if __name__ == "__main__":
    parts = {"tokenizers": time_tokenizers, "browser": time_browser}
    for part in sys.argv[2:] or parts:
        parts[part]()
    shutil.rmtree(scratch)
