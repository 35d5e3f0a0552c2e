# Bad input gets one error that names the file and the tensor, and old outputs stay whole.
# REQUIRES: numpy
# RUN: %python %s %t

import itertools
import json

import checkpoints as c
import numpy as np
from harness import check_checkpoint, qfuse, scratch

MLX = {"quantization": {"bits": 4, "group_size": 64}}
SDNQ = {"quant_method": "sdnq", "weights_dtype": "uint4", "group_size": 64}
AUTOROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 64, "sym": True}
folders = (scratch / f"case{index}" for index in itertools.count())
out = scratch / "out" / "model.o"


def save(config, layers, change=None, shards=1):
    tensors = c.tensors_of(layers) | (change or {})
    return c.save(next(folders), config, {n: t for n, t in tensors.items() if t}, shards)


def snapshot():
    return {file.name: file.read_bytes() for file in out.parent.iterdir()}


def refused(folder, *phrases, flags=()):
    message = qfuse(
        "compile", folder, "-o", out, "--target=x86-64-baseline", *flags, status=1
    ).stderr
    assert message.count("error:") == 1 and str(folder) in message, message
    assert all(phrase in message for phrase in phrases), message
    assert snapshot() == before


good = {"q": c.mlx(8, 128, 4, 64), "k": c.mlx(8, 128, 4, 64)}
qfuse("compile", save(MLX, good), "-o", out)
before = snapshot()

for part in ("weight", "scales", "biases"):
    refused(save(MLX, good, {f"k.{part}": None}), f"missing tensor 'k.{part}'")
refused(save(MLX, good, {"k.biases": ("BF16", np.ones((7, 2)))}), "'k.biases' has shape [7, 2]")
refused(save(MLX, good, {"k.bias": ("F32", np.ones(9))}), "'k.bias' has shape [9], expected [8]")
refused(save(MLX, good, {"k.scales": ("U8", np.ones((8, 2)))}), "'k.scales' has dtype U8")
refused(save(MLX, good), "'k.weight' is 8 x", "--layer gives 9 x 128", flags=["--layer=k=9x128"])
refused(save(MLX, good), "'k' is stored as 4 bits", "--set", flags=["--set=k=skip"])
refused(save(MLX, {"q": c.dense(8, 64)}), "no layer is stored as mlx")
refused(save({}, good), "'k.biases'")

# Overrides that the tensors' shapes alone would allow.
refused(save(MLX, good), "'k' is", "groups of 96", flags=["--set=k=group:96", "--layer=k=8x128"])
refused(save(MLX, good), "'k' is stored in 4 bits", flags=["--set=k=bits:8,group:32"])
refused(save(MLX, good), "offset 'bias', not 'none'", flags=["--set=k=offset:none"])
short = save({**AUTOROUND, "group_size": 128}, {"l.0": c.gptq(8, 192, 4, 128)})
refused(short, "'l.0' is stored in groups of 128", flags=["--set=l=group:96"])
refused(save({"quantization": {**MLX["quantization"], "k": False}}, good), "'k'", "several ways")

# 4 bits in groups of 32 look like 2 bits in groups of 64, until K is known.
odd = {"q": c.mlx(8, 128, 4, 32)}
refused(save(MLX, odd), "'q'", "several ways")
assert "following the tensors" in check_checkpoint(save(MLX, odd), odd, "--layer=q=8x128")

unsigned = {"w": c.sdnq(8, 128, 4, 64)}
refused(save(SDNQ, unsigned, {"w.zero_point": None}), "missing tensor 'w.zero_point'")
refused(save(SDNQ, unsigned, {"w.svd_up": ("F16", np.ones((8, 1)))}), "missing tensor 'w.svd_down'")
refused(save(SDNQ, unsigned, {"w.lora": ("F16", np.ones((8, 1)))}), "'w.lora' is not part")
refused(save(SDNQ, unsigned, {"w.scale": ("F32", np.ones((1, 8)))}), "to match 'w.scale'")

# These show only once packing has begun.
refused(save(AUTOROUND, {"l.0": c.gptq(8, 64, 4, 64, symmetric=False)}), "'l.0.qzeros'", "'sym'")
off_by_one = {"l.0": c.gptq(8, 64, 4, 64, version=2)}
assert "zero point 9" in check_checkpoint(save(AUTOROUND, off_by_one), off_by_one)

llama = c.TIED_LLAMA | MLX
layers = c.llama_block() | {"model.embed_tokens": c.dense(8, 64)}
layers["model.layers.0.self_attn.q_prj"] = layers.pop("model.layers.0.self_attn.q_proj")
refused(save(llama, layers), "missing tensor 'model.layers.0.self_attn.q_proj.weight'", "q_prj")


def damaged(edit, file="model.safetensors", shards=1):
    folder = save(MLX, good, shards=shards)
    path = folder / file
    path.write_bytes(edit(path.read_bytes()))
    return folder


refused(damaged(lambda raw: raw[:-1]), "model.safetensors: 'k.biases'", "truncated")
refused(damaged(lambda raw: raw[:40]), "model.safetensors: truncated")
refused(damaged(lambda raw: raw + b"x"), "stray bytes")
refused(damaged(lambda raw: raw.replace(b"[8, 16]", b"[9, 16]", 1)), "'q.weight' has 512 bytes")
refused(damaged(lambda raw: raw.replace(b'"k.scales"', b'"q.scales"')), "'q.scales' appears twice")
refused(damaged(lambda raw: raw[:-1], "config.json"), "config.json: not valid JSON")
INDEX = "model.safetensors.index.json"
refused(damaged(lambda raw: raw.replace(b"part-1", b"gone"), INDEX, 2), "gone.safetensors: No such")
refused(damaged(lambda raw: raw.replace(b"part-1", b"../p"), INDEX, 2), "not a safetensors file in")
refused(damaged(lambda raw: raw.replace(b"q.scales", b"v.scales"), INDEX, 2), "tensor 'v.scales'")

folder = save({"quantization_config": SDNQ}, unsigned)
(folder / "quantization_config.json").write_text(json.dumps({**SDNQ, "group_size": 32}))
refused(folder, "'group_size' is 64, but", "quantization_config.json has 32")
