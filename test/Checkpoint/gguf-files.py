# REQUIRES: gguf
# RUN: %full-python %s %t
"""The GGUF container: its parts, its limits, and what it refuses."""

import json
import struct

import gguf
import numpy as np
from ggufs import draw, write
from harness import dequantize, plan, qfuse, scratch
from references import INPUTS

random, file = np.random.default_rng(0), scratch / "model.gguf"
drawn = {f"{name}.weight": draw("Q4_0", (8, 64), random) for name in "abc"}
tensors = {name: ("Q4_0", (8, 64), blocks) for name, (blocks, _) in drawn.items()}
whole = write(file, tensors, {"general.name": "n", "sizes": [1, 2]}).read_bytes()
assert json.loads(qfuse("metadata", file).stdout)["sizes"] == [1, 2]


def check(path):
    floats = dequantize(path)
    assert all(np.array_equal(floats[name], weight) for name, (_, weight) in drawn.items())


def refused(contents, phrase, *flags, path=file):
    if contents is not None:
        path.write_bytes(contents)
    message = qfuse("plan", path, *flags, status=1).stderr
    assert phrase in message and str(path.parent) in message, message


def patch(after, form, *values, skip=0):
    """The whole file, with other numbers after those bytes."""
    start = whole.index(after) + len(after) + skip
    return whole[:start] + struct.pack(form, *values) + whole[start + struct.calcsize(form) :]


# Some stores name a file by its hash.
(scratch / "sha256-01ab").write_bytes(patch(b"GGUF", "<I", 2))
check(scratch / "sha256-01ab")

# What `dequantize` leaves alone keeps its bytes.
kept = dequantize(file, "--only=a")["b.weight"]
assert np.array_equal(kept, drawn["b.weight"][0].reshape(8, 36))

(sign := scratch / "model.gguf.aria2").touch()
refused(whole, "a download is unfinished")
sign.unlink()
for length in (4, 20, 60, whole.index(b"b.weight"), len(whole) - 9):
    refused(whole[:length], "finish its download")
refused(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")
refused(patch(b"GGUF", "<I", 1), "version 1 of GGUF")
refused(patch(b"GGUF", ">I", 3), "big-endian")
refused(patch(b"GGUF", "<Q", 1 << 40, skip=4), "tensors or keys")
refused(patch(b"sizes", "<Q", 1 << 62, skip=8), "its arrays have over")
refused(patch(b"sizes", "<I", 9, skip=4), "'sizes' has a value of the type 9")
refused(patch(b"b.weight", "<I", 99), "'b.weight' has 99 axes")
refused(patch(b"b.weight", "<q", 48, skip=4), "not whole blocks of Q4_0")
refused(patch(b"b.weight", "<q", -8, skip=12), "'b.weight' has shape")
refused(patch(b"b.weight", "<I", 137, skip=20), "'b.weight' has the type 137")
refused(patch(b"b.weight", "<Q", 32, skip=24), "overlaps")
refused(patch(b"b.weight", "<Q", 2**64 - 32, skip=24), "finish its download")
refused(whole.replace(b"b.weight", b"a.weight"), "'a.weight'")
refused(write(file, tensors, {"prism.hadamard.size": 64}).read_bytes(), "a rotation")
refused(whole, "never quantizes again", "--config", INPUTS / "../../Formats/Inputs/mlx.json")
refused(whole, '"none", an architecture that qfuse does not know', "--outputs=logits")

poisoned = drawn["a.weight"][0].copy()
poisoned[3, :2] = np.float16([np.inf]).view(np.uint8)
write(file, {"a.weight": ("Q4_0", (8, 64), poisoned)})
assert "NaN or an infinity" in qfuse("dequantize", file, "-o", scratch / "f", status=1).stderr

# Any part stands for them all. The first may have keys alone.
write(scratch / "cut.gguf", tensors, split_max_tensors=2, small_first_shard=True)
parts = sorted(scratch.glob("cut-*.gguf"))
assert len(parts) == 3
check(parts[0])
check(parts[2])
refused(parts[1].read_bytes(), "names must end as in -00001-of-00003.gguf")
refused(parts[1].read_bytes(), "not part 3 of 3", path=parts[2])
parts[2].unlink()
refused(None, "cut-00003-of-00003.gguf", path=parts[0])

# A tower is a second file, which must be this model's.
seeing, tower = (INPUTS / "gguf-qwen3-vl" / name for name in ("model.gguf", "mmproj.gguf"))
assert "v.blk.0.attn_qkv" in plan(seeing, f"--mmproj={tower}")["layers"]
refused(None, "--mmproj names its file", "--outputs=image", path=seeing)
refused(None, "this is a vision tower", path=tower)
refused(None, "this file holds none", f"--mmproj={seeing}", path=seeing)
refused(None, "knows no tower", f"--mmproj={tower}", path=INPUTS / "gguf-llama" / "model.gguf")
refused(
    None, "is another model's", f"--mmproj={tower}", path=INPUTS / "gguf-qwen3.5-moe/model.gguf"
)

# A key that changes the mathematics is never passed over.
reader = gguf.GGUFReader(INPUTS / "gguf-llama" / "model.gguf")
keys = {key: field.contents() for key, field in reader.fields.items() if key.startswith("llama.")}
floats = {own.name: gguf.dequantize(own.data, own.tensor_type) for own in reader.tensors}
for key, value in (("attention.sliding_window", 8), ("attn_logit_softcapping", 50.0)):
    write(file, floats, keys | {f"llama.{key}": value}, "llama")
    error = qfuse("compile", file, "--stop-after=import", status=1).stderr
    assert key.removeprefix("attention.") in error, error
write(file, floats, {key: keys[key] for key in keys if "epsilon" not in key}, "llama")
refused(None, "'llama.attention.layer_norm_rms_epsilon' is missing")
named = write(file, floats, keys | {"llama.block_count": "two"}, "llama").read_bytes()
refused(named.replace(b"two", b"t\xffo"), "'llama.block_count' is \"t\\ufffdo\"; expected")
assert json.loads(qfuse("metadata", file).stdout)["llama.block_count"] == "t\ufffdo"
write(file, floats, keys | {"llama.block_count": 1}, "llama")
refused(None, "'llama.block_count' is 1, and it has the tensors of more")

# A config.json of the same model knows nothing of the converter's order of rows.
config = {"model_type": "llama", "hidden_size": 32, "intermediate_size": 32, "vocab_size": 67}
config |= {"num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 16}
(scratch / "config.json").write_text(json.dumps(config))
write(file, floats, keys, "llama")
flags = ["--model-config", scratch / "config.json", "--stop-after=import"]
assert "leave out --model-config" in qfuse("compile", file, *flags, status=1).stderr
