"""Has MLX quantize a real model, and holds every layer, called from C, to MLX's own product.

usage: real_model.py QFUSE CC OUT_DIR
"""

import json
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray
from producers.mlx_lm import quantize_real_model

LIMITS = {"int8": 1e-2, "f32": 1e-5}
ROW_COUNTS = (1, 5, 14)
# Calls for each row count, so that even the narrowest layer gives 1,024 outputs.
CALLS = 6


def dequantize(folder: Path) -> dict[str, NDArray[np.float64]]:
    """By `mx.dequantize`, in float32 so that it does not round to the scales' 16 bits."""
    config = json.loads((folder / "config.json").read_text())["quantization"]
    tensors = mx.load(str(folder / "model.safetensors"))
    weights = {}
    for name in [key.removesuffix(".scales") for key in tensors if key.endswith(".scales")]:
        settings = config.get(name, config)
        weight = mx.dequantize(
            tensors[f"{name}.weight"],
            tensors[f"{name}.scales"].astype(mx.float32),
            tensors[f"{name}.biases"].astype(mx.float32),
            group_size=settings["group_size"],
            bits=settings["bits"],
        )
        weights[name] = np.array(weight).astype(np.float64)
    return weights


def measure(program: Path, name: str, weight: NDArray[np.float64], rows: int) -> float:
    x = np.random.default_rng(rows).normal(size=(CALLS * rows, weight.shape[1])).astype(np.float32)
    command = [str(program), str(program.with_name("model.qfw")), name, str(rows)]
    y = np.frombuffer(subprocess.check_output(command, input=x.tobytes()), np.float32)
    exact = (x @ weight.T).ravel()
    return float(np.linalg.norm(y - exact) / np.linalg.norm(exact))


def main(qfuse: str, compiler: str, out: Path) -> None:
    folder = out / "checkpoint"
    quantize_real_model(folder)
    weights = dequantize(folder)
    layers = json.loads(subprocess.check_output([qfuse, "plan", "--json", folder]))["layers"]
    if {layer["name"] for layer in layers} != set(weights):
        sys.exit("qfuse and MLX disagree about which layers there are")

    for activations, limit in LIMITS.items():
        program = out / activations / "multiply"
        model = program.with_name("model.o")
        subprocess.check_call([qfuse, "compile", folder, "--activations", activations, "-o", model])
        source = Path(__file__).with_name("multiply.c")
        subprocess.check_call(
            [compiler, source, model, "-I", model.parent, "-lm", "-lpthread", "-o", program]
        )
        errors = [
            measure(program, *layer, rows) for layer in weights.items() for rows in ROW_COUNTS
        ]
        worst = float(np.max(errors))
        print(f"{len(weights)} layers, {activations} activations: worst error {worst:.1e}")
        if not worst <= limit:
            sys.exit(f"that is over the limit of {limit}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
