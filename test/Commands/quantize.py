# REQUIRES: numpy
# RUN: %python %s %t
"""`quantize` against NumPy's reading of each format. ./dev conformance asks the real loaders."""

import json

import checkpoints
import numpy as np
from checkpoints import load_tensors, save, spread
from decoders import CONFIGS, make, save_decoder, save_float_decoder
from harness import dequantize, distance, plan, qfuse, scratch

source = save_float_decoder(scratch / "float", "llama")
(source / "tokenizer.json").write_text("{}")
floats = load_tensors(source / "model.safetensors")


def unpack(words, bits):
    stream = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), axis=-1, bitorder="little")
    return stream.reshape(len(words), -1, bits) @ (1 << np.arange(bits))


def read_int8(get, layer):
    scales = spread(get("scale"), layer["k"], layer["k"] // get("scale").shape[1])
    return get("weight_int8") * scales.astype(np.float64), scales


def read_mlx(get, layer):
    scales, biases = (spread(get(p), layer["k"], layer["group_size"]) for p in ("scales", "biases"))
    return unpack(get("weight"), layer["bits"]) * scales + biases, scales


def read_gptq(get, layer, added=1):
    zeros = unpack(get("qzeros"), layer["bits"]).T + added
    scales, zeros = (spread(x, layer["k"], layer["group_size"]) for x in (get("scales").T, zeros))
    return (unpack(get("qweight").T, layer["bits"]) - zeros) * scales, scales


def read_compressed(get, layer):
    assert list(get("weight_shape")) == [layer["n"], layer["k"]]
    bits, zeros = layer["bits"], 2 ** (layer["bits"] - 1)
    if layer["offset"] == "zero":
        zeros = unpack(get("weight_zero_point").T, bits).T[: layer["n"]]
        zeros = spread(zeros, layer["k"], layer["group_size"])
    scales = spread(get("weight_scale"), layer["k"], layer["group_size"])
    return (unpack(get("weight_packed"), bits) - zeros) * scales, scales


def read_sdnq(get, layer):
    """Finds where each bit went by packing one bit at a time."""
    n, k, bits = layer["n"], layer["k"], layer["bits"]
    if bits == 8:
        codes = get("weight").reshape(n, k).astype(np.int64)
    else:
        units = np.kron(np.eye(8, dtype=np.int64), (1 << np.arange(bits))[:, None])
        places = [
            np.argmax(unpack(checkpoints.sdnq_bytes(u, bits).astype("u1").reshape(1, -1), 1))
            for u in units
        ]
        stream = unpack(get("weight").astype("u1").reshape(-1, bits), 1)[:, places]
        codes = (stream.reshape(n, k, bits) @ (1 << np.arange(bits))) - (
            layer["offset"] == "none"
        ) * 2 ** (bits - 1)
    group = k // get("scale").reshape(n, -1).shape[1]
    scales = spread(get("scale").reshape(n, -1), k, group)
    minima = spread(get("zero_point").reshape(n, -1), k, group) if layer["offset"] == "bias" else 0
    return codes * scales + minima, scales


def listed(name):
    n, k = floats[name + ".weight"].shape
    return {"in_features": k, "out_features": n, "has_bias": name + ".bias" in floats}


DOWN = [f"model.layers.{index}.mlp.down_proj" for index in range(3)]
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 64}
WIDTHS = ["--set=q_proj=bits:2", "--set=k_proj=bits:3", "--set=v_proj=bits:8", "--set=o_proj=skip"]
CASES = {
    "int8": (
        {"method": "pytorch_int8", "int8_layers": {n: listed(n) for n in [*DOWN, "lm_head"]}},
        [],
        read_int8,
    ),
    "mlx": ({"quantization": {"bits": 5, "group_size": 32}}, WIDTHS, read_mlx),
    "list": ({"bits": 6, "group_size": 32, "quantized": DOWN}, [], read_mlx),
    "symmetric": (ROUND | {"sym": True}, WIDTHS, read_gptq),
    "asymmetric": (ROUND | {"sym": False}, WIDTHS, read_gptq),
    "plain": (
        ROUND | {"sym": False, "packing_format": "auto_round"},
        WIDTHS,
        lambda get, layer: read_gptq(get, layer, 0),
    ),
    "gptq": ({"quant_method": "gptq", "bits": 4, "group_size": 32}, WIDTHS, read_gptq),
    "gptq-2": (
        ROUND | {"quant_method": "gptq", "sym": False, "checkpoint_format": "gptq_v2"},
        WIDTHS,
        lambda get, layer: read_gptq(get, layer, 0),
    ),
    "compressed": (
        {"quant_method": "compressed-tensors", "config_groups": {"W4A16": ["Linear"]}},
        ["--set=.*=group:32", "--set=embed=skip", *WIDTHS[2:], "--set=head|q_=bits:2,offset:zero"],
        read_compressed,
    ),
    "sdnq": (
        {
            "quant_method": "sdnq",
            "weights_dtype": "int8",
            "minimum_allowed_numel": 0,
            "modules_dtype_dict": {
                f"{kind}{bits}": [f"model.layers.{index}.*.{name}"]
                for index, kind in enumerate(["int", "uint"])
                for bits, name in enumerate(PROJECTIONS, 1)
                if (kind, bits) != ("int", 1)
            },
        },
        ["--set=lm_head=offset:bias,group:16"],
        read_sdnq,
    ),
}


