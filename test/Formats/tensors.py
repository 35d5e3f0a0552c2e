# Each format's tensors, written by NumPy from known codes, give exactly those weights.
# REQUIRES: numpy
# RUN: %python %s %t

import checkpoints as c
import numpy as np
from harness import check_checkpoint, dequantize, plan, scratch


def check(name, config, layers, shards=1, others=None):
    tensors = c.tensors_of(layers) | (others or {})
    folder = c.save(scratch / name, config, tensors, shards)
    log = check_checkpoint(folder, layers, "--target=x86-64-baseline")
    assert "warning" not in log, log
    for layer_name, planned in plan(folder)["layers"].items():
        parts = layers[layer_name].parts
        stored = sum(c.encode(*parts[part]).nbytes for part in parts if part != "bias")
        assert planned["bytes"] == stored, layer_name
    return folder


# The encoders themselves, against bytes that the real packers gave.
for bits, codes, expected in [
    (3, [1, 2, 3, 4, 5, 6, 7, 3], "e1ea73"),
    (5, [1, 2, 3, 4, 5, 30, 9, 22], "c122c3e425"),
    (6, [1, 2, 3, 57], "c18243"),
    (7, [1, 2, 3, 4, 5, 6, 7, 83], "81028304058687"),
]:
    assert c.encode("U8", c.sdnq_bytes(np.array(codes), bits)).tobytes().hex() == expected
assert c.bit_stream(np.array([1, 2, 3, 57]), 6).tobytes().hex() == "8130e4"

layers = {"a": c.int8(19, 70).with_bias(), "b": c.int8(3, 130, dtype="F32"), "c": c.dense(5, 9)}
listed = {
    "a": {"in_features": 70, "out_features": 19, "has_bias": True},
    "b": {"in_features": 130, "out_features": 3},
}
norm = {"norm.weight": ("BF16", np.arange(4.0))}
folder = check("int8", {"method": "pytorch_int8", "int8_layers": listed}, layers, others=norm)
assert plan(folder)["other_tensors"] == ["norm.weight"]
assert set(dequantize(folder)) == {"a.weight", "a.bias", "b.weight", "c.weight", "norm.weight"}
assert dequantize(folder)["norm.weight"].tolist() == [0, 1, 2, 3]

widths = {2: 128, 3: 64, 4: 64, 5: 32, 6: 64, 8: 32}
layers = {f"w{b}": c.mlx(b + 14, 128, b, g, "F16" if b % 2 else "BF16") for b, g in widths.items()}
settings = {f"w{b}": {"bits": b, "group_size": g} for b, g in widths.items() if b != 4}
layers["left"] = c.dense(4, 64, "F32").with_bias("F32")
check("mlx", {"quantization": {"bits": 4, "group_size": 64, **settings}}, layers, shards=3)

# Runs of codes cross rows and groups, and every other group of 101 starts mid-byte.
layers = {f"u{b}": c.sdnq(8, 202, b, 101) for b in range(1, 9)}
layers |= {f"i{b}": c.sdnq(8, 37, b, 37, signed=True, dtype="BF16") for b in (2, 3, 6, 8)}
types = {("uint" if name[0] == "u" else "int") + name[1]: [name] for name in layers}
check(
    "sdnq",
    {
        "quant_method": "sdnq",
        "weights_dtype": "uint4",
        "group_size": 64,
        "modules_dtype_dict": types,
    },
    layers,
)

# K = 160 leaves a short last group; asymmetric zero points include 0.
for packing, version in (("auto_round:auto_gptq", 1), ("auto_round", 2)):
    layers = {f"l.{b}": c.gptq(32, 160, b, 64, False, version) for b in (2, 3, 4, 8)}
    overrides = {name: {"bits": int(name[2]), "sym": False} for name in layers}
    layers |= {
        f"experts.{e}.w": c.gptq(32, 64, 4, 64, True, version).with_bias() for e in (0, 1, 3)
    }
    check(
        f"gptq{version}",
        {
            "quant_method": "auto-round",
            "bits": 4,
            "group_size": 64,
            "sym": True,
            "packing_format": packing,
            "extra_config": overrides,
        },
        layers,
        shards=2,
    )

# More rows than one batch of the packer, whose second then starts inside a run of codes.
big = {"l.0": c.gptq(288, 16416, 3, 128)}
check("batches", {"quant_method": "auto-round", "bits": 3, "group_size": 128}, big)
check(
    "runs",
    {"quant_method": "sdnq", "weights_dtype": "uint5", "group_size": -1},
    {"w": c.sdnq(72, 70001, 5, 70001)},
)

experts = [c.mlx(8, 64, 4, 64) for _ in range(3)]
stacked = {
    f"moe.{part}": (dtype, np.stack([e.parts[part][1] for e in experts]))
    for part, (dtype, _) in experts[0].parts.items()
}
folder = c.save(scratch / "stack", {"quantization": {"bits": 4, "group_size": 64}}, stacked)
check_checkpoint(folder, {f"moe[{index}]": expert for index, expert in enumerate(experts)})
assert {name: t.shape for name, t in dequantize(folder).items()} == {"moe.weight": (3, 8, 64)}
# No expert may take another's index.
some = dequantize(folder, r"--only=\[[02]\]")
assert set(some) == {"moe[0].weight", "moe[2].weight"}
assert np.array_equal(some["moe[2].weight"], experts[2].weight.astype(np.float32))
