"""Holds the AVX-512 loops to the yardstick's with llvm-mca, for a CPU that cannot run them.

usage: model_avx512.py QFUSE YARDSTICK_DIR

Each figure is the yardstick's cycles per group of 64 weights over ours, with the rescaling
included and all data in L1. Memory, and the packing of activations and panels, are left out.
"""

import sys
from pathlib import Path

from mca import Loops, compile_layer, cycles, find_function, output_of

CPUS = ["icelake-server", "znver4"]
PLANES = {1: [1], 2: [2], 3: [2, 1], 4: [4], 5: [4, 1], 6: [4, 2], 7: [4, 2, 1], 8: [8]}
STEPS = 16
# Our loop nest, and how many sums it advances per step.
NESTS = {"rows1": 1, "rows8": 8, "panel6": 24}


def time_group(lines: list[str], sums: int, cpu: str) -> float:
    return cycles(Loops(lines, "vpdpbusd").trace(sums * STEPS), "x86_64", cpu)


def model_ours(qfuse: str, bits: int, cpu: str) -> list[float]:
    assembly = compile_layer(qfuse, "x86-64-avx512", f"bits:{bits}")
    return [
        time_group(find_function(assembly, rf'"u{bits}\S*\.{nest}"'), sums, cpu)
        for nest, sums in NESTS.items()
    ]


def model_yardstick(assembly: str, bits: int, cpu: str) -> list[float]:
    low, *high = PLANES[bits]
    codes = f"TwoPlanes<{low}, {high[0]}>" if high else f"Plane<{low}, 0>"
    streaming = r"void yardstick::[^\n]*multiplyStreaming<{}, yardstick::" + codes
    names = [streaming.format(1), streaming.format(8), r"yardstick::[^\n]*multiplyTile\("]
    return [
        time_group(find_function(assembly, name), sums, cpu)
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
