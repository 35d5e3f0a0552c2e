# No command replaces an input, and none replaces a user's file without --force.
# REQUIRES: numpy
# RUN: %python %s %t %baseline %cc

import json
import os
import subprocess
import sys

import checkpoints as c
from decoders import save_decoder, save_float_decoder
from harness import plan, qfuse, scratch

TARGET, CC = f"--target={sys.argv[2]}", sys.argv[3]
MLX = {"quantization": {"bits": 4, "group_size": 32}}


def snapshot():
    return {file: file.read_bytes() for file in scratch.rglob("*") if file.is_file()}


def refused(cause, *arguments):
    before = snapshot()
    message = qfuse(*arguments, status=1).stderr
    assert cause in message and snapshot() == before, (arguments, message)


def put(path, text="mine\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def list_files(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}


model = c.save(scratch / "model", MLX, c.tensors_of({"w": c.mlx(8, 64, 4, 32)}), shards=2)
out = scratch / "out"
qfuse("compile", model, TARGET, "-o", out / "m.o")
qfuse("compile", model, "--stop-after=fuse", "-o", out / "m.mlir")

# Inputs, under any name.
(scratch / "alias").symlink_to(model)
for file in [*model.iterdir(), scratch / "alias/config.json"]:
    for command in (["plan"], ["dequantize"], ["pack", "--for", out / "m.o"]):
        refused("overwrite this input", *command, model, "-o", file, "--force")
for arguments in (
    ["compile", model, "-o", out / "n.o", "--depfile", model / "config.json"],
    ["compile", out / "m.mlir", "--stop-after=layout", "-o", out / "m.mlir"],
    ["pack", model, "--for", out / "m.o", "-o", out / "m.o"],
    ["pack", out / "m.qfw", "--for", out / "m.o"],
):
    refused("overwrite this input", *arguments, TARGET, "--force")

# Each kind of output replaces its like, but a user's file only when forced.
for index, (arguments, output, others) in enumerate(
    [
        (["compile"], "m.o", ["m.h", "m.qfw"]),
        (["compile"], "m.so", []),
        (["compile", "--triple=x86_64-pc-windows-msvc", "--target=x86-64-baseline"], "m.o", []),
        (["compile", "--triple=arm64-apple-macos", "--target=aarch64-neon"], "m.o", []),
        (["compile", "--emit=asm"], "m.s", []),
        (["compile", "--emit=llvm"], "m.ll", []),
        (["compile", "--stop-after=fuse", "--depfile=m.d"], "m.mlir", ["m.d"]),
        (["pack", "--for", out / "m.o"], "m.qfw", []),
        (["dequantize"], "f.safetensors", []),
        (["plan"], "plan.txt", []),
        (["plan", "--json"], "plan.json", []),
        (["plan", "--html"], "plan.html", []),
        (["bench"], ".", ["README.md"]),
        (["bench", "--target=cuda-sm80"], ".", ["bench.py"]),
    ]
):
    folder = scratch / str(index)
    folder.mkdir()
    os.chdir(folder)
    command = [*arguments, model, "-o", output]
    command += [TARGET] * ("--target" not in str(arguments))
    mine = [put(folder / name) for name in [output, *others] if name != "."]
    for file in mine:
        file.chmod(0o600)
    refused("qfuse did not write", *command)
    qfuse(*command, "--force")
    qfuse(*command)
    assert all(f.read_bytes() != b"mine\n" and f.stat().st_mode & 0o777 == 0o600 for f in mine)

put(scratch / "header/m.h")
refused("m.h: qfuse did not write", "compile", model, TARGET, "-o", scratch / "header/m.o")
(out / "link.o").symlink_to("m.o")
refused("this is a link", "compile", model, TARGET, "-o", out / "link.o")
app = put(out / "app.c", '#include "m.h"\nconst char *app(void) { return qfuse_last_error(); }')
subprocess.check_call([CC, "-c", "-fPIC", app, "-o", out / "app.o"])
subprocess.check_call([CC, "-shared", out / "app.o", out / "m.o", "-o", out / "app.so"])
for name in ("app.o", "app.so"):
    refused("qfuse did not write", "compile", model, TARGET, "-o", out / name)
for _ in range(2):  # A report that lies among the configs is none of them.
    qfuse("plan", model, "--json", "-o", model / "plan.json")
qfuse("plan", model, "-o", put(out / "empty", ""))

# quantize takes along what belongs to the model, and nothing else.
source = save_float_decoder(scratch / "float", "llama", auto_map={"AutoModel": "modeling.Model"})
put(source / "modeling.py", "from .rope import rotate\n")
put(source / "modules.json", json.dumps([{"path": p} for p in ("", "1_Pooling", "../private")]))
BELONG = {"LICENSE", "chat_template.jinja", "merges.txt", "rope.py", "tokenizer.model"}
for name in [*BELONG, "notes.txt", "token.json", "train.py", "../private/key"]:
    put(source / name, "{}")
put(source / "1_Pooling/config.json", "{}")
(source / "vocab.txt").symlink_to(scratch / "private/key")
gptq = {"quant_method": "auto-round", "bits": 4, "group_size": 32, "sym": True}
gptq = ["--config", put(scratch / "gptq.json", json.dumps(gptq))]
mlx = ["--config", put(scratch / "mlx.json", json.dumps(MLX))]
folder = scratch / "quantized"
log = qfuse("quantize", source, *mlx, "-o", folder).stderr
BARE = {"config.json", "model.safetensors"}
assert list_files(folder) == BARE | BELONG | {
    "modeling.py",
    "modules.json",
    "1_Pooling/config.json",
}
assert "vocab.txt: not copied" in log and "notes.txt" in log

# All of a snapshot in the Hub's cache is links.
hub = save_float_decoder(scratch / "hub/snapshots/0123", "llama")
(hub / "merges.txt").symlink_to(put(scratch / "hub/blobs/4567"))
qfuse("quantize", hub, *gptq, "-o", folder)
assert (folder / "merges.txt").read_text() == "mine\n"

# Nothing of an earlier result stays, and all of the user's does.
put(folder / "notes.txt")
bare = save_float_decoder(scratch / "bare", "llama")
qfuse("quantize", bare, *mlx, "-o", folder)
assert list_files(folder) == BARE | {"notes.txt"} and plan(folder)["format"] == "mlx"
for name in ("config.json", "generation_config.json"):
    put(folder / name, "{}")
    refused(f"{name}: qfuse did not write", "quantize", bare, *mlx, "-o", folder)
    qfuse("quantize", bare, *mlx, "-o", folder, "--force")
    assert list_files(folder) == BARE | {"notes.txt"}
for other in (source, save_decoder(scratch / "other", "llama"), model):
    refused("qfuse did not write", "quantize", bare, *mlx, "-o", other)
qfuse("quantize", bare, *mlx, "-o", model, "--force")
assert list_files(model) == BARE | {"plan.json"}
refused("its own input", "quantize", bare, *mlx, "-o", bare, "--force")
