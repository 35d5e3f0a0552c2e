"""Holds the AVX-512 loops to the yardstick's with llvm-mca, for a CPU that cannot run them.

usage: model_avx512.py QFUSE YARDSTICK_DIR

Each figure is the yardstick's cycles per group of 64 weights over ours, with the rescaling
included and all data in L1. Memory, and the packing of activations and panels, are left out.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

CPUS = ["icelake-server", "znver4"]
PLANES = {1: [1], 2: [2], 3: [2, 1], 4: [4], 5: [4, 1], 6: [4, 2], 7: [4, 2, 1], 8: [8]}
STEPS = 16
# Our loop nest, and how many sums it advances per step.
NESTS = {"rows1": 1, "rows8": 8, "panel6": 24}


def output_of(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def find_function(assembly: str, pattern: str) -> list[str]:
    match = re.search(rf"^{pattern}[^\n]*:\s*(#[^\n]*)?\n(.*?)^\.Lfunc_end", assembly, re.M | re.S)
    if not match:
        raise LookupError(f"no function matches {pattern}")
    return [line.split("#")[0].strip() for line in match[2].splitlines()]


def trace_group(lines: list[str], dots: int) -> list[str]:
    """The instructions that one group executes, with any loop over its steps written out."""
    loops = []
    for end, line in enumerate(lines):
        label = line.split()[-1] + ":" if line.startswith("j") else None
        if label in lines[:end] and "vpdpbusd" in " ".join(lines[lines.index(label) : end]):
            loops.append((lines.index(label), end + 1))
    loops.sort(key=lambda loop: loop[1] - loop[0])
    begin, end = loops[0]
    trace = lines[begin:end]
    trips = dots // sum("vpdpbusd" in line for line in trace)
    if trips > 1:
        outer_begin, outer_end = loops[1]
        trace = lines[outer_begin:begin] + trace * trips + lines[end:outer_end]
    assert sum("vpdpbusd" in line for line in trace) == dots
    return [line for line in trace if line and not line.startswith(".")]


def cycles(lines: list[str], sums: int, cpu: str) -> float:
    trace = "\n".join(trace_group(lines, sums * STEPS))
    report = output_of(
        "llvm-mca", f"-mcpu={cpu}", "-iterations=100", "-all-views=0", "-summary-view", text=trace
    )
    return float(re.findall(r"Total Cycles:\s*(\d+)", report)[0]) / 100


def model_ours(qfuse: str, bits: int, cpu: str) -> list[float]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        config.write('{"quantization": {"bits": 4, "group_size": 64}}')
        config.flush()
        assembly = output_of(
            qfuse,
            "compile",
            config.name,
            "--layer=w=6144x2048",
            f"--set=w=bits:{bits}",
            "--scale-type=f16",
            "--target=x86-64-avx512",
            "--emit=asm",
        )
    return [
        cycles(find_function(assembly, rf'"u{bits}\S*\.{nest}"'), sums, cpu)
        for nest, sums in NESTS.items()
    ]


def model_yardstick(assembly: str, bits: int, cpu: str) -> list[float]:
    low, *high = PLANES[bits]
    codes = f"TwoPlanes<{low}, {high[0]}>" if high else f"Plane<{low}, 0>"
    streaming = r"void yardstick::[^\n]*multiplyStreaming<{}, yardstick::" + codes
    names = [streaming.format(1), streaming.format(8), r"yardstick::[^\n]*multiplyTile\("]
    return [
        cycles(find_function(assembly, name), sums, cpu)
        for name, sums in zip(names, NESTS.values(), strict=True)
    ]


def main(qfuse: str, yardstick: Path) -> None:
    print("x86-64-avx512, modelled with llvm-mca\n")
    print(
        "| CPU model | Bits | 1 row, cycles | Ratio | 8 rows, cycles | Ratio "
        "| 6 x 64 tile, cycles | Ratio |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for cpu in CPUS:
        assembly = output_of(
            "llvm-cxxfilt",
            text=output_of(
                "clang++",
                "-std=c++20",
                "-O3",
                f"-march={cpu}",
                "-S",
                "-o-",
                str(yardstick / "avx512.cpp"),
            ),
        )
        ours = {bits: model_ours(qfuse, bits, cpu) for bits in PLANES}
        for bits, own in ours.items():
            baseline = ours[bits + 1] if bits in (1, 7) else model_yardstick(assembly, bits, cpu)
            cells = [f"{a:.0f} | {b / a:.2f}" for a, b in zip(own, baseline, strict=True)]
            print(f"| {cpu} | {bits} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
