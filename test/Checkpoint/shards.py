# REQUIRES: numpy
# RUN: %python %s %t
"""A folder with two sets of weights, or with the index of another, gives the set that is meant."""

import itertools
import json

import checkpoints as c
from harness import plan, qfuse, scratch

MLX = {"quantization": {"bits": 4, "group_size": 64}}
INDEX = "model.safetensors.index.json"
a, b = (c.tensors_of({name: c.mlx(8, 64, 4, 64)}) for name in "ab")
other_names, other_shapes = (c.tensors_of({name: c.dense(4, 4)}) for name in "xa")
folders = (scratch / f"case{index}" for index in itertools.count())


def save(files):
    folder = next(folders)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(MLX))
    for name, contents in files.items():
        if name.endswith(".json"):
            (folder / name).write_text(json.dumps({"weight_map": contents}))
        else:
            c.save_tensors(folder / f"{name}.safetensors", contents)
    return folder


def index_of(files):
    return {name: f"{file}.safetensors" for file, tensors in files.items() for name in tensors}


WHOLE = {"model": a | b}
SHARDS = {"model-00001-of-00002": a, "model-00002-of-00002": b}
INDEXED = SHARDS | {INDEX: index_of(SHARDS)}
STALE = {INDEX: index_of({"model-00001-of-00003": a, "model-00003-of-00003": other_names})}
MISTRAL = {"consolidated": other_names}
for files, message in (
    (WHOLE | STALE, "none of its shards"),
    (SHARDS | STALE, "none of its shards"),
    (SHARDS | {INDEX: index_of(dict.fromkeys(SHARDS, other_names))}, "none of its tensors"),
    (SHARDS | {INDEX: index_of(dict(zip(SHARDS, (b, a), strict=True)))}, ""),
    (WHOLE | MISTRAL, "consolidated.safetensors, a second copy"),
    (SHARDS | MISTRAL, "consolidated.safetensors, a second copy"),
    (INDEXED | MISTRAL | {"consolidated.safetensors.index.json": index_of(MISTRAL)}, "second copy"),
    (WHOLE | MISTRAL | {"consolidated.safetensors.index.json": index_of(MISTRAL)}, "second copy"),
    (WHOLE | {"model.fp16": other_shapes}, "model.fp16.safetensors, a second copy"),
    (WHOLE | {"backup": other_shapes}, "backup.safetensors: no tensor is taken"),
    (WHOLE | {"model-00001-of-00004": other_shapes}, "00004.safetensors: no tensor is taken"),
    (INDEXED | {"model": other_shapes}, "model.safetensors: no tensor is taken"),
    ({"model": a, "vision": b}, ""),
):
    folder = save(files)
    assert {name: layer["n"] for name, layer in plan(folder)["layers"].items()} == {"a": 8, "b": 8}
    log = qfuse("plan", folder).stderr
    assert message in log and bool(message) == bool(log), (list(files), log)

for files, message in (
    (STALE | {"model-00001-of-00003": a} | WHOLE, "model-00003-of-00003.safetensors: No such"),
    (STALE | {"model-00001-of-00002": a}, "model-00001-of-00003.safetensors: No such"),
    (STALE | {"vision": b}, "model-00001-of-00003.safetensors: No such"),
    (SHARDS | {"model-00001-of-00001": a | b}, "name one file"),
    ({"first": a, "second": a}, "name one file"),
):
    assert message in qfuse("plan", save(files), status=1).stderr, list(files)
