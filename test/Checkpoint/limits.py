# Input past each limit is refused by name, and input within it is read.
# REQUIRES: numpy
# RUN: %python %s %t

import itertools
import json
import struct

import checkpoints as c
from harness import plan, qfuse, scratch

MLX = {"quantization": {"bits": 4, "group_size": 64}}
files = (scratch / f"case{index}" for index in itertools.count())


def refused(path, phrase, *flags):
    message = qfuse("plan", path, *flags, status=1).stderr
    assert phrase in message and str(path) in message, message[:1000]


def write(ending, contents, size=None):
    path = next(files) / f"input{ending}"
    path.parent.mkdir()
    with path.open("wb") as file:
        file.write(contents)
        file.truncate(size)
    return path


def config(value):
    return write(".json", json.dumps(value).encode())


def empty_tensors(shapes):
    header = {name: {"dtype": "F16", "shape": s, "data_offsets": [0, 0]} for name, s in shapes}
    text = json.dumps(header).encode()
    return write(".safetensors", struct.pack("<Q", len(text)) + text)


def nested(depth):
    return write(
        ".json", json.dumps(MLX)[:-1].encode() + b', "a": ' + b"[" * depth + b"]" * depth + b"}"
    )


def with_patterns(patterns):
    extra = {pattern: {"bits": 8} for pattern in patterns}
    settings = {"quant_method": "auto-round", "bits": 4, "group_size": 64, "sym": True}
    return config(settings | {"extra_config": extra})


refused(write(".json", b"{", 50_000_001), "over 50,000,000 bytes")
refused(write(".safetensors", struct.pack("<Q", 100_000_001) + b"{"), "over 100,000,000 bytes")
refused("/dev/zero", "not a regular file")
assert plan(nested(63))["format"] == "mlx"
refused(nested(64), "nested more than 64 deep")
refused(nested(1_000_000), "nested more than 64 deep")

refused(empty_tensors([("a", [0] * 33)]), "'a' has over 32 axes")
refused(empty_tensors([("a" * 1025, [0])]), "over 1,024 bytes")
refused(empty_tensors([("a\0b", [0])]), r"'a\u0000b' holds a null character")
refused(empty_tensors([("a.weight", [2**24 + 1, 0])]), "from 1 to 16777216")
refused(empty_tensors([("a", [2**40, 2**40])]), "which is not the size")
stacks = [("a.experts.weight", [2, 0, 0]), ("b.experts.weight", [2**20 - 1, 0, 0])]
refused(empty_tensors(stacks), "over 1,048,576 layers")

LAYER = "--layer=model.layers.0." + "a" * 40 + "!b=64x64"
assert plan(config(MLX), LAYER, "--only=layers|" + "a" * 7900)["layers"]
assert "is too long" in qfuse("plan", config(MLX), LAYER, "--only=" + "a" * 9000, status=2).stderr
refused(with_patterns([r"(a+)+b$"]), "takes over 1,048,576 steps", LAYER)
# Each search stays under that, and all of them do not.
slow = with_patterns([r"a*a*a*a*b$"])
assert len(plan(slow, LAYER)["layers"]) == 1
refused(slow, "over 536,870,912 steps", LAYER.replace(".0.", ".{0..9999}."))

# As many keys as a large model has tensors, which a search for each would take minutes to read.
names = {f"experts.{index}.up": MLX["quantization"] for index in range(110_000)}
many = config({"quantization": MLX["quantization"] | names, "limits": [float("nan")] * 100_000})
assert len(plan(many, "--layer=experts.7.up=64x64")["unmatched_rules"]) == len(names) - 1

layer = c.tensors_of({"a": c.mlx(8, 64, 4, 64)})
outside = c.save(scratch / "outside", MLX, layer) / "model.safetensors"
for shard in (str(outside), "../outside/model.safetensors", "..\\outside\\model.safetensors"):
    folder = c.save(next(files), MLX, layer)
    index = {"weight_map": dict.fromkeys(layer, shard)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    refused(folder, "not a safetensors file in this folder")
