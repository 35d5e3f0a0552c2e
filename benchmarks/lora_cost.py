"""Times a real model at 4 bits with no adapter, and with ever more of them, in turns."""

import argparse
import json
import statistics
import struct
import time
from pathlib import Path

import numpy as np
import qfuse
from harness.host import describe_cpu

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
POLICY = {"quantization": {"bits": 4, "group_size": 64}}
RANK, COUNTS, PROMPT, GENERATED = 16, (1, 4), 256, 32


def write_adapter(folder: Path, layers: dict[str, qfuse.Layer]) -> None:
    """Random, in f16 and as PEFT names it, for each layer of each decoder block."""
    header, data, random = {}, bytearray(), np.random.default_rng(0)
    for name, layer in layers.items():
        for part, shape in ("A", (RANK, layer.k)), ("B", (layer.n, RANK)):
            if ".layers." in name:
                start = len(data)
                data += random.normal(0, 0.01, shape).astype(np.float16).tobytes()
                entry = {"dtype": "F16", "shape": shape, "data_offsets": (start, len(data))}
                header[f"base_model.model.{name}.lora_{part}.weight"] = entry
    folder.mkdir(exist_ok=True)
    text = json.dumps(header).encode()
    (folder / "adapter_model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "adapter_config.json").write_text(json.dumps({"r": RANK, "lora_alpha": RANK}))


def measure(model: qfuse.Model) -> tuple[float, float]:
    """Tokens per second, of the prompt and after it."""
    context, start = qfuse.Context(model, PROMPT + GENERATED), time.perf_counter()
    context.eval(np.arange(PROMPT))
    middle = time.perf_counter()
    for token in range(GENERATED):
        context.eval([token])
    return PROMPT / (middle - start), GENERATED / (time.perf_counter() - middle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    (policy := args.out / "policy.json").write_text(json.dumps(POLICY))
    flags: qfuse.Options = {"config": policy, "rounding": "nearest"}
    models = {0: qfuse.load(MODEL, threads=args.threads, **flags)}
    write_adapter(adapter := args.out / "adapter", models[0].layers)
    for count in COUNTS:
        flags["lora"] = {str(number): adapter for number in range(count)}
        models[count] = qfuse.load(MODEL, threads=args.threads, **flags)

    rounds = [{key: measure(own) for key, own in models.items()} for _ in range(args.rounds + 1)]
    print(describe_cpu(), f"{args.threads} threads", sep=", ")
    print(f"| Adapters | pp{PROMPT} | Ratio | tg{GENERATED} | Ratio |")
    for count in models:
        cells = [str(count)]
        for part in 0, 1:
            rate = statistics.median(own[count][part] for own in rounds[1:])
            ratio = statistics.median(own[count][part] / own[0][part] for own in rounds[1:])
            cells += [f"{rate:.0f}", f"{ratio:.2f}"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
