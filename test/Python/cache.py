# REQUIRES: numpy
# RUN: %python %s %t
"""The cache behind `qfuse.load`, and `qfuse cache`."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import warnings

import checkpoints as c
import numpy as np
import qfuse
from harness import distance, rng, scratch
from references import check_fails

root = scratch / "cache"
os.environ["QFUSE_CACHE"] = str(root)
CONFIG = {"quantization": {"bits": 4, "group_size": 64}}
first, second = c.mlx(40, 128, 4, 64), c.mlx(40, 128, 4, 64)
x = rng.normal(size=(3, 128)).astype(np.float32)


def save(name, layer):
    return c.save(scratch / name, CONFIG, c.tensors_of({"a": layer}))


def compiles(source, layer):
    """Whether loading does so. Either way, the weights must be this layer's."""
    with contextlib.redirect_stderr(io.StringIO()) as log:
        model = qfuse.load(source)
    assert distance(model.linear("a", x), x @ layer.weight.T) < 1e-2
    return "compiling" in log.getvalue()


def run(*arguments, status=0):
    command = [sys.executable, "-m", "qfuse", "cache", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


folder = save("my #1 $model", first)
file = folder / "model.safetensors"
assert compiles(folder, first) and not compiles(os.path.relpath(folder) + "/.", first)
file.chmod(0o600)
file.touch()
(folder / "notes.txt").touch()
assert not compiles(folder, first)

# New weights of the same size and date, as a copy leaves them, replace the entry.
before, other = file.stat(), save("other", second)
file.write_bytes((other / "model.safetensors").read_bytes())
os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
assert compiles(folder, second)
[entry] = root.iterdir()

for name, damage in (
    ("model.qfw", lambda data: data[:-256] + bytes(256)),
    ("model.so", lambda data: data[:20_000]),
    ("record.json", lambda data: data[:9]),
):
    (entry / name).write_bytes(damage((entry / name).read_bytes()))
    assert compiles(folder, second), name

# Damage that only a layer's first use finds drops the entry, even if the file then looks sound.
weights, model = entry / "model.qfw", qfuse.load(folder)
with open(weights, "r+b", buffering=0) as stored:
    sound = stored.read()
    os.pwrite(stored.fileno(), bytes(2000), len(sound) - 2000)
    check_fails("compiles it again", model.linear, "a", x, status=qfuse.Status.BAD_WEIGHTS)
    os.pwrite(stored.fileno(), sound, 0)
assert compiles(folder, second)

# A file that appears counts, and its warning comes with every load.
(folder / "broken.json").write_text("{")
for is_first in (True, False):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert compiles(folder, second) == is_first
    [warning] = caught
    assert warning.category is qfuse.CompilerWarning and "broken.json" in str(warning.message)
(folder / "broken.json").unlink()

# Shards in a linked folder.
linked = save("linked", first)
(linked / "model.safetensors").unlink()
(linked / "shards").symlink_to(other)
shards = dict.fromkeys(c.tensors_of({"a": first}), "shards/model.safetensors")
(linked / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
assert compiles(linked, second)
save("first", first).joinpath("model.safetensors").replace(other / "model.safetensors")
assert compiles(linked, first)

# With room for two entries, the one that was used longest ago goes.
size = sum(file.stat().st_size for file in entry.iterdir())
os.environ["QFUSE_CACHE_GB"] = f"{2.5 * size / 1e9:.9f}"
assert compiles(other, first) and not compiles(linked, first) and not entry.exists()
assert compiles(folder, second) and not compiles(linked, first)
assert [str(linked) in line for line in run("list").splitlines()] == [True, False]

# This compiler writes something, and has its caller ended.
stand_in = scratch / "compiler"
stand_in.write_text(
    '#!/bin/sh\nfor word; do [ "$last" = -o ] && mkdir -p "$word"; last=$word; done\n'
    'kill -"$SIGNAL" $PPID\n[ "$SIGNAL" = 9 ] || exec sleep 600\n'
)
stand_in.chmod(0o755)
for number, left in ((signal.SIGTERM, 0), (signal.SIGKILL, 1)):
    command = [sys.executable, "-c", "import qfuse, sys; qfuse.load(sys.argv[1])", other]
    environment = os.environ | {"QFUSE": str(stand_in), "SIGNAL": str(int(number))}
    assert subprocess.run(command, env=environment).returncode == -number
    assert len(list(root.iterdir())) == 2 + left
assert not compiles(linked, first) and len(list(root.iterdir())) == 2

# Only entries are cleared.
(root / "thesis").mkdir()
(root / "thesis" / "model.so").touch()
run("clear", "--all", status=2)
run("clear")
assert os.listdir(root) == ["thesis"] and not run("list")
