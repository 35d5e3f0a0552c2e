# What is not a whole checkpoint is refused for what it is.
# REQUIRES: numpy
# RUN: %python %s %t

import itertools
import pickle

import checkpoints as c
import numpy as np
from harness import plan, qfuse, scratch

MLX = {"quantization": {"bits": 4, "group_size": 64}}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
tensors = c.tensors_of({"a": c.mlx(8, 64, 4, 64)})
whole = (c.save(scratch / "whole", MLX, tensors) / "model.safetensors").read_bytes()
folders = (scratch / f"case{index}" for index in itertools.count())


def save(files):
    folder = c.save(next(folders), MLX, {})
    (folder / "model.safetensors").unlink()
    for name, contents in files.items():
        (folder / name).write_bytes(contents)
    return folder


def refused(files, phrase, named=""):
    folder = save(files)
    message = qfuse("compile", folder / named, "-o", folder / "model.o", status=1).stderr
    assert phrase in message and str(folder / list(files)[-1]) in message, message
    assert not list(folder.glob("model.[oh]"))


for name in ("pytorch_model.bin", "model.pt", "model.ckpt", "model.safetensors"):
    for contents in (pickle.dumps({"a": 1}, 2), b"PK\3\4" + bytes(30)):
        refused({name: contents}, "a pickle")
        refused({name: contents}, "a pickle", named=name)
refused({"model.gguf": b"GGUF\3\0\0\0"}, "name it as the input")
refused({"model.qfw": b"qfusew\r\n"}, "a weights file", named="model.qfw")
for name in ("model.safetensors", "config.json", "model.safetensors.index.json"):
    refused({name: POINTER}, "git lfs pull")
    refused({name: b"<!DOCTYPE html>\n<html>"}, "a web page")
    refused({name: b""}, "finish its download")
refused({"model.safetensors": bytes(len(whole))}, "finish its download")
refused({"model.safetensors": whole[:-9]}, "truncated")
refused({"model-00001-of-00002.safetensors": whole}, "only 1 of its 2 shards")
refused({"model.safetensors": whole, "model.safetensors.aria2": b"x"}, "a download is unfinished")
refused({"model.safetensors.part": whole[:9]}, "a download is unfinished")
refused({"adapter_config.json": b"{}", "adapter_model.safetensors": whole}, "--lora takes")
for name in ("adapter_model", "adapters", "pytorch_lora_weights"):
    refused({"model.safetensors": whole, f"{name}.safetensors": whole}, "an adapter")
assert plan(save({"mixture-of-8-experts.safetensors": whole, "adapters.py": b"x"}))["layers"]

# Whoever asks for a model's outputs learns what the input is instead.
factors = {f"base_model.model.a.lora_{half}.weight": ("F32", np.ones((4, 4))) for half in "AB"}
unmerged = c.llama_block() | {"model.embed_tokens": c.dense(8, 64)}
unmerged["model.layers.0.mlp.up_proj.base_layer"] = unmerged.pop("model.layers.0.mlp.up_proj")
unmerged["model.layers.0.mlp.up_proj.lora_A.default"] = c.dense(4, 64)
for config, stored, phrase in (
    ({}, factors, "this is an adapter"),
    (c.TIED_LLAMA | MLX, c.tensors_of(unmerged), "holds an adapter"),
    (MLX | {"model_type": "gemma2"}, tensors, '"gemma2", an architecture that qfuse does not know'),
    (MLX | {"model_type": "llama"}, tensors, "'hidden_size' is missing"),
    (None, c.tensors_of({"a": c.dense(4, 4)}), "no config.json tells its architecture"),
):
    folder = c.save(next(folders), config, stored)
    if config is None:
        (folder / "config.json").unlink()
    error = qfuse("plan", folder, "--outputs=logits", status=1).stderr.partition("error:")[2]
    assert phrase in error and "--outputs" not in error, error

# A pickle beside safetensors is left alone, and a header's length may look like a pickle's start.
size = int.from_bytes(whole[:8], "little")
padded = b"\x80\x02" + bytes(6) + whole[8 : 8 + size].ljust(0x280) + whole[8 + size :]
assert list(plan(save({"model.safetensors": padded, "pytorch_model.bin": b"x"}))["layers"]) == ["a"]

for part, poison in itertools.product(("scales", "biases"), (np.nan, np.inf)):
    folder = c.save(next(folders), MLX, tensors | {f"a.{part}": ("BF16", np.full((8, 1), poison))})
    message = qfuse("dequantize", folder, "-o", folder / "floats", status=1).stderr
    assert "model.safetensors: 'a.weight' has a NaN or an infinity" in message, message
