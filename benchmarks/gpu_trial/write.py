"""Writes a folder that checks and times qfuse on a machine with a GPU, its driver and NumPy."""

import argparse
import json
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
REFERENCES = ROOT / "test/Models/Inputs"
MOST_BYTES = 50e6

# Between them they have every job of a GPU's programs.
MODELS = ["qwen3-vl-sdnq", "qwen3-moe-mixed", "qwen3.5-moe-mlx", "step3.5-mlx", "internvl-int8"]
# These need nothing but NumPy.
BINDINGS = ["capi", "contexts", "entries", "errors", "own_text", "library", "passages", "structs"]
POLICY = {"quantization": {"bits": 4, "group_size": 128}}
WIDTHS = [
    *("--model=none", "--layer=w.{1..8}=4099x1152", "--layer=d=67x200", "--set=^d$=skip"),
    *(f"--set={bits}=bits:{bits}" for bits in range(1, 9)),
    "--set=[1346]=offset:zero",
]
LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "rope_theta": 500000,
    "rms_norm_eps": 1e-5,
}
TIMING = ["--rows=1,4,8,16,512", "--sequences=1,16", "--set=.=offset:zero", "--scale-type=f16"]

# What --rehearse takes instead, so that a CPU gets through it.
SMALL_LLAMA = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1}
SMALL_LLAMA |= {"vocab_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2}
SMALL_TIMING = ["--rows=1", "--prompt=3", "--generate=2", "--depth=2", "--repetitions=1"]


def qfuse(*arguments: object) -> None:
    subprocess.run(["qfuse", *map(str, arguments)], check=True)


def copy_scripts(folder: Path, models: list[str]) -> None:
    (package := folder / "qfuse").mkdir(parents=True)
    for name in BINDINGS:
        shutil.copy(ROOT / f"python/qfuse/{name}.py", package)
    exports = "from .capi import Error, Model, Status\nfrom .contexts import Context\n"
    (package / "__init__.py").write_text(exports)
    shutil.copy(ROOT / "test/Support/references.py", folder)
    shutil.copy(HERE / "trial.py", folder)
    for name in models:
        (own := folder / "references" / name).mkdir(parents=True)
        shutil.copy(REFERENCES / name / "expected.npz", own)


def compile_for(target: str, folder: Path, models: list[str], is_rehearsal: bool) -> None:
    own, policy = folder / target, folder / "policy.json"
    flags = [f"--target={target}", *["--emulate"] * (is_rehearsal and target != "vulkan")]
    for name in models:
        outputs = "--outputs=logits" + ",image" * ("vl" in name)
        qfuse("compile", REFERENCES / name, *flags, outputs, "-o", own / f"{name}.so")
    if not is_rehearsal:
        tables = ROOT / "test/Target/Inputs/tables.flags"
        qfuse("bench", policy, *flags, *WIDTHS, "-o", own / "kinds-widths")
        qfuse("bench", policy, *flags, f"@{tables}", "-o", own / "kinds-tables")
    timing = SMALL_TIMING if is_rehearsal else [*TIMING, "--sweep"]
    shape = f"--model-config={folder / 'llama.json'}"
    qfuse("bench", policy, shape, *flags, *timing, "-o", own / "timing")
    # The objects are much alike, and shrink to a third.
    shutil.make_archive(str(own), "gztar", folder, target)
    shutil.rmtree(own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--targets", nargs="+", default=["cuda-sm90", "vulkan"])
    parser.add_argument("--rehearse", action="store_true", help="small, and CUDA in the simulator")
    options = parser.parse_args()
    folder, models = options.folder, MODELS[1:2] if options.rehearse else MODELS
    if (folder / "trial.py").exists():
        shutil.rmtree(folder)
    copy_scripts(folder, models)
    (folder / "policy.json").write_text(json.dumps(POLICY))
    shape = LLAMA_8B | SMALL_LLAMA if options.rehearse else LLAMA_8B
    (folder / "llama.json").write_text(json.dumps(shape))
    for target in options.targets:
        compile_for(target, folder, models, options.rehearse)
    size = sum(file.stat().st_size for file in folder.rglob("*"))
    print(f"wrote {folder}, of {size / 1e6:.1f} MB; on the GPU's machine: python3 trial.py")
    if size > MOST_BYTES:
        raise SystemExit(f"error: that is over {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