def summarize(layers):
    keys = ["quantized", "bits", "group_size", "offset", "float_type", "bytes"]
    return {name: [layer[key] for key in keys] for name, layer in layers.items()}


for case, (config, flags, read) in CASES.items():
    policy, folder = scratch / f"{case}.json", scratch / case
    policy.write_text(json.dumps(config))
    flags = ["--config", policy, *flags]
    searched = dequantize(source, *flags)
    flags.append("--rounding=nearest")
    qfuse("quantize", source, *flags, "-o", folder)
    assert (folder / "tokenizer.json").exists()
    assert qfuse("plan", folder).stderr == "", case
    layers, stored = plan(folder)["layers"], load_tensors(folder / "model.safetensors")
    planned = plan(source, *flags)["layers"]
    if case == "sdnq":  # It stores each byte of 1-bit codes as an I64.
        planned["model.layers.1.self_attn.q_proj"]["bytes"] += 7 * 64 * 64 // 8
    if case == "compressed":  # It pads the 67 zero points of each group to whole words.
        planned["lm_head"]["bytes"] += 6
    for layer in planned.values() if case.startswith("gptq") else ():
        layer["bytes"] += 4 * layer["k"] * layer["quantized"]  # Its g_idx.
    assert summarize(layers) == summarize(planned), case

    quantized = {name: layer for name, layer in layers.items() if layer["quantized"]}
    assert len(quantized) >= 3
    gains = []
    for name, layer in quantized.items():
        weight, scales = read(lambda part, t=stored, name=name: t[f"{name}.{part}"], layer)
        # Half a step, but at a group's ends, where the nearest code may not exist.
        steps = np.abs(weight - floats[name + ".weight"]) / np.abs(scales)
        size = layer["k"] if layer["group_size"] < 0 else layer["group_size"]
        starts = np.arange(0, layer["k"], size)
        ends = [f.reduceat(weight, starts, axis=1) for f in (np.minimum, np.maximum)]
        is_end = np.any([weight == spread(end, layer["k"], size) for end in ends], axis=0)
        assert (steps <= np.where(is_end, 1.5, 0.501)).all(), (case, name, steps.max())
        # The search weights an error by the size of its weight, and loses in no group.
        exact = floats[name + ".weight"].astype(np.float64)
        means = np.add.reduceat(exact**2, starts, axis=1) / np.diff([*starts, layer["k"]])
        importance = 1 + exact**2 / spread(means, layer["k"], size)
        errors = [(own - exact) ** 2 for own in (searched[name + ".weight"], weight)]
        found, spanned = (np.add.reduceat(importance * e, starts, axis=1) for e in errors)
        assert (found <= spanned * 1.001).all(), (case, name)
        gains.append(errors[0].sum() / errors[1].sum())
    assert np.mean(gains) < 0.95, (case, gains)
    for name, values in floats.items():
        assert name.removesuffix(".weight") in quantized or np.array_equal(stored[name], values)

    # Compiling with --config is both steps.
    if case in ("mlx", "asymmetric"):
        qfuse("compile", folder, "-o", scratch / "two" / "model.o")
        qfuse("compile", source, *flags, "-o", scratch / "one" / "model.o")
        for file in ("model.o", "model.qfw"):
            assert (scratch / "one" / file).read_bytes() == (scratch / "two" / file).read_bytes()

# One tensor of experts stays one.
experts = np.random.default_rng(0).normal(size=(12, 8, 64))
stack = save(scratch / "stack", {}, {"moe.experts.weight": ("F32", experts)})
mlx = ["--config", scratch / "mlx.json"]
qfuse("quantize", stack, *mlx, "-o", scratch / "stacked")
stored = load_tensors(scratch / "stacked" / "model.safetensors")
for index, expert in enumerate(experts):
    layer = {"k": 64, "group_size": 32, "bits": 5}
    assert (
        distance(read_mlx(lambda p, e=index: stored[f"moe.experts.{p}"][e], layer)[0], expert)
        < 0.05
    )

broken = {name: ("F32", values) for name, values in make("llama").floats.items()}
broken["lm_head.weight"][1][3, 5] = np.inf
tied = save_float_decoder(scratch / "tied", "llama-linear")
for arguments, message in (
    ([source, *mlx, "--set=lm_head=bits:7"], "'lm_head' would be 67 x 64"),
    ([save(scratch / "broken", CONFIGS["llama"], broken), *mlx], "'lm_head.weight' holds a NaN"),
    ([source, "--config", scratch / "gptq.json", "--set=proj=offset:zero"], "gptq_v2"),
    ([tied, "--config", scratch / "sdnq.json", "--set=embed=bits:4"], "tied to the head"),
    ([save_decoder(scratch / "quantized", "llama"), *mlx], "expected a float checkpoint"),
):
    assert message in qfuse("quantize", *arguments, "-o", scratch / "none", status=1).stderr
    assert not list(scratch.glob("none/*"))
