"""Times tables and sides against the plain integer kernel of the same width and group.

All kinds are copies of one shape in one model, which is far larger than any cache. Calls go
through them in turn, on one thread.
"""

import argparse
import ctypes
import statistics
import subprocess
import time
from pathlib import Path

N, K, COPIES, ROUNDS = 4096, 4096, 4, 50
# What `--set` adds to the width and the group.
KINDS = {
    "NF4": (4, 64, "table:nf4"),
    "MXFP4": (4, 32, "table:e2m1"),
    "NVFP4": (4, 16, "table:e2m1,factor"),
    "Codebook": (4, 512, "table:codebook"),
    "FP8 E4M3": (8, 128, "table:fp8_e4m3"),
    "FP8 E5M2": (8, 128, "table:fp8_e5m2"),
    "Act-order": (4, 128, "order"),
    "Hadamard 256": (4, 128, "rotation:256"),
    "SVD, rank 32": (4, 128, "rank:32"),
}


class Options(ctypes.Structure):
    _fields_ = (("size", ctypes.c_uint32), ("threads", ctypes.c_int32))


def compile_model(qfuse: str, folder: Path, schemes: list[str], target: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text('{"quantization": {"bits": 4, "group_size": 64}}')
    flags = ["--target", target, "--scale-type=f16", "--random-weights=1"]
    for index, scheme in enumerate(schemes):
        flags += [f"--layer=w{index}.{{1..{COPIES}}}={N}x{K}", rf"--set=^w{index}\.={scheme}"]
    library = folder / "model.so"
    subprocess.run([qfuse, "compile", folder / "config.json", *flags, "-o", library], check=True)
    return library


def time_kinds(library: Path, kinds: int, rows: int, rounds: int) -> list[list[float]]:
    """For each kind, the seconds of all its calls."""
    api, model = ctypes.CDLL(str(library)), ctypes.c_void_p()
    options = ctypes.byref(Options(ctypes.sizeof(Options), 1))
    weights = bytes(library.with_suffix(".qfw"))
    assert api.qfuse_model_open(api.model_module, weights, options, ctypes.byref(model)) == 0
    x = (ctypes.c_float * (rows * K))(*(index % 7 - 3 for index in range(rows * K)))
    y = (ctypes.c_float * (rows * N))()
    seconds: list[list[float]] = [[] for _ in range(kinds)]
    for turn in range(rounds * COPIES):
        for kind, samples in enumerate(seconds):
            name, start = f"w{kind}.{turn % COPIES + 1}".encode(), time.perf_counter()
            assert api.qfuse_linear(model, name, x, ctypes.c_int64(rows), y) == 0
            samples.append(time.perf_counter() - start)
    api.qfuse_model_close(model)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("qfuse")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="host")
    options = parser.parse_args()

    schemes = []
    for bits, group, extra in KINDS.values():
        plain = f"bits:{bits},group:{group},offset:none"
        schemes += [plain, f"{plain},{extra}"]
    library = compile_model(options.qfuse, options.folder, schemes, options.target)
    runs = [time_kinds(library, len(schemes), *run) for run in ((1, ROUNDS), (8, 5), (256, 1))]
    print(
        "| Kind | Bits | Group | 1 row, µs | Ratio | 8 rows | 256 rows |\n|---" + "|--:" * 6 + "|"
    )
    for index, (name, (bits, group, _)) in enumerate(KINDS.items()):
        pairs = [zip(run[2 * index], run[2 * index + 1], strict=True) for run in runs]
        ratios = [statistics.median(plain / own for plain, own in run) for run in pairs]
        own_time = statistics.median(runs[0][2 * index + 1]) * 1e6
        cells = [name, bits, group, f"{own_time:.0f}", *(f"{ratio:.2f}" for ratio in ratios)]
        print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    main()
