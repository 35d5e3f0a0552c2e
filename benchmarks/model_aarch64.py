"""Models the AArch64 loops with llvm-mca, at group 64 and with all data in L1."""

import argparse
import re
from pathlib import Path

from mca import Loops, compile_layer, cycles, find_function

GROUP, STRIP = 64, 8
# The instruction, and how many products one of them makes.
DOTS = {"neon": ("sm(?:lal|ull)2?", 8), "dotprod": ("sdot", 16), "i8mm": ("smmla", 32)}
MODELS = [("neoverse-n1", "neon"), ("neoverse-n1", "dotprod")]
MODELS += [("neoverse-v2", "dotprod"), ("neoverse-v2", "i8mm")]
PEAK_PROBES = {
    "neon": "smlal v{}.8h, v30.8b, v31.8b",
    "dotprod": "sdot v{}.4s, v30.16b, v31.4b[0]",
    "i8mm": "smmla v{}.4s, v30.16b, v31.16b",
}


def find_loops(assembly: str, variant: str, nest: str) -> tuple[Loops, int]:
    """A loop nest's loops, and how many products each of their dot instructions makes."""
    dot, products = DOTS["dotprod" if (variant, nest) == ("i8mm", "rows1") else variant]
    return Loops(find_function(assembly, rf'"\S*\.{nest}\d*"'), dot), products


def rate_of_group(assembly: str, cpu: str, variant: str, nest: str, rows: int) -> float:
    """Products per cycle over a whole group, rescaling included."""
    loops, products = find_loops(assembly, variant, nest)
    work = rows * STRIP * GROUP
    return work / cycles(loops.trace(work // products), "aarch64", cpu)


def print_many_rows(qfuse: str) -> None:
    print("| CPU model | Variant | Peak | k loop | Of peak | Whole group | Of peak |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for cpu, variant in MODELS:
        assembly = compile_layer(qfuse, f"aarch64-{variant}", "bits:4")
        loops, products = find_loops(assembly, variant, "panel")
        probe = [PEAK_PROBES[variant].format(register) for register in range(24)]
        peak = len(probe) * products / cycles(probe, "aarch64", cpu)
        inner = loops.innermost()
        k_loop = loops.count(inner) * products / cycles(inner, "aarch64", cpu)
        rows = int(re.findall(r'\.panel(\d+)":', assembly)[0])
        group = rate_of_group(assembly, cpu, variant, "panel", rows)
        cells = [f"{rate:.1f} | {rate / peak:.0%}" for rate in (k_loop, group)]
        if loops.count(inner) * products == rows * STRIP * GROUP:
            cells[0] = "unrolled | "
        print(f"| {cpu} | {variant} | {peak:.0f} | {' | '.join(cells)} |")


def print_few_rows(qfuse: str) -> None:
    widths = range(1, 9)
    print(f"| CPU model | Variant | Rows | {' | '.join(f'{bits} bits' for bits in widths)} |")
    print("|---|---|--:|" + "--:|" * len(widths))
    for cpu, variant in MODELS:
        compiled = [compile_layer(qfuse, f"aarch64-{variant}", f"bits:{bits}") for bits in widths]
        for rows in (1, 2) if variant == "neon" else (1, 2, 8):
            rates = [rate_of_group(text, cpu, variant, f"rows{rows}", rows) for text in compiled]
            print(f"| {cpu} | {variant} | {rows} | {' | '.join(f'{x:.1f}' for x in rates)} |")


def print_rivals(qfuse: str, rivals: list[list[str]]) -> None:
    print("| CPU model | One-row function | Products per cycle |\n|---|---|--:|")
    ours = compile_layer(qfuse, "aarch64-dotprod", "bits:4,group:32,offset:none")
    loops, products = find_loops(ours, "dotprod", "rows1")
    for cpu in dict.fromkeys(rival[0] for rival in rivals):
        rate = STRIP * 32 / cycles(loops.trace(STRIP * 32 // products), "aarch64", cpu)
        print(f"| {cpu} | qfuse, symmetric at group 32 | {rate:.1f} |")
    for cpu, path, function, weights in rivals:
        loops = Loops(find_function(Path(path).read_text(), function), "sdot")
        rate = int(weights) / cycles(loops.trace(int(weights) // 16), "aarch64", cpu)
        print(f"| {cpu} | {function} | {rate:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qfuse")
    parser.add_argument(
        "--rival",
        nargs=4,
        action="append",
        metavar=("CPU", "ASSEMBLY", "FUNCTION", "WEIGHTS"),
        help="also model another one-row sdot loop, which takes so many weights per group",
    )
    arguments = parser.parse_args()
    print("Products per cycle, modelled with llvm-mca\n")
    print_many_rows(arguments.qfuse)
    print()
    print_few_rows(arguments.qfuse)
    if arguments.rival:
        print()
        print_rivals(arguments.qfuse, arguments.rival)


if __name__ == "__main__":
    main()
