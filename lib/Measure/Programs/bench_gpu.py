"""Checks qfuse's GPU kernels, and times them beside cuBLAS f16 and PyTorch's int4 kernel.

Each side's calls rotate through copies of its weights, so that those come from memory and not from
L2, and the sides' samples alternate. qfuse's time is the host's, around one recorded submission of
all copies. A rival's is the device's, around a CUDA graph. The bandwidth is that of a copy on the
device, reads and writes together. Without PyTorch there are no rivals, and no bandwidth.
"""

import argparse
import ctypes
import json
import mmap
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
ROUNDS, MIN_CALLS, MAX_CALLS, COLD_BYTES = 11, 8, 4096, 512 << 20
PARTS = ["kernels", "model", "sweep"]

Array = Any
Facts = dict[str, Any]
# Returns the seconds that one call took.
Timer = Callable[[], float]
# PyTorch's side, on random weights: the type of x, and a function of x for each copy.
Rival = tuple[Any, list[Callable[[Any], Any]]]


class Options(ctypes.Structure):
    _fields_ = (("size", c_int32), ("threads", c_int32), ("_", c_void_p * 2), ("variant", c_char_p))


class Batch(ctypes.Structure):
    _fields_ = (("size", c_int32), ("count", c_int64), ("tokens", c_void_p), ("_", c_void_p * 9))


def read(span: list[int], dtype: type = np.uint8) -> Array:
    start, end = span
    return np.fromfile(HERE / "data.bin", np.uint8, end - start, offset=start).view(dtype)


def list_weights(facts: Facts) -> Iterator[Array]:
    yield read(facts["preamble"])
    for layer in facts["layers"]:
        once, strips = read(layer["once"]), read(layer["repeated"])
        yield from [once, np.resize(strips, layer["bytes"] - len(once))] * layer["copies"]
    yield read(facts["arrays"])


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Model:
    """One of the folder's libraries, open on the GPU."""

    def __init__(self, facts: Facts, variant: str) -> None:
        self.facts, self.handle, self.contexts = facts, c_void_p(), list[c_void_p]()
        pieces = list(list_weights(facts))
        self.weights = np.frombuffer(mmap.mmap(-1, sum(map(len, pieces))), np.uint8)
        np.concatenate(pieces, out=self.weights)
        self.library = library = ctypes.CDLL(str(HERE / facts["library"]))
        for name in ("last_error", "model_device", "model_variant"):
            getattr(library, f"qfuse_{name}").restype = c_char_p
        options = Options(ctypes.sizeof(Options), variant=variant.encode())
        file = self.weights.ctypes, c_size_t(len(self.weights))
        self("model_open_memory", library.model_module, *file, byref(options), byref(self.handle))
        self.device = library.qfuse_model_device(self.handle).decode()
        self.variant = library.qfuse_model_variant(self.handle).decode()

    def __call__(self, function: str, *arguments: object) -> None:
        if getattr(self.library, f"qfuse_{function}")(*arguments):
            raise RuntimeError(self.library.qfuse_last_error().decode())

    def close(self) -> None:
        for context in self.contexts:
            self.library.qfuse_context_destroy(context)
        self.library.qfuse_model_close(self.handle)

    def measure_error(self, rows: int, unit: float) -> float:
        """Of a model whose layers are copies of one."""
        inputs = (read(self.facts["inputs"], np.int8) * unit).reshape(-1, self.facts["k"])
        expected = read(self.facts["expected"], np.float64).reshape(len(inputs), -1)
        picks, n = np.arange(rows) % len(inputs), self.facts["n"]
        x, y = inputs[picks].astype(np.float32), np.full((rows, n), np.nan, np.float32)
        self("linear", self.handle, b"copy.0", x.ctypes, c_int64(rows), y.ctypes)
        exact = expected[np.ix_(picks, np.arange(n) % expected.shape[1])]
        return float(np.nan_to_num(np.linalg.norm(y - exact) / np.linalg.norm(exact), nan=1))

    def make_timer(self, rows: int, unit: float) -> Timer:
        self.measure_error(rows, unit)  # It leaves real inputs there; zeros would draw less power.
        run = partial(self, "model_warm_up", self.handle, c_int64(rows))
        run()
        return lambda: seconds_of(run) / int(self.facts["layers"][0]["copies"])

    def add_context(self, tokens: int) -> c_void_p:
        self.contexts.append(c_void_p())
        self("context_create", self.handle, c_int64(tokens), byref(self.contexts[-1]))
        return self.contexts[-1]

    def append(self, contexts: list[c_void_p], tokens: int, calls: int = 1) -> None:
        """Each call gives each context so many tokens, and returns just the next."""
        count, size = len(contexts), ctypes.sizeof(Batch)
        ids = np.random.default_rng(0).integers(0, self.facts["vocabulary"], (count, tokens), "i4")
        batches = (Batch * count)(*(Batch(size, tokens, row.ctypes.data) for row in ids))
        arguments = (c_void_p * count)(*contexts), batches, c_int64(count), (c_int32 * count)()
        for _ in range(calls if tokens else 0):
            self("eval_greedy", *arguments)


