"""The time and memory of `qfuse plan`, on a checkpoint and on one of ten times its tensors.

usage: plan_scaling.py QFUSE OUT_DIR
"""

import json
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

TENSORS, ROUNDS = (11_000, 110_000), 5
GPTQ = {"qweight": ("I32", [8, 32]), "qzeros": ("I32", [1, 4]), "scales": ("F16", [1, 32])}
MLX = {"weight": ("U32", [32, 8]), "scales": ("F16", [32, 1]), "biases": ("F16", [32, 1])}
USUAL = {"bits": 4, "group_size": 64}


def save(folder: Path, config: Any, names: list[str], parts: dict[str, Any]) -> None:
    header, end = {}, 0
    for name in names:
        for part, (dtype, shape) in parts.items():
            start, end = end, end + shape[0] * shape[1] * int(dtype[1:]) // 8
            header[f"{name}.{part}"] = {
                "dtype": dtype,
                "shape": shape,
                "data_offsets": [start, end],
            }
    text = json.dumps(header).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def save_experts(folder: Path, count: int) -> None:
    names = [f"model.layers.{i // 288}.moe.experts.{i % 288}.up_proj" for i in range(count)]
    rules = {f".*{name}.*": {"bits": 16} for name in ("attn", "router", "share_expert")}
    settings = USUAL | {"quant_method": "auto-round", "sym": True, "extra_config": rules}
    save(folder, {"quantization_config": settings}, names, GPTQ)


def save_named(folder: Path, count: int) -> None:
    names = [f"blocks.{i // 8}.proj{i % 8}" for i in range(count)]
    save(folder, {"quantization": USUAL | dict.fromkeys(names, USUAL)}, names, MLX)


CASES: dict[str, Callable[[Path, int], None]] = {
    "Experts, with patterns": save_experts,
    "Distinct layers, each with a rule": save_named,
}


def measure(qfuse: str, folder: Path) -> tuple[float, float]:
    # Through GNU time, since a process starts with the peak memory of its parent.
    start = time.perf_counter()
    command = ["time", "--format=%M", qfuse, "plan", str(folder), "-o", f"{folder}/plan.txt"]
    kilobytes = subprocess.run(command, check=True, capture_output=True).stderr.split()[-1]
    return time.perf_counter() - start, int(kilobytes) / 1000


def main(qfuse: str, out: Path) -> None:
    print("| Checkpoint | " + " | ".join(f"{n:,} tensors" for n in TENSORS) + " | Ratios |")
    for case, write in CASES.items():
        folders = [out / str(count) for count in TENSORS]
        for folder, count in zip(folders, TENSORS, strict=True):
            write(folder, count // 3)
        samples = [[measure(qfuse, folder) for folder in folders] for _ in range(ROUNDS)]
        (small, less), (large, more) = (
            map(statistics.median, zip(*own, strict=True)) for own in zip(*samples, strict=True)
        )
        print(
            f"| {case} | {small:.2f} s, {less:.0f} MB | {large:.2f} s, {more:.0f} MB "
            f"| {large / small:.1f}, {more / less:.1f} |"
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
