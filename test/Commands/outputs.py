# Outputs are the same every time, and are replaced whole or not at all.
# REQUIRES: numpy
# RUN: %python %s %t %baseline

import fcntl
import os
import resource
import signal
import subprocess
import sys
import time

import checkpoints as c
from decoders import save_decoder
from harness import qfuse, scratch

MLX = {"quantization": {"bits": 4, "group_size": 64}}
TARGET = f"--target={sys.argv[2]}"
out = scratch / "out"


def snapshot(folder=out):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


def start(folder, *flags, **options):
    command = ["qfuse", "compile", folder, TARGET, *flags, "-o", out / "model.so"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for_partial_files(count, *processes):
    while len(list(out.glob(".*.partial"))) < count:
        assert all(process.poll() is None for process in processes)
        time.sleep(0.01)


# From other folders, on other threads.
for name, flags in (("a", []), ("bb", ["--mlir-disable-threading"])):
    folder = save_decoder(scratch / name / "checkpoint", "llama")
    qfuse("compile", folder, *flags, "-o", scratch / name / "out" / "model.so")
assert snapshot(scratch / "a/out") == snapshot(scratch / "bb/out")

folders, expected = [], []
for name, n in (("first", 8), ("second", 40)):
    folders.append(c.save(scratch / name, MLX, c.tensors_of({"w": c.mlx(n, 64, 4, 64)})))
    assert start(folders[-1]).wait() == 0
    expected.append(snapshot())

# The folder's lock holds each compilation back just before it replaces anything.
lock = os.open(out, os.O_RDONLY)
fcntl.flock(lock, fcntl.LOCK_EX)
for ending in (signal.SIGTERM, signal.SIGKILL):
    process = start(folders[0])
    wait_for_partial_files(3, process)
    process.send_signal(ending)
    assert process.wait() == -ending and snapshot() == expected[1]
    assert len(list(out.glob(".*"))) == (3 if ending == signal.SIGKILL else 0)
for file in out.glob(".*"):
    file.unlink()

qfuse("plan", folders[0], "-o", out / "plan.txt")  # One file needs no turn.
(out / "plan.txt").unlink()
both = [start(folder, "--depfile", scratch / "model.d") for folder in folders]
assert all(any("waiting for the lock" in line for line in process.stderr) for process in both)
os.close(lock)
assert [process.wait() for process in both] == [0, 0] and snapshot() in expected


def fill_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))


before = snapshot()
process = start(
    folders[0] / "config.json", "--layer=w=4096x1024", "--random-weights=1", preexec_fn=fill_disk
)
assert "model.qfw: cannot write" in process.communicate()[1] and process.returncode == 1
assert snapshot() == before and not list(out.glob(".*"))