def count_copies(size: int) -> int:
    return min(-(-COLD_BYTES // size), MAX_CALLS)


def count_calls(copies: int) -> int:
    return min(copies * -(-MIN_CALLS // copies), MAX_CALLS)


def prepare_cublas(torch: Any, facts: dict[str, Any]) -> Rival:
    n, k = facts["n"], facts["k"]
    weight = torch.randn(n, k, dtype=torch.float16, device="cuda") / k**0.5
    copies = [weight.clone() for _ in range(count_copies(2 * n * k))]
    return torch.float16, [partial(torch.nn.functional.linear, weight=copy) for copy in copies]


def prepare_int4(torch: Any, facts: dict[str, Any]) -> Rival:
    n, k, group = facts["n"], facts["k"], facts["group"]
    if facts["bits"] != 4 or group not in (32, 64, 128, 256) or n % 8 or k % max(128, group):
        return torch.bfloat16, []
    codes = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, device="cuda")
    packed = torch._convert_weight_to_int4pack(codes, 8)
    factors = torch.rand(k // group, n, 2, dtype=torch.bfloat16, device="cuda") / k

    def multiply(weight: Any, scales: Any, x: Any) -> Any:
        return torch._weight_int4pack_mm(x, weight, group, scales)

    copies = range(count_copies(n * k // 2))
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


def measure_bandwidth(torch: Any) -> float:
    source, sink = torch.randint(0, 256, (2, COLD_BYTES), dtype=torch.uint8, device="cuda")
    timer = make_rival_timer(torch, (torch.float16, [lambda _: sink.copy_(source)]), 1, 1)
    return 2 * COLD_BYTES / statistics.median(timer() for _ in range(ROUNDS))


class Bench:
    """Each part prints its figures, and gives them as they come."""

    def __init__(self, manifest: Facts, rows: list[int], rounds: int) -> None:
        self.rows, self.rounds, self.unit = rows, rounds, manifest["input_unit"]
        self.torch = None if manifest["simulator"] or not rows else import_torch()
        self.bandwidth = measure_bandwidth(self.torch) if self.torch else None

    def describe_rate(self, rate: float) -> str:
        return f"{rate / 1e9:7.0f} " + (f"{rate / self.bandwidth:13.0%}" if self.bandwidth else "-")

    def check(self, model: Model, rows: list[int]) -> str:
        error = max(model.measure_error(n, self.unit) for n in model.facts["checked_rows"] + rows)
        if error > model.facts["limit"]:
            raise RuntimeError(f"error {error:.1e}, over the limit")
        return f"error {error:.1e}, ok"

    def race(self, model: Model, rows: int, torch: Any) -> dict[str, float]:
        timers = {"qfuse": model.make_timer(rows, self.unit)}
        for side, prepare in RIVALS.items() if torch else ():
            try:
                if (rival := prepare(torch, model.facts))[1]:
                    timers[side] = make_rival_timer(torch, rival, rows, model.facts["k"])
            except (AttributeError, RuntimeError) as error:
                print(f"note: leaving out {side}: {error}", file=sys.stderr)
        samples = [{side: timer() for side, timer in timers.items()} for _ in range(self.rounds)]
        return {side: statistics.median(sample[side] for sample in samples) for side in timers}

    def kernels(self, model: Model) -> Iterator[Facts]:
        facts = model.facts
        print(self.check(model, self.rows))
        if self.rows:
            print("   rows  time (us)  TFLOP/s  cuBLAS f16  PyTorch int4    GB/s  of bandwidth")
        for rows in self.rows:
            seconds = self.race(model, rows, self.torch)
            ours = seconds["qfuse"]
            ratios = [f"{seconds[s] / ours:.2f}x" if s in seconds else "-" for s in RIVALS]
            operations = 2 * rows * facts["n"] * facts["k"] / ours
            print(
                f"  {rows:5} {ours * 1e6:10.1f} {operations / 1e12:8.1f} {ratios[0]:>11} "
                f"{ratios[1]:>13} {self.describe_rate(facts['stored_bytes'] / ours)}"
            )
            yield {"rows": rows, "seconds": seconds}

    def sweep(self, model: Model) -> Iterator[Facts]:
        print(self.check(model, []))
        for tile in model.facts["tiles"] if self.rows else ():
            seconds = self.race(model, tile["rows"], None)
            print(f"  {tile['rows']:5} rows {seconds['qfuse'] * 1e6:10.1f} us  {tile['tile']}")
            yield tile | {"seconds": seconds}

    def model(self, model: Model) -> Iterator[Facts]:
        facts = model.facts
        prompt, generated = facts["prompt"], facts["generated"]
        room = max(facts["depths"]) + max(prompt, generated)
        saved, *contexts = (model.add_context(room) for _ in range(max(facts["sequences"]) + 1))
        print("\n     test  depth  sequences   tokens/s    GB/s  of bandwidth")
        tests = [(f"pp{prompt}", 1, prompt, 1)]
        tests += [(f"tg{generated}", count, 1, generated) for count in facts["sequences"]]
        for depth in facts["depths"]:
            model("context_rewind", saved, c_int64(0))
            model.append([saved], depth)
            for test, count, tokens, calls in tests:
                times = []
                for _ in range(1 + facts["repetitions"]):  # The first builds the kernels.
                    for context in contexts[:count]:
                        model("context_copy", context, saved)
                    times.append(seconds_of(partial(model.append, contexts[:count], tokens, calls)))
                rate = count * tokens * calls / statistics.median(times[1:])
                result = {"test": test, "depth": depth, "sequences": count, "tokens_per_s": rate}
                if count * tokens == 1:
                    result["bytes_per_s"] = rate * facts["token_bytes"]
                read_rate = self.describe_rate(result["bytes_per_s"]) if count * tokens == 1 else ""
                print(f"  {test:>7} {depth:6} {count:10} {rate:10.1f} {read_rate}")
                yield result


def parse_rows(text: str) -> list[int]:
    return [int(word) for word in text.split(",") if word]


def main() -> None:
    manifest = json.loads((HERE / "kernels.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", type=parse_rows, default=manifest["rows"], help="such as 1,8; empty only checks")
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--variant", default="", help="such as vulkan-baseline, vulkan:1 or cuda:1")
    add("--rounds", type=int, default=ROUNDS)
    add("--json", type=Path, help="also write the results here, as they come")
    options = parser.parse_args()
    if min([options.rounds, *options.rows]) < 1:
        parser.error("--rows and --rounds take positive numbers")
    if manifest["simulator"]:
        ctypes.CDLL(str(HERE / manifest["simulator"]))
    bench = Bench(manifest, options.rows, options.rounds)
    report: Facts = {"gpu": None, "bytes_per_s": bench.bandwidth, "results": [], "failures": []}
    manifest["model"] = [manifest["model"]] if "model" in manifest and options.rows else []
    entries = [(part, facts) for part in options.parts for facts in manifest.get(part, [])]
    for part, facts in entries:
        own = {key: facts[key] for key in ("kernel", "n", "k", "stored_bytes") if key in facts}
        title = "{kernel}, {n} x {k}".format(**own) if own else "the whole model"
        model = None
        try:
            model = Model(facts, options.variant)
            if not report["gpu"]:
                report |= {"gpu": model.device, "variant": model.variant}
                print(f"{model.variant} on {model.device}")
                if manifest["simulator"] or model.device.endswith(" (software)"):
                    print("its times mean nothing")
            print(f"\n{title}: ", end="")
            report["results"] += [own | {"part": part} | one for one in getattr(bench, part)(model)]
        except RuntimeError as error:
            if not report["gpu"]:
                sys.exit(f"error: {error}")
            print(f"FAILED: {error}")
            report["failures"].append(own | {"tiles": facts.get("tiles"), "error": str(error)})
        if model:
            model.close()
        if options.json:
            options.json.write_text(json.dumps(report, indent=1))
        sys.stdout.flush()
    sys.exit(f"error: {len(report['failures'])} failed" if report["failures"] else 0)


if __name__ == "__main__":
    main()
