# REQUIRES: numpy
# RUN: %python %s %t %root

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

from harness import plan, qfuse, scratch

inputs = Path(sys.argv[2]) / "test/Formats/Inputs"
MLX, STEP, LISTED = inputs / "mlx.json", inputs / "autoround.json", inputs / "mlx-allow-list.json"

for usage in (
    [],
    ["frobnicate"],
    ["plan"],
    ["plan", MLX, "--nope"],
    ["compile", MLX],
    ["plan", MLX, "--set=a=bits:9"],
    ["plan", MLX, "--set=*=skip"],
    ["plan", MLX, "--layer=a=3"],
    ["verify", MLX, "--target=z80"],
    ["compile", MLX, "--stop-after=lunch"],
    ["pack", MLX],
    ["compare", MLX, MLX, "--html"],
    ["verify", MLX, "--hidden=3"],
    ["plan", MLX, "--time-passes"],
):
    done = qfuse(*usage, status=2)
    assert done.stderr and not done.stdout, usage
assert "No such file" in qfuse("plan", scratch / "absent", status=1).stderr
assert "matches no layer" in qfuse("plan", MLX, "--only=absent", status=1).stderr
assert "--force" in qfuse("compile", "-h").stdout
assert "reconstructed" in qfuse("models").stdout

layer = plan(
    MLX, "--set=proj=bits:8", "--set=up=bits:2,group:-1", "--only=0.mlp.up", "--scale-type=f32"
)
assert layer["format"] == "mlx" and layer["default"] == {"bits": 3, "group_size": 32}
assert list(layer["layers"]["model.layers.0.mlp.up_proj"].items())[:8] == [
    ("name", "model.layers.0.mlp.up_proj"),
    ("n", 128),
    ("k", 64),
    ("quantized", True),
    ("bits", 2),
    ("group_size", -1),
    ("bytes", 128 * (16 + 8)),
    ("reason", "--set 'up'"),
]

# With no shapes, plan shows the rules, and compile a command that works.
assert "model.layers.1.moe.gate" in qfuse("plan", STEP).stdout
assert plan(LISTED)["layers"]["merger.linear_fc2"]["n"] is None
advice = qfuse("compile", LISTED, "--only=merger.*2", "--stop-after=fuse", status=1).stderr
commands = [line.split("fits: ")[1] for line in advice.splitlines() if "fits: " in line]
assert [command.split()[-1] for command in commands] == ["qwen3-vl-8b", "qwen3-vl-32b"]
assert b"qfuse.matmul" in subprocess.check_output(commands[0], shell=True)
assert "preset qwen3-vl-8b" in qfuse("plan", LISTED, "--model=auto").stderr

ONE = [MLX, "--only=embed"]
log = qfuse("compile", *ONE, "--random-weights=1", "-o", scratch / "7b-chat.v2.o").stderr
assert "kB of random weights" in log and "\r" not in log
assert "_7b_chat_v2_module;" in (scratch / "7b-chat.v2.h").read_text()
assert "@other_module" in qfuse("compile", *ONE, "--name=other", "--emit=llvm").stdout

primary, terminal = pty.openpty()
subprocess.run(
    ["qfuse", "compile", *ONE, "--random-weights=1", "-o", scratch / "m.o"],
    stderr=terminal,
    check=True,
)
assert b"packing weights: " in os.read(primary, 65536)

results = json.loads(qfuse("bench", *ONE, "--rows=1,9", "--json").stdout)["results"]
assert [(r["n"], r["k"], r["rows"]) for r in results] == [(100, 64, 1), (100, 64, 9)]
assert all(
    abs(r["gop_per_s"] * r["seconds"] * 1e9 / (12800 * r["rows"]) - 1) < 1e-9 for r in results
)
