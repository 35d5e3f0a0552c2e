"""Has the real quantizers write tiny checkpoints, each with its own dequantized weights.

For every fixture, OUT_DIR/NAME is the checkpoint and OUT_DIR/NAME.expected.safetensors is what
the quantizer reads back from it. Both are replaced if they exist.
"""

import argparse
import multiprocessing
import os
import pkgutil
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import groupby
from pathlib import Path

# Each takes two new folders to write: the float model and its quantized checkpoint.
# They are named, not imported, because each quantizer takes many seconds to load.
FIXTURES = {
    "mlx-mixed": "producers.mlx_lm:mixed",
    "mlx-modes": "producers.mlx_lm:modes",
    "sdnq-uint4": "producers.sdnq:uint4",
    "sdnq-mixed": "producers.sdnq:mixed",
    "sdnq-options": "producers.sdnq:options",
    "sdnq-types": "producers.sdnq_diffusers:types",
    "sdnq-storage": "producers.sdnq_diffusers:storage",
    "sdnq-convolutions": "producers.sdnq_diffusers:convolutions",
    "sdnq-flux": "producers.sdnq_diffusers:flux",
    "autoround-sym": "producers.auto_round:symmetric",
    "autoround-asym": "producers.auto_round:asymmetric",
    "autoround-asym-gptq": "producers.auto_round:asymmetric_gptq",
    "autoround-awq": "producers.auto_round:awq",
    "autoround-gptqmodel": "producers.auto_round:gptqmodel",
    "autoround-mxfp4": "producers.auto_round:mxfp4",
    "autoround-fp8": "producers.auto_round:fp8",
    "awq-gemm": "producers.autoawq:gemm",
    "awq-gemv": "producers.autoawq:gemv",
    "awq-gemv-fast": "producers.autoawq:gemv_fast",
    "bitsandbytes-nf4": "producers.bitsandbytes:nf4",
    "bitsandbytes-fp4": "producers.bitsandbytes:fp4",
    "bitsandbytes-int8": "producers.bitsandbytes:int8",
    "compressed-tensors-int": "producers.compressed_tensors:integers",
    "compressed-tensors-float": "producers.compressed_tensors:floats",
    "fp8-block": "producers.transformers:block_fp8",
    "mxfp4-gpt-oss": "producers.transformers:mxfp4",
    "modelopt-fp8": "producers.modelopt:fp8",
    "modelopt-int8": "producers.modelopt:int8",
    "modelopt-nvfp4": "producers.modelopt:nvfp4",
    "gptq-act-order": "producers.gptqmodel:act_order",
    "gptq-v2": "producers.gptqmodel:version_2",
    "fp8-inverse": "producers.gptqmodel:fp8",
}

KEPT_FILES = ("config.json", "*quant*_config.json", "*.safetensors", "*.index.json")


def produce(name: str, out_dir: Path, sample: int | None) -> None:
    import torch

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, name)
        with chdir(scratch):  # GPTQModel writes its logs to the working directory.
            expected = pkgutil.resolve_name(FIXTURES[name])(Path(scratch, "float"), checkpoint)
        shutil.rmtree(out_dir / name, ignore_errors=True)
        (out_dir / name).mkdir(parents=True)
        for pattern in KEPT_FILES:
            for file in checkpoint.glob(pattern):
                shutil.copyfile(file, out_dir / name / file.name)
    expected.write(out_dir / f"{name}.expected.safetensors", sample)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"of {', '.join(FIXTURES)}")
    parser.add_argument("--sample", type=int, help="keep just so many rows of each weight")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in FIXTURES]:
        parser.error(f"unknown fixture '{unknown[0]}', expected one of {', '.join(FIXTURES)}")

    # SDNQ saves its lists in set order, which only repeats in a process with a fixed hash seed.
    os.environ["PYTHONHASHSEED"] = "0"
    os.environ["GPTQMODEL_CPU_WORKERS"] = "2"  # On two cores its default is too few for itself.
    # Quantizers patch transformers as they load, so each gets a process of its own.
    for _, names in groupby(args.names or FIXTURES, lambda name: FIXTURES[name].split(":")[0]):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            for name in names:
                worker.submit(produce, name, args.out_dir, args.sample).result()


if __name__ == "__main__":
    main()
