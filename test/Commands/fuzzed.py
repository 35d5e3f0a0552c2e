# What `./dev fuzz` has found, each cut down to its cause.
# REQUIRES: numpy
# RUN: %python %s %t %root %baseline

import sys

from harness import qfuse, scratch
from weights import sum_region

mlx = [f"{sys.argv[2]}/test/Formats/Inputs/mlx.json", "--model=none", f"--target={sys.argv[3]}"]

# An input order that leads outside the row.
out, weights = scratch / "model.o", scratch / "model.qfw"
qfuse("compile", *mlx, "--layer=w=8x64", "--set=w=order", "--random-weights=1", "-o", out)
stored = bytearray(weights.read_bytes())
stored[4096:4100] = (64).to_bytes(4, "little")
stored[64:72] = sum_region(stored[4096:]).to_bytes(8, "little")
weights.write_bytes(stored)
message = qfuse("pack", weights, "--for", out, "-o", scratch / "again.qfw", status=1).stderr
assert "model.qfw: the input order of 'w' is damaged" in message, message
