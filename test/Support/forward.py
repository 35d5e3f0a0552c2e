"""usage: forward.py SCRATCH FAMILY [CPU=VARIANT...] [--all]

Whole models on each variant of a family: under qemu on those CPUs, or else in this process.
Compiling takes most of the time, so only --all gives every model both types of activations.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from decoders import EXPECTED, KEPT, TOKENS, VOCABULARY, save_decoder
from harness import compile_decoder, distance, qfuse, scratch, target_flags
from qfuse import Context
from references import Case, show

# Int8 rounds each layer's input by up to 1e-2, and sharp attention magnifies that.
LIMITS = {"f32": 5e-3, "int8": 5e-2}
family, cpus = sys.argv[2], dict(pair.split("=") for pair in sys.argv[3:] if pair != "--all")


class Qwen2(Case):
    """It has odd heads, a window, biases, a tied head and mixed widths."""

    def __init__(self):
        self.name, self.folder = "qwen2", save_decoder(scratch / "checkpoint", "qwen2")
        self.expected = {"tokens": TOKENS, "prompt": 1, "rows": KEPT}
        self.expected["logits"] = np.load(EXPECTED)["qwen2"]


def run_here(case, flags):
    """Gives the variant, the features by image, and the logits of a prefill and of decoding."""
    model = compile_decoder(case.folder, *target_flags(family), *flags)
    features = {image: case.features(model, image) for image in case.shown()}
    batch = case.batch(model)
    prefilled = Context(model, len(batch["tokens"])).eval(**batch, all_logits=True).logits
    yield family, features, prefilled, case.logits(model)


def make_request(case):
    tokens, coordinates = case.expected["tokens"], case.expected.get("coordinates", [])
    counts = [len(tokens), len(case.shown()), np.size(coordinates), case.expected["prompt"]]
    parts = [np.int64(counts), np.int32(tokens), np.int32(coordinates)]
    for pixels in map(case.pixels, case.shown()):
        parts += [np.int64(pixels.shape[:2]), pixels]
    return b"".join(part.tobytes() for part in parts)


def run_under_qemu(case, flags):
    arch = family.replace("-", "_")
    qfuse("compile", case.folder, f"--target={family}", *flags, "-o", scratch / "model.o")
    inputs = [Path(__file__).with_name("decode.c"), "model.o", "-lm", "-lpthread"]
    subprocess.run([f"{arch}-linux-gnu-gcc", "-static", "-I.", *inputs], cwd=scratch, check=True)
    for cpu, variant in cpus.items():
        name, results = subprocess.check_output(
            [f"qemu-{arch}", "-cpu", cpu, "a.out", "model.qfw"],
            input=make_request(case),
            cwd=scratch,
        ).split(b"\n", 1)
        assert name.decode() == variant
        values, features = np.frombuffer(results, np.float32), {}
        for image in case.shown():
            count = case.expected[f"{image}.rows"][-1] + 1
            _, depth, size = case.expected[f"{image}.features"].shape
            embeddings, deepstack, values = np.split(values, [count * size, count * depth * size])
            features[image] = np.hstack(
                [a.reshape(count, -1, size) for a in (embeddings, deepstack)]
            )
        yield variant, features, *values.reshape(2, len(case.expected["tokens"]), VOCABULARY)


for case, types in (
    (Qwen2(), LIMITS),
    (Case("qwen3.5-moe-mlx"), ["f32"]),  # The delta net, and stacked experts.
    (Case("qwen3-moe-mixed"), ["int8"]),  # Experts of mixed widths.
    (Case("qwen3-vl-sdnq"), ["f32"]),  # A tower, with deepstack features.
):
    expected, run = case.expected, run_under_qemu if cpus else run_here
    for activations in LIMITS if "--all" in sys.argv else types:
        for variant, features, prefilled, decoded in run(case, [f"--activations={activations}"]):
            errors = {
                image: distance(found[expected[f"{image}.rows"]], expected[f"{image}.features"])
                for image, found in features.items()
            }
            for name, logits in (("prefill", prefilled), ("decoding", decoded)):
                errors[name] = distance(logits[expected["rows"]], expected["logits"])
            print(case.name, variant, activations, show(errors), flush=True)
            assert all(error <= LIMITS[activations] for error in errors.values())
            assert activations == "int8" or distance(prefilled, decoded) <= 1e-3
