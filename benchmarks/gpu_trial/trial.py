"""Checks each kind of kernel and some tiny models on this machine's GPU, and then times it.

Each step is a process of its own, so the others go on if it crashes or hangs. Checks run side by
side, and timings alone, the most important first. The report is written again after each step.
"""

import argparse
import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
VULKAN_VARIANTS = ["vulkan-matrix16", "vulkan-dot", "vulkan-baseline"]
CUDA_VARIANTS = ["cuda", "cuda-baseline"]


@dataclass(frozen=True)
class Step:
    name: str
    arguments: list[str | Path]
    # The most of the trial's time that it may take.
    share: float

    def run(self, seconds: float) -> dict[str, Any]:
        figures, start = HERE / f"{self.name.replace(' ', '.')}.json", time.monotonic()
        figures.unlink(missing_ok=True)
        command: list[str | Path] = [sys.executable, *self.arguments, "--json", figures]
        try:
            done = subprocess.run(command, capture_output=True, timeout=max(seconds, 1))
            output, state = done.stdout + done.stderr, "failed" if done.returncode else "ok"
            state = "absent" if b" cannot run vulkan-" in output else state
        except subprocess.TimeoutExpired as late:
            output, state = (late.stdout or b"") + (late.stderr or b""), "out of time"
        spent = time.monotonic() - start
        print(f"{self.name}: {state}, in {spent:.0f} s", flush=True)
        return {
            "state": state,
            "seconds": spent,
            "output": output.decode(errors="replace").splitlines(),
            "figures": json.loads(figures.read_text() or "null") if figures.exists() else None,
        }


def check_model(library: Path, figures: Path) -> None:
    os.environ["QFUSE_REFERENCES"] = str(HERE / "references")
    from qfuse import Model
    from references import LIMIT, Case

    for simulator in library.parent.glob("*simulator.so"):
        ctypes.CDLL(str(simulator))
    case, model = Case(library.stem), Model(library)
    errors = case.measure(model)
    figures.write_text(json.dumps({"gpu": model.device, "errors": errors}))
    sys.exit(not all(error <= LIMIT for error in errors.values()))


def list_checks(folder: Path) -> list[Step]:
    steps = [
        Step(f"{folder.name} {file.stem}", [__file__, "--model", file.with_suffix(".so")], 0.3)
        for file in sorted(folder.glob("*.qfw"))
    ]
    for kinds in sorted(folder.glob("kinds-*")):
        for variant in VULKAN_VARIANTS if folder.name == "vulkan" else CUDA_VARIANTS:
            flags = [f"--variant={variant}", "--rows="]
            steps.append(Step(f"{variant} {kinds.name}", [kinds / "bench.py", *flags], 0.3))
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=HERE / "report.json")
    parser.add_argument("--seconds", type=float, default=460, help="for the whole trial")
    parser.add_argument("--model", type=Path, help="just check that library")
    options = parser.parse_args()
    if options.model:
        check_model(options.model, options.json)
    for archive in HERE.glob("*.tar.gz"):
        if not (HERE / archive.name.removesuffix(".tar.gz")).exists():
            shutil.unpack_archive(archive, HERE)
    folders, end = sorted(HERE.glob("*/timing")), time.monotonic() + options.seconds
    report: dict[str, Any] = {}

    def run(step: Step) -> dict[str, Any]:
        return step.run(min(step.share * options.seconds, end - time.monotonic()))

    def note(step: Step, result: dict[str, Any]) -> None:
        report[step.name] = result
        options.json.write_text(json.dumps(report, indent=1))

    checks = [step for folder in folders for step in list_checks(folder.parent)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for step, result in zip(checks, pool.map(run, checks), strict=True):
            note(step, result)
    for part in ("model", "kernels", "sweep"):
        for folder in folders:
            step = Step(
                f"{folder.parent.name} {part}", [folder / "bench.py", "--parts", part], 0.25
            )
            note(step, run(step))
    failed = [name for name, result in report.items() if result["state"] not in ("ok", "absent")]
    print(f"wrote {options.json}")
    sys.exit(f"error: these did not pass: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
