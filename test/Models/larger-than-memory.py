# REQUIRES: numpy
# RUN: %python %s %t
"""Weights are mapped, so a model runs in the memory that its chosen experts take."""

import functools
import hashlib
import json
import re
import struct
from pathlib import Path

import numpy as np
from harness import qfuse, scratch
from qfuse import Context, Model
from weights import list_members, sum_region

CONFIG = {
    "model_type": "qwen3_moe",
    "vocab_size": 64,
    "hidden_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 1,
    "head_dim": 64,
    "num_experts": 1024,
    "num_experts_per_tok": 1,
    "moe_intermediate_size": 1024,
    "quantization": {"bits": 4, "group_size": 64},
}
sum_zeros = functools.cache(lambda size: sum_region(bytes(size)))
(scratch / "config.json").write_text(json.dumps(CONFIG))
library = scratch / "model.so"
qfuse("compile", scratch / "config.json", "-o", library)

# A file of zeros that takes no room, under the header that the object expects.
code = library.read_bytes()
directory = re.search(rb'\{"version":2,"computation":.*?,"arrays":\[.*?\]\}', code)[0]
start = code.index(b"qfusew\r\n" + struct.pack("<Q", 2) + hashlib.sha256(directory).digest()[:16])
size = struct.unpack_from("<Q", code, start + 32)[0]
assert size > 170e9
entries, checksums = json.loads(directory), []
for layer in entries["layers"]:
    # A weight takes 4 bits, and a group of 64 two floats of 16 more.
    checksums += [sum_zeros(layer["n"] * layer["k"] * 9 // 16)] * len(list_members(layer["name"]))
checksums.append(sum_zeros(sum(4 * array["size"] for array in entries["arrays"])))
with library.with_suffix(".qfw").open("wb") as file:
    file.write(code[start : start + 64] + np.uint64(checksums).tobytes() + directory)
    file.truncate(size)

logits = Context(Model(library), 8).eval([1, 2, 3]).logits
library.with_suffix(".qfw").unlink()
assert np.array_equal(logits, np.zeros((1, 64)))
peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])
assert peak < 1 << 20, peak
