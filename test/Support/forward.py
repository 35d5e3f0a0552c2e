"""usage: forward.py SCRATCH FAMILY [CPU=VARIANT...]

A whole model on each variant of a family: under qemu on those CPUs, or else in this process.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
from decoders import EXPECTED, KEPT, LENGTH, TOKENS, VOCABULARY, save_decoder
from harness import compile_decoder, distance, qfuse, scratch, target_flags
from qfuse import Context

# Qwen2 has odd heads, a window, biases, a tied head and mixed widths. Int8 rounds each layer's
# input by up to 1e-2, and sharp attention magnifies that.
folder, expected = save_decoder(scratch / "checkpoint", "qwen2"), np.load(EXPECTED)["qwen2"]
LIMITS = {"f32": 5e-3, "int8": 5e-2}


def run_here(variant, activations):
    model = compile_decoder(folder, *target_flags(variant), f"--activations={activations}")
    prefilled = Context(model, LENGTH).eval(TOKENS, all_logits=True).logits
    context = Context(model, LENGTH)
    yield prefilled, np.concatenate([context.eval([token]).logits for token in TOKENS])


def run_under_qemu(family, activations):
    arch = family.replace("-", "_")
    flags = [f"--target={family}", f"--activations={activations}"]
    qfuse("compile", folder, *flags, "-o", scratch / "model.o")
    inputs = [Path(__file__).with_name("decode.c"), "model.o", "-lm", "-lpthread"]
    subprocess.run([f"{arch}-linux-gnu-gcc", "-static", "-I.", *inputs], cwd=scratch, check=True)
    for cpu, variant in (pair.split("=") for pair in sys.argv[3:]):
        name, logits = subprocess.check_output(
            [f"qemu-{arch}", "-cpu", cpu, "a.out", "model.qfw"],
            input=TOKENS.astype(np.int32).tobytes(),
            cwd=scratch,
        ).split(b"\n", 1)
        assert name.decode() == variant
        yield np.frombuffer(logits, np.float32).reshape(2, LENGTH, VOCABULARY)


for activations, limit in LIMITS.items():
    for prefilled, decoded in (run_under_qemu if sys.argv[3:] else run_here)(
        sys.argv[2], activations
    ):
        errors = [distance(logits[KEPT], expected) for logits in (prefilled, decoded)]
        print(sys.argv[2], activations, errors, distance(prefilled, decoded))
        assert max(errors) <= limit
        assert activations == "int8" or distance(prefilled, decoded) <= 1e-3
