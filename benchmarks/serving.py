"""Times `qfuse serve` under guidellm beside llama-server, and with one client beside `generate`.

Both servers have the same file and threads, and take turns. The load generator shares their cores.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness.ggml_builds import find_programs
from harness.host import describe_cpu
from harness.servers import ask, serving

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# The model goes on counting, so no answer ends early.
COUNTING, LONE_TOKENS = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,", 64


def run(*command: object) -> str:
    """Returns what it printed on stderr."""
    environment = os.environ | {"GUIDELLM__MAX_WORKER_PROCESSES": "1"}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stderr


def make_file(tools: Path | None, folder: Path) -> Path:
    if not (file := folder / "Q4_K_M.gguf").exists():
        from harness.logits import write_gguf
        from huggingface_hub import snapshot_download

        source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))
        floats = write_gguf(source, folder / "F32.gguf", "F32")
        run(
            (tools or find_programs()) / "llama-quantize",
            floats,
            partial := folder / "partial.gguf",
            "Q4_K_M",
        )
        partial.rename(file)
        floats.unlink()
    return file


def warm_up(port: int) -> None:
    with ask(port, "/v1/completions", {"prompt": "A " * 16, "max_tokens": 2}) as response:
        response.read()


def load(options: argparse.Namespace, port: int, seed: int) -> tuple[float, float]:
    """The tokens of answers each second, and the mean seconds to a first token."""
    report, count = options.folder / "report.json", options.clients * options.requests
    flags = {
        "backend": f"openai_http,target=http://127.0.0.1:{port},request_format=/v1/completions",
        "profile": f"concurrent,streams={options.clients}",
        "constraint": f"max_requests,count={count}",
        "data": f"synthetic_text,prompt_tokens={options.prompt},output_tokens={options.answer}",
        "tokenizer": f"hf_auto,model={MODEL}",
        "seed": f"static,value={seed}",
        "output": f"json,path={report}",
    }
    run(options.guidellm, "run", *(f"--{name}=kind={own}" for name, own in flags.items()))
    [metrics] = (own["metrics"] for own in json.loads(report.read_bytes())["benchmarks"])
    names = ("output_token_count", "output_tokens_per_second", "time_to_first_token_ms")
    tokens, speed, wait = (metrics[name]["successful"]["mean"] for name in names)
    if (metrics["request_totals"]["successful"], tokens) != (count, options.answer):
        sys.exit(f"error: not every answer was whole; see {report}")
    return speed, wait / 1e3


def race(options: argparse.Namespace, ours: int) -> None:
    size = options.clients * (options.prompt + options.answer + 64)
    flags = ["-m", options.file, "-t", options.threads, "-np", options.clients, "-c", size]
    rival = [(options.tools or find_programs()) / "llama-server", *flags, *options.llama_flags]
    with serving(options.folder / "llama-server.log", *rival) as theirs:
        warm_up(theirs)
        for seed in range(options.seed, options.seed + options.rounds):
            (speed, wait), (their_speed, their_wait) = (
                load(options, p, seed) for p in (ours, theirs)
            )
            print(
                f"{options.clients} clients: {speed:.1f} tokens/s against {their_speed:.1f}, "
                f"{speed / their_speed:.2f}x; first token in {wait:.2f} s against "
                f"{their_wait:.2f}, {wait / their_wait:.2f}x",
                flush=True,
            )


def compare_alone(options: argparse.Namespace, port: int, generate: list[object]) -> None:
    """Each is timed from its first token to its last."""
    body = {"prompt": COUNTING, "max_tokens": LONE_TOKENS, "stream": True}
    served, generated = [], []
    for _ in range(options.turns):
        with ask(port, "/v1/completions", body) as response:
            times = [time.perf_counter() for line in response if line.startswith(b"data: {")]
        served.append((len(times) - 1) / (times[-1] - times[0]))
        printed = run(*generate, "--prompt", COUNTING, "--max-tokens", LONE_TOKENS)
        [speed] = re.findall(rf"generation: {len(times) - 1} tokens, ([\d.]+)/s", printed)
        generated.append(float(speed))
    cells = [
        f"{statistics.mean(own):.1f} +- {statistics.pstdev(own):.1f}" for own in (served, generated)
    ]
    print(
        f"one client: {cells[0]} tokens/s against {cells[1]}, {sum(served) / sum(generated):.3f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("python", help="with the server's packages")
    add("guidellm")
    add("folder", type=Path, help="for up to 8 GB of weights")
    add("--file", type=Path, help=f"a GGUF file with the tokenizer of {MODEL}; default: its Q4_K_M")
    add("--tools", type=Path, help="a folder of llama.cpp's programs; default: build them")
    add("--threads", type=int, default=2)
    add("--clients", type=int, default=16)
    add("--requests", type=int, default=1, help="of each client")
    add("--prompt", type=int, default=48, help="in tokens")
    add("--answer", type=int, default=48, help="in tokens")
    add("--rounds", type=int, default=2, help="of the race")
    add("--seed", type=int, default=1, help="of the first round's prompts")
    add("--turns", type=int, default=8, help="of the one client")
    add("--llama-flags", type=shlex.split, default=[], help="as --llama-flags='...'")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    options.file = options.file or make_file(options.tools, options.folder)
    print(describe_cpu())
    serve, generate = (
        [options.python, "-m", "qfuse", command, options.file, "--threads", options.threads]
        for command in ("serve", "generate")
    )
    with serving(options.folder / "qfuse.log", *serve) as port:
        warm_up(port)
        if options.turns:
            compare_alone(options, port, generate)
        if options.rounds:
            race(options, port)


if __name__ == "__main__":
    main()
