"""Checks qfuse's GPU kernels, and times them beside cuBLAS f16 and PyTorch's int4 kernel.

Each side's calls rotate through copies of its weights, so that those come from memory and not
from L2. They are replayed as a CUDA graph between two events, and the sides' samples alternate.
The bandwidth is that of a copy on the device, reads and writes together. Without PyTorch there
are no rivals.
"""

import argparse
import ctypes
import json
import statistics
import sys
from collections.abc import Callable
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
LIMITS = {"f16": 5e-3, "bf16": 1e-2}
ROUNDS, MIN_CALLS, MAX_CALLS = 11, 8, 4096

Array = Any
# Returns the seconds that one call took.
Timer = Callable[[], float]
# PyTorch's side, on random weights: the type of x, and a function of x for each copy.
Rival = tuple[Any, list[Callable[[Any], Any]]]


class Cuda:
    """The driver's API, on the first GPU's primary context and one stream."""

    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)
        self("cuInit", 0)
        self("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.make("cuStreamCreate", 1)
        self.events = [self.make("cuEventCreate", 0) for _ in range(2)]
        name = ctypes.create_string_buffer(256)
        self("cuDeviceGetName", name, len(name), 0)
        self.name = name.value.decode()

    def __call__(self, function: str, *arguments: object) -> None:
        if result := getattr(self.library, function)(*arguments):
            text = ctypes.c_char_p()
            self.library.cuGetErrorString(result, byref(text))
            sys.exit(f"error: {function}: {(text.value or str(result).encode()).decode()}")

    def make(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self(function, byref(handle), *arguments)
        return handle

    def upload(self, array: Array) -> c_void_p:
        address = self.make("cuMemAlloc_v2", c_size_t(array.nbytes))
        self("cuMemcpyHtoD_v2", address, c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        self("cuCtxSynchronize")
        return address

    def download(self, array: Array, address: c_void_p) -> None:
        self("cuCtxSynchronize")
        self("cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), address, c_size_t(array.nbytes))

    def time(self, function: str, *arguments: object) -> float:
        """The seconds that this work takes on the stream, its last argument."""
        # The first run keeps the GPU busy while the timed one is submitted.
        self(function, *arguments, self.stream)
        self("cuEventRecord", self.events[0], self.stream)
        self(function, *arguments, self.stream)
        self("cuEventRecord", self.events[1], self.stream)
        self("cuCtxSynchronize")
        milliseconds = ctypes.c_float()
        self("cuEventElapsedTime", byref(milliseconds), *self.events)
        return milliseconds.value / 1e3

    def measure_bandwidth(self, size: int) -> float:
        noise = np.random.default_rng(0).integers(0, 256, size, np.uint8)
        buffers = [self.upload(noise) for _ in range(2)]
        times = [self.time("cuMemcpyDtoDAsync_v2", *buffers, c_size_t(size)) for _ in range(ROUNDS)]
        for buffer in buffers:
            self("cuMemFree_v2", buffer)
        return 2 * size / statistics.median(times)


def count_copies(size: int, cold_bytes: int) -> int:
    return min(-(-cold_bytes // size), MAX_CALLS)


def count_calls(copies: int) -> int:
    return min(copies * -(-MIN_CALLS // copies), MAX_CALLS)


class Kernel:
    """One of qfuse's kernels, as a model whose layers are copies of one."""

    def __init__(self, cuda: Cuda, index: int, facts: dict[str, Any], unit: float) -> None:
        self.cuda, self.facts = cuda, facts
        self.is_bf16 = facts["activations"] == "bf16"
        data = np.fromfile(HERE / f"kernel{index}.bin", np.uint8)
        ends = np.cumsum([facts[f"{part}_bytes"] for part in ("preamble", "prelude", "strips")])
        preamble, prelude, strips, x = np.split(data, ends)
        layer = np.concatenate([prelude, np.resize(strips, facts["layer_bytes"] - len(prelude))])
        self.weights = np.concatenate([preamble, *[layer] * facts["copies"]])
        self.x = (x.view(np.int8) * unit).astype(np.float32).reshape(-1, facts["k"])
        self.expected = np.reshape(facts["expected"], (len(self.x), -1))
        self.buffers: list[c_void_p] = []

        self.library = ctypes.CDLL(str(HERE / f"kernel{index}.so"))
        self.library.qfuse_last_error.restype = ctypes.c_char_p
        self.model = c_void_p()
        file = c_void_p(self.weights.ctypes.data), c_size_t(len(self.weights))
        self.call(
            "qfuse_model_open_memory", self.library.model_module, *file, None, byref(self.model)
        )

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.library, function)(*arguments):
            sys.exit(f"error: {self.library.qfuse_last_error().decode()}")

    def close(self) -> None:
        self.library.qfuse_model_close(self.model)
        for buffer in self.buffers:
            self.cuda("cuMemFree_v2", buffer)

    def prepare(self, rows: int) -> tuple[Callable[[int], None], Callable[[], float]]:
        """Returns a function that enqueues a call on one copy, and one that gives its error."""
        n = self.facts["n"]
        x = self.x[np.arange(rows) % len(self.x)]
        halves = (
            (x.view(np.uint32) >> 16).astype(np.uint16) if self.is_bf16 else x.astype(np.float16)
        )
        y = np.full((rows, n), 0xFFFF, np.uint16)
        inputs, outputs = self.cuda.upload(halves), self.cuda.upload(y)
        self.buffers += [inputs, outputs]

        def enqueue(turn: int) -> None:
            name = f"copy.{turn % self.facts['copies']}".encode()
            arguments = inputs, c_int64(rows), outputs, self.cuda.stream
            self.call("qfuse_linear_device", self.model, name, *arguments)

        def measure_error() -> float:
            self.cuda.download(y, outputs)
            found = (
                (y.astype(np.uint32) << 16).view(np.float32) if self.is_bf16 else y.view(np.float16)
            )
            period, channels = self.expected.shape
            exact = self.expected[np.ix_(np.arange(rows) % period, np.arange(n) % channels)]
            return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))

        return enqueue, measure_error

    def check(self, rows: int) -> float:
        enqueue, measure_error = self.prepare(rows)
        enqueue(rows)
        return measure_error()

    def make_timer(self, rows: int) -> Timer:
        cuda, calls = self.cuda, count_calls(self.facts["copies"])
        enqueue, _ = self.prepare(rows)
        cuda("cuStreamBeginCapture_v2", cuda.stream, 0)
        for turn in range(calls):
            enqueue(turn)
        graph = c_void_p()
        cuda("cuStreamEndCapture", cuda.stream, byref(graph))
        ready = cuda.make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        return lambda: cuda.time("cuGraphLaunch", ready) / calls


def prepare_cublas(torch: Any, facts: dict[str, Any], cold_bytes: int) -> Rival:
    n, k = facts["n"], facts["k"]
    weight = torch.randn(n, k, dtype=torch.float16, device="cuda") / k**0.5
    copies = [weight.clone() for _ in range(count_copies(2 * n * k, cold_bytes))]
    return torch.float16, [partial(torch.nn.functional.linear, weight=copy) for copy in copies]


def prepare_int4(torch: Any, facts: dict[str, Any], cold_bytes: int) -> Rival:
    n, k, group = facts["n"], facts["k"], facts["group"]
    if facts["bits"] != 4 or group not in (32, 64, 128, 256) or n % 8 or k % max(128, group):
        return torch.bfloat16, []
    codes = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device="cuda")
    packed = torch._convert_weight_to_int4pack(codes, 8)
    factors = torch.rand(k // group, n, 2, dtype=torch.bfloat16, device="cuda") / k

    def multiply(weight: Any, scales: Any, x: Any) -> Any:
        return torch._weight_int4pack_mm(x, weight, group, scales)

    copies = range(count_copies(n * k // 2, cold_bytes))
    return torch.bfloat16, [partial(multiply, packed.clone(), factors.clone()) for _ in copies]


RIVALS = {"cublas": prepare_cublas, "torch_int4": prepare_int4}


def make_rival_timer(torch: Any, rival: Rival, rows: int, k: int) -> Timer:
    dtype, copies = rival
    x, calls = torch.randn(rows, k, dtype=dtype, device="cuda"), count_calls(len(copies))
    copies[0](x)  # It sets up its library, which it could not do during a capture.
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(calls):
            copies[turn % len(copies)](x)

    def timer(keeps_alive: Any = (x, copies)) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / calls

    return timer


def import_torch() -> Any:
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def race(kernel: Kernel, torch: Any, rows: int, cold_bytes: int) -> dict[str, float]:
    timers = {"qfuse": kernel.make_timer(rows)}
    for side, prepare in RIVALS.items() if torch else ():
        try:
            if (rival := prepare(torch, kernel.facts, cold_bytes))[1]:
                timers[side] = make_rival_timer(torch, rival, rows, kernel.facts["k"])
        except (AttributeError, RuntimeError) as error:
            print(f"note: leaving out {side}: {error}", file=sys.stderr)
    samples = [{side: timer() for side, timer in timers.items()} for _ in range(ROUNDS)]
    return {side: statistics.median(sample[side] for sample in samples) for side in timers}


def format_result(result: dict[str, Any], bandwidth: float) -> str:
    seconds = result["seconds"]
    ours = seconds["qfuse"]
    ratios = [f"{seconds[s] / ours:.2f}x" if s in seconds else "-" for s in RIVALS]
    share = result["stored_bytes"] / ours / bandwidth
    operations = 2 * result["rows"] * result["n"] * result["k"] / ours
    return (
        f"  {result['rows']:5} {ours * 1e6:10.1f} {share:13.0%} {operations / 1e12:8.1f} "
        f"{ratios[0]:>11} {ratios[1]:>13}"
    )


def main() -> None:
    manifest = json.loads((HERE / "kernels.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, nargs="*", default=manifest["rows"], help="to time; none only checks"
    )
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    if any(rows < 1 for rows in options.rows):
        parser.error("--rows takes positive numbers")

    simulator = manifest["simulator"]
    torch = None if simulator else import_torch()
    try:
        cuda = Cuda(str(HERE / simulator) if simulator else "libcuda.so.1")
    except OSError as error:
        sys.exit(f"error: cannot load the CUDA driver: {error}")
    bandwidth = cuda.measure_bandwidth(manifest["cold_bytes"])
    print(f"{manifest['target']} on {cuda.name}, which copies {bandwidth / 1e9:.0f} GB/s")
    if not torch:
        print(
            "its times mean nothing" if simulator else "there is no PyTorch with CUDA, so no rivals"
        )

    results, failures = [], 0
    for index, facts in enumerate(manifest["kernels"]):
        kernel = Kernel(cuda, index, facts, manifest["input_unit"])
        errors = [kernel.check(rows) for rows in sorted({*facts["checked_rows"], *options.rows})]
        passes = all(error <= LIMITS[facts["activations"]] for error in errors)
        failures += not passes
        verdict = f"error {np.max(errors):.1e}, {'ok' if passes else 'FAILED'}"
        print(f"\n{facts['kernel']}, {facts['n']} x {facts['k']}: {verdict}")
        if passes and options.rows:
            print("   rows  time (us)  of bandwidth  TFLOP/s  cuBLAS f16  PyTorch int4")
            for rows in options.rows:
                seconds = race(kernel, torch, rows, manifest["cold_bytes"])
                result = {key: facts[key] for key in ("kernel", "n", "k", "stored_bytes")}
                results.append(result | {"rows": rows, "seconds": seconds})
                print(format_result(results[-1], bandwidth), flush=True)
        kernel.close()
    if options.json:
        report = {"gpu": cuda.name, "bytes_per_s": bandwidth, "results": results}
        options.json.write_text(json.dumps(report, indent=1))
    sys.exit(f"error: {failures} of the kernels missed the limit" if failures else 0)


if __name__ == "__main__":
    main()
