# Tensors whose values cannot be a model's are refused, and a model's own zeros are not.
# REQUIRES: numpy
# RUN: %python %s %t %baseline

import itertools
import sys

import checkpoints as c
import numpy as np
from decoders import CONFIGS, make, save_decoder, save_float_decoder
from harness import compile_decoder, failure, qfuse, scratch
from qfuse import Context

TARGET = f"--target={sys.argv[2]}"
folders = (scratch / str(index) for index in itertools.count())


def expect_refusal(folder, cause):
    for command in (["compile", "-o", scratch / "none/m.o"], ["verify"]):
        message = qfuse(*command, folder, TARGET, status=1).stderr
        assert "model.safetensors" in message and cause in message, message
    assert not list(scratch.glob("none/*"))


def save_edited(edit):
    floats = make("llama").floats
    edit(floats)
    tensors = {name: ("F32", values) for name, values in floats.items()}
    return c.save(next(folders), CONFIGS["llama"], tensors)


for save, start, end in (
    (save_decoder, 0.9, 1),
    (save_decoder, 0.5, 1),
    (save_float_decoder, 0.9, 1),
    (save_float_decoder, 0.99, 1),
    (save_float_decoder, 0.3, 0.6),
):
    file = save(next(folders), "llama") / "model.safetensors"
    stored = np.fromfile(file, np.uint8)
    stored[int(start * len(stored)) : int(end * len(stored))] = 0
    stored.tofile(file)
    expect_refusal(file.parent, "download is unfinished")

# This gap starts on a row by chance, and ends where a piece of a download does.
file = save_edited(lambda floats: None) / "model.safetensors"
stored = bytearray(file.read_bytes())
row = np.float32(make("llama").floats["model.layers.1.mlp.down_proj.weight"][0])
start = stored.index(row.tobytes())
end = (start + 32768) // 4096 * 4096
stored[start:end] = bytes(end - start)
file.write_bytes(stored)
expect_refusal(file.parent, "download is unfinished")

BLOCK = "model.layers.1."
for name in (BLOCK + "input_layernorm.weight", BLOCK + "mlp.up_proj.weight"):
    for value in (np.nan, -np.inf):
        folder = save_edited(lambda floats, n=name, v=value: floats[n].put(-1, v))
        expect_refusal(folder, f"'{name}' holds a NaN or an infinity")

policy = scratch / "policy.json"
policy.write_text('{"quantization": {"bits": 4, "group_size": 32}}')
folder = save_edited(lambda floats: floats["model.norm.weight"].put(0, np.nan))
for command in (["quantize", "--config", policy], ["dequantize"]):
    assert "holds a NaN" in qfuse(*command, folder, "-o", scratch / command[0], status=1).stderr


def prune(floats):
    floats["lm_head.weight"][-20:] = 0
    floats[BLOCK + "mlp.down_proj.weight"][:] = 0
    floats[BLOCK + "mlp.up_proj.weight"][:, 24:] = 0


def thin_out(floats):
    floats["lm_head.weight"][:] = 0
    floats["lm_head.weight"][:3, :40] = 1


for edit in (prune, thin_out):
    qfuse("dequantize", save_edited(edit), "-o", scratch / "floats.safetensors")

# The cache is f16. An infinite key must not pass for one that no query attends to.
for part, rows in (("k", 7), ("v", slice(None))):

    def enlarge(floats, part=part, rows=rows):
        floats[f"{BLOCK}self_attn.{part}_proj.weight"][rows] *= 1e7

    context = Context(compile_decoder(save_edited(enlarge)), 8)
    for token in range(8):
        assert "f16 cache" in failure(context.eval, [token]) and len(context) == 0
