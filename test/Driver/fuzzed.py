# What `./dev fuzz` has found, each cut down to its cause.
# REQUIRES: numpy
# RUN: %python %s %t %root %baseline

import sys

from harness import qfuse, scratch

mlx = [f"{sys.argv[2]}/test/Formats/Inputs/mlx.json", "--model=none", f"--target={sys.argv[3]}"]

# An input order that leads outside the row.
out, weights = scratch / "model.o", scratch / "model.qfw"
qfuse("compile", *mlx, "--layer=w=8x64", "--set=w=order", "--random-weights=1", "-o", out)
with weights.open("r+b") as file:
    file.seek(4096)
    file.write((64).to_bytes(4, "little"))
message = qfuse("pack", weights, "--for", out, "-o", scratch / "again.qfw", status=1).stderr
assert "model.qfw: the input order of 'w' is damaged" in message, message
