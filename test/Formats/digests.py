# `verify` holds a checkpoint to its manifest's digests.
# REQUIRES: numpy
# RUN: %python %s %t

import hashlib
import json

import checkpoints as c
import numpy as np
from harness import qfuse, scratch


def sha256(data):
    return hashlib.sha256(data).hexdigest()


tensors = c.tensors_of({"w": c.mlx(8, 64, 4, 64)})
folder = c.save(scratch / "model", {}, tensors | {"draft.norm.weight": ("F32", np.ones(4))})
(folder / "LICENSE").write_text("terms")
records = [
    {"name": name, "dtype": dtype, "shape": values.shape, "sha256": sha256(c.encode(dtype, values))}
    for name, (dtype, values) in tensors.items()
]
files = [
    {"file": file.name, "bytes": file.stat().st_size, "sha256": sha256(file.read_bytes())}
    for file in folder.iterdir()
]
settings = {"defaultBits": 4, "groupSize": 64, "resolvedMap": {"w": 4}}
settings["prefixes"] = [{"prefix": "w", "sha256": "not known", "tensors": records}]
manifest = {"schemaVersion": 2, "files": files, "quantization": settings}
(folder / "manifest.json").write_text(json.dumps(manifest))

report = qfuse("verify", folder).stdout
assert "3 files and 3 tensors match" in report and "  draft.norm.weight\n" in report, report

(folder / "LICENSE").unlink()
assert "missing 'LICENSE'" in qfuse("verify", folder).stderr

stored = bytearray((folder / "model.safetensors").read_bytes())
stored[stored.find(c.encode(*tensors["w.scales"]).tobytes())] ^= 1
(folder / "model.safetensors").write_bytes(stored)
error = qfuse("verify", folder, status=1).stderr
assert "'w.scales' has the SHA-256" in error and "2 wrong digests" in error, error
assert sha256(stored) in error and "w.biases" not in error

files[0]["file"] = "../elsewhere"
(folder / "manifest.json").write_text(json.dumps(manifest))
assert "not in this folder" in qfuse("verify", folder, status=1).stderr
