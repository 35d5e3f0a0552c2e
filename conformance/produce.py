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
from pathlib import Path

# Each takes two new folders to write: the float model and its quantized checkpoint.
# They are named, not imported, because each quantizer takes many seconds to load.
FIXTURES = {
    "mlx-mixed": "producers.mlx_lm:mixed",
    "sdnq-uint4": "producers.sdnq:uint4",
    "sdnq-mixed": "producers.sdnq:mixed",
    "autoround-sym": "producers.auto_round:symmetric",
    "autoround-asym": "producers.auto_round:asymmetric",
    "autoround-asym-gptq": "producers.auto_round:asymmetric_gptq",
}

KEPT_FILES = ("config.json", "quantization_config.json", "*.safetensors", "*.index.json")


def produce(name: str, out_dir: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = Path(scratch, name)
        expected = pkgutil.resolve_name(FIXTURES[name])(Path(scratch, "float"), checkpoint)
        shutil.rmtree(out_dir / name, ignore_errors=True)
        (out_dir / name).mkdir(parents=True)
        for pattern in KEPT_FILES:
            for file in checkpoint.glob(pattern):
                shutil.copyfile(file, out_dir / name / file.name)
    expected.write(out_dir / f"{name}.expected.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"of {', '.join(FIXTURES)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in FIXTURES]:
        parser.error(f"unknown fixture '{unknown[0]}', expected one of {', '.join(FIXTURES)}")

    # SDNQ saves its lists in set order, which only repeats in a process with a fixed hash seed.
    os.environ["PYTHONHASHSEED"] = "0"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for name in args.names or FIXTURES:
            worker.submit(produce, name, args.out_dir).result()


if __name__ == "__main__":
    main()
