"""Times qfuse's kernels against ggml, ONNX Runtime, hand-written kernels and the machine's limits.

All engines take turns in one process, with weights from memory and their activations' quantization
included, and each output is checked against that engine's own dequantized weights. Figures are
medians. "vs X" is qfuse's speed over that of X at its fastest, so above 1 qfuse is ahead.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from harness import host, onnx_engine, report, roofline
from harness.ggml_builds import load_backend
from harness.ggml_engine import Ggml
from harness.qfuse_engine import Build
from harness.sections import SECTIONS, SHAPES, Plan
from harness.timing import Clock
from harness.yardstick_engine import Yardstick

QUIET_SHARE = 0.9
# One heap of huge pages, where the system has them, holds all the weights. Small pages stream
# up to a third slower if they happen to be scattered, which would fall on whoever allocates first.
HEAP = {"hugetlb": 1, "arena_max": 1, "mmap_max": 0, "top_pad": 1 << 28, "trim_threshold": 1 << 40}
ENVIRONMENT = {
    "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in HEAP.items()),
    "NUMPY_MADVISE_HUGEPAGE": "0",
    # Its threads would go on spinning after each check.
    "OPENBLAS_NUM_THREADS": "1",
}
RIVALS = ["ggml", "onnxruntime", "yardstick"]
YARDSTICK = Path(__file__).resolve().parents[2] / "shared" / "yardstick"


def parse_count(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive number, got '{text}'")
    return int(text)


def parse_shape(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", text):
        return int(match[1]), int(match[2])
    if text not in SHAPES:
        raise argparse.ArgumentTypeError(f"expected NxK or one of {', '.join(SHAPES)}")
    return SHAPES[text]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("compiler")
    add("folder", type=Path, help="for the tables, the JSON and the plot")
    add("--sections", nargs="+", choices=[*SECTIONS, "all"], default=["kernels"])
    add("--isa", nargs="+", choices=host.ISAS, default=host.ISAS)
    add(
        "--sides",
        dest="engines",
        nargs="+",
        choices=["qfuse", *RIVALS],
        help="qfuse is always one of them",
    )
    add("--bits", nargs="+", type=int, choices=range(1, 9), default=[2, 3, 4, 5, 6, 8])
    add("--groups", nargs="+", type=int, help="by default 64, and 128 too in `kernels`")
    add("--offset", choices=["bias", "zero", "none"], default="bias", help="of qfuse's weights")
    add("--rows", nargs="+", type=parse_count, help="by default 1, 8 and 512; `cliff` has 1 to 128")
    add("--shapes", nargs="+", type=parse_shape, help=f"NxK, or {', '.join(SHAPES)}")
    add(
        "--rounds",
        type=parse_count,
        help="samples of each engine: by default 20, and 10 of many rows",
    )
    add("--flags", type=shlex.split, default=[], help="for `qfuse compile`, as --flags='...'")
    add(
        "--also",
        type=shlex.split,
        action="append",
        default=[],
        metavar="'[COMPILER] [FLAGS]'",
        help="one more engine, with another compiler or more flags; may be repeated",
    )
    add("--yardstick", type=Path, metavar="DIR", help="the folder of the hand-written kernels")
    options = parser.parse_args()

    if not host.ISAS:
        parser.error("this needs an x86 CPU with AVX2; `qfuse bench` runs on others")
    if "all" in options.sections:
        options.sections = list(SECTIONS)
    is_asked = options.yardstick or "yardstick" in (options.engines or [])
    options.yardstick, options.engines = options.yardstick or YARDSTICK, options.engines or RIVALS
    if not (options.yardstick / "yardstick.h").exists():
        if is_asked:
            parser.error("give --yardstick the folder that holds yardstick.h")
        options.engines = [engine for engine in options.engines if engine != "yardstick"]
    return options


def list_builds(options: argparse.Namespace) -> list[Build]:
    builds = [Build("qfuse", options.compiler, tuple(options.flags))]
    for number, words in enumerate(options.also, 2):
        compiler = words.pop(0) if words and not words[0].startswith("-") else options.compiler
        builds.append(Build(f"qfuse {number}", compiler, (*options.flags, *words)))
    for build in builds:
        if not shutil.which(build.compiler):
            sys.exit(f"error: cannot run '{build.compiler}'")
    return builds


def add_rivals(plan: Plan, options: argparse.Namespace) -> dict[str, str]:
    """Returns what each of them is."""
    versions = {}
    for isa, rivals in plan.rivals.items():
        if "yardstick" in options.engines:
            rivals.append(Yardstick(options.yardstick, isa).make_engines)
        if "ggml" in options.engines:
            library, versions[f"ggml for {isa}"] = load_backend(isa)
            plan.ggml[isa] = Ggml(library).make_engines
        # It chooses its own instructions, and cannot be held to older ones.
        if "onnxruntime" in options.engines and host.is_native(isa):
            rivals.append(onnx_engine.make_engines)
            versions[f"onnxruntime for {isa}"] = onnx_engine.VERSION
    return versions


def enter_environment() -> None:
    """The C library reads its settings as a process starts. The compilers are spared them."""
    if not ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)
    del os.environ["GLIBC_TUNABLES"]


def main() -> None:
    options = parse_options()
    enter_environment()
    options.folder.mkdir(parents=True, exist_ok=True)
    plan = Plan(
        clock=Clock(options.rounds),
        builds=list_builds(options),
        rivals={isa: [] for isa in options.isa},
        ggml={},
        widths=options.bits,
        offset=options.offset,
        shapes=options.shapes,
        groups=options.groups,
        rows=options.rows,
    )
    setup = {"cpu": host.describe_cpu()}
    setup |= {build.label: shlex.join([build.compiler, *build.flags]) for build in plan.builds}
    if "kernels" in options.sections:
        setup |= add_rivals(plan, options)
    text = "".join(f"- {name}: {value}\n" for name, value in setup.items())
    print(text, end="", flush=True)

    record: dict[str, object] = {"setup": setup}
    for name in options.sections:
        results = list(SECTIONS[name](plan))
        part = (
            f"\n## {name}\n\n{SECTIONS[name].__doc__}\n\n{report.format_section(name, results)}\n"
        )
        print(part, end="", flush=True)
        text += part
        record[name] = [result.to_json() for result in results]
        (options.folder / "results.md").write_text(text)
        (options.folder / "results.json").write_text(json.dumps(record, indent=1))
        if name == "kernels":
            roofline.draw(results, setup["cpu"], options.folder / "roofline.svg")
    if (share := plan.clock.least_share) < QUIET_SHARE:
        print(f"warning: at times this had only {share:.0%} of a CPU", file=sys.stderr)
    print(f"wrote the results to {options.folder}", file=sys.stderr)


if __name__ == "__main__":
    main()
