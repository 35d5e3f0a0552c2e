"""Writes small checkpoints from known codes. Shares no code with qfuse."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DTYPES = {
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "U8": "u1",
    "I8": "i1",
    "U32": "<u4",
    "I32": "<i4",
    "I64": "<i8",
    # These are given as their bytes.
    "F8_E4M3": "u1",
    "F8_E8M0": "u1",
}
rng = np.random.default_rng(0)


def encode(dtype, array):
    if dtype == "BF16":
        return (np.asarray(array, np.float32).view(np.uint32) >> 16).astype("<u2")
    return np.asarray(array).astype(DTYPES[dtype])


def decode(dtype, stored):
    return (stored.astype(np.uint32) << 16).view(np.float32) if dtype == "BF16" else stored


def rounded(dtype, array):
    return decode(dtype, encode(dtype, array)).astype(np.float64)


def save_tensors(path, tensors):
    """`tensors` maps each name to (dtype, values)."""
    header, data = {}, b""
    for name, (dtype, values) in tensors.items():
        raw = encode(dtype, values).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": list(np.shape(values)), "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)


def load_metadata(path):
    raw = Path(path).read_bytes()
    return json.loads(raw[8 : 8 + struct.unpack_from("<Q", raw)[0]])["__metadata__"]


def load_tensors(path):
    raw = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    tensors = {}
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            begin, end = entry["data_offsets"]
            stored = np.frombuffer(raw[start + begin : start + end], DTYPES[entry["dtype"]])
            tensors[name] = decode(entry["dtype"], stored).reshape(entry["shape"])
    return tensors


def save(folder, config, tensors, shards=1, config_name="config.json"):
    folder = Path(folder)
    folder.mkdir(parents=True)
    (folder / config_name).write_text(json.dumps(config))
    if shards == 1:
        save_tensors(folder / "model.safetensors", tensors)
        return folder
    # Dealt in turn, so that one layer's tensors land in different shards.
    files = {name: f"part-{i % shards}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_tensors(folder / file, {n: t for n, t in tensors.items() if files[n] == file})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


@dataclass
class Layer:
    """Stored tensors by the last part of their names, and the float64 values they stand for."""

    parts: dict
    weight: np.ndarray
    bias: np.ndarray | None = None

    def with_bias(self, dtype="F16"):
        self.bias = rounded(dtype, rng.normal(size=len(self.weight)))
        self.parts["bias"] = (dtype, self.bias)
        return self


def tensors_of(layers):
    return {
        f"{name}.{part}": t for name, layer in layers.items() for part, t in layer.parts.items()
    }


def bit_stream(codes, bits):
    """The last axis as little-endian bytes."""
    fields = (codes[..., None] >> np.arange(bits)) & 1
    flat = fields.reshape(*codes.shape[:-1], -1).astype(np.uint8)
    return np.ascontiguousarray(np.packbits(flat, axis=-1, bitorder="little"))


def random_scales(dtype, n, k, group, bits):
    shape = (n, -(-k // group))
    return rounded(dtype, rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape) / 2**bits)


def spread(per_group, k, group):
    return np.repeat(per_group, group, axis=1)[:, :k]


def dense(n, k, dtype="BF16"):
    weight = rounded(dtype, rng.normal(size=(n, k)))
    return Layer({"weight": (dtype, weight)}, weight)


def int8(n, k, group=None, dtype="F16"):
    codes = rng.integers(-128, 128, (n, k))
    scales = random_scales(dtype, n, k, group or k, 8)
    scales[0] = rounded(dtype, np.array([3e-6]))  # Subnormal in f16.
    parts = {"weight_int8": ("I8", codes), "scale": (dtype, scales)}
    return Layer(parts, codes * spread(scales, k, group or k))


def mlx(n, k, bits, group, dtype="BF16"):
    codes = rng.integers(0, 2**bits, (n, k))
    scales = random_scales(dtype, n, k, group, bits)
    biases = rounded(dtype, -scales * 2**bits * rng.uniform(0.3, 0.7, scales.shape))
    parts = {
        "weight": ("U32", bit_stream(codes, bits).view("<u4")),
        "scales": (dtype, scales),
        "biases": (dtype, biases),
    }
    return Layer(parts, codes * spread(scales, k, group) + spread(biases, k, group))


def sdnq_bytes(codes, bits):
    if bits in (1, 2, 4):
        return bit_stream(codes.ravel(), bits)
    v = codes.reshape(-1, 4 if bits == 6 else 8).T
    if bits == 3:
        words = [
            v[0] | v[3] << 3 | (v[6] & 3) << 6,
            v[1] | v[4] << 3 | (v[7] & 3) << 6,
            v[2] | v[5] << 3 | (v[6] >> 2) << 6 | (v[7] >> 2) << 7,
        ]
    elif bits == 5:
        words = [v[i] | (v[5 + i] & 7) << 5 for i in range(3)]
        words += [
            v[3] | (v[5] >> 3) << 5 | (v[7] >> 4) << 7,
            v[4] | (v[6] >> 3) << 5 | (v[7] >> 3 & 1) << 7,
        ]
    elif bits == 6:
        words = [v[i] | (v[3] >> 4 - 2 * i & 3) << 6 for i in range(3)]
    else:
        words = [v[i] | (v[7] >> 6 - i & 1) << 7 for i in range(7)]
    return np.stack(words, axis=1)


def sdnq(n, k, bits, group, signed=False, dtype="F32"):
    codes = rng.integers(0, 2**bits, (n, k))
    scales = random_scales(dtype, n, k, group, bits)
    groups = k // group
    shape = (n, groups, 1) if groups > 1 else (n, 1)
    values = codes - 2 ** (bits - 1) if signed else codes
    if bits == 8:
        stored = ("I8" if signed else "U8", values.reshape(*shape[:-1], -1))
    else:
        stored = ("I64" if bits == 1 else "U8", sdnq_bytes(codes, bits))
    layer = Layer(
        {"weight": stored, "scale": (dtype, scales.reshape(shape))},
        values * spread(scales, k, group),
    )
    if not signed:
        minima = rounded(dtype, -scales * (2**bits - 1) / 2)
        layer.parts["zero_point"] = (dtype, minima.reshape(shape))
        layer.weight += spread(minima, k, group)
    return layer


def gptq(n, k, bits, group, symmetric=True, version=1):
    codes = rng.integers(0, 2**bits, (n, k))
    scales = random_scales("F16", n, k, group, bits)
    zeros = np.full(scales.shape, 2 ** (bits - 1))
    if not symmetric:
        zeros = rng.integers(0, 2**bits, scales.shape)
    words = bit_stream(zeros.T, bits).view("<u4")
    if version == 1 and bits == 3:
        words = bit_stream((zeros.T - 1) % 8, bits).view("<u4")
    elif version == 1:
        words = words - np.uint32(0xFFFFFFFF // (2**bits - 1))
    parts = {
        "qweight": ("I32", bit_stream(codes, bits).view("<i4").T),
        "qzeros": ("I32", words.view("<i4")),
        "scales": ("F16", scales.T),
    }
    return Layer(parts, (codes - spread(zeros, k, group)) * spread(scales, k, group))


def awq(n, k, group):
    codes, zeros = rng.integers(0, 16, (n, k)), rng.integers(0, 16, (n, k // group))
    scales = random_scales("F16", n, k, group, 4)

    def interleave(values):
        turned = values.T.reshape(-1, n // 8, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return "I32", bit_stream(turned.reshape(-1, n), 4).view("<i4")

    parts = {"qweight": interleave(codes), "qzeros": interleave(zeros), "scales": ("F16", scales.T)}
    return Layer(parts, (codes - spread(zeros, k, group)) * spread(scales, k, group))


def packed(n, k, bits, group, old=False):
    """As compressed-tensors packs asymmetric integers; if old, with no code across two words."""

    def pack(values):
        if not old:
            return bit_stream(values, bits).view("<i4")
        count = 32 // bits
        fields = np.pad(values, ((0, 0), (0, -values.shape[1] % count)))
        return (fields.reshape(len(values), -1, count) << bits * np.arange(count)).sum(axis=2)

    codes, zeros = rng.integers(0, 2**bits, (n, k)), rng.integers(0, 2**bits, (n, k // group))
    scales = random_scales("BF16", n, k, group, bits)
    parts = {"weight_packed": ("I32", pack(codes)), "weight_zero_point": ("I32", pack(zeros.T).T)}
    parts |= {"weight_scale": ("BF16", scales), "weight_shape": ("I64", [n, k])}
    return Layer(parts, (codes - spread(zeros, k, group)) * spread(scales, k, group))


def bytewise(n, k, bits=8):
    """As compressed-tensors and ModelOpt store one integer in each byte, with a scale per row."""
    codes = rng.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (n, k))
    scales = random_scales("F32", n, k, k, bits)
    return Layer({"weight": ("I8", codes), "weight_scale": ("F32", scales)}, codes * scales)


def fp8(n, k, block=None, dtype="F32", part="weight_scale_inv"):
    signs, sizes = rng.integers(0, 2, (n, k)), rng.integers(0, 127, (n, k))
    values = (sizes % 8 + 8 * (sizes >= 8)) * 2.0 ** (np.maximum(sizes // 8, 1) - 10)
    rows, columns = block or (n, k)
    powers = rng.integers(115, 120, (-(-n // rows), -(-k // columns)))
    scales = 2.0 ** (powers - 127)
    stored = powers if dtype == "F8_E8M0" else scales if block else scales[0, 0]
    parts = {"weight": ("F8_E4M3", signs << 7 | sizes), part: (dtype, stored)}
    scales = np.repeat(spread(scales, k, columns), rows, axis=0)[:n]
    return Layer(parts, (1 - 2 * signs) * values * scales)


def shuffle(layer, part, group):
    """Act-order for a 4-bit layer of GPTQ or compressed-tensors: permutes columns and groups."""
    columns = rng.permutation(layer.weight.shape[1])
    name = "qweight" if part == "g_idx" else "weight_packed"
    turn = np.transpose if part == "g_idx" else np.asarray
    stored = np.ascontiguousarray(turn(layer.parts[name][1])).view(np.uint8)
    codes = np.stack([stored & 15, stored >> 4], axis=2).reshape(layer.weight.shape)
    layer.parts[name] = ("I32", turn(bit_stream(codes[:, columns], 4).view("<i4")))
    layer.parts[part] = ("I32", columns // group)
    return Layer(layer.parts, layer.weight[:, columns])


TIED_LLAMA = {
    "model_type": "llama",
    "vocab_size": 8,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "tie_word_embeddings": True,
}


def llama_block():
    """The linears of TIED_LLAMA's one block, as MLX stores 4 bits in groups of 64."""
    names = [f"self_attn.{name}_proj" for name in "qkvo"]
    names += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    return {f"model.layers.0.{name}": mlx(64, 64, 4, 64) for name in names}
