"""GGUF files of random blocks, written and decoded by the `gguf` package."""

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
# The package lacks a decoder for these three. Each has its number, its weights and its bytes.
NEWER = {"Q1_0": (41, 128, 18), "Q2_0": (42, 64, 18), "F8_E4M3": (43, 1, 1)}
OLDER = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4"
GRIDS = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S"
TYPES = {
    name: (Type[name].value, *gguf.GGML_QUANT_SIZES[Type[name]])
    for name in f"{OLDER} {GRIDS}".split()
} | NEWER


def decode(name, blocks):
    if name not in NEWER:
        with np.errstate(all="ignore"):
            return gguf.dequantize(blocks, Type[name])
    if name == "F8_E4M3":
        exponent, fraction = (blocks >> 3 & 15).astype(int), (blocks & 7) / 8
        size = np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction / 64)
        return np.where(blocks & 127 == 127, np.nan, np.where(blocks > 127, -size, size))
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").astype(np.float32)
    steps = 2 * bits - 1 if name == "Q1_0" else bits[:, ::2] + 2 * bits[:, 1::2] - 1
    with np.errstate(all="ignore"):
        return blocks[:, :2].copy().view(np.float16) * steps


def draw(name, shape, random, sizes=(0.1, 2)):
    """Bytes and their weights. The greatest weight of each block is within `sizes`."""
    _, weights, size = TYPES[name]
    kept, count = np.zeros((0, size), np.uint8), np.prod(shape) // weights
    while len(kept) < count:
        blocks = random.integers(0, 256, (4 * count + 999, size), np.uint8)
        largest = np.abs(decode(name, blocks)).max(axis=1)
        kept = np.concatenate([kept, blocks[(sizes[0] <= largest) & (largest <= sizes[1])]])
        if name == "NVFP4":  # It has four scales, which are seldom small together.
            blocks[:, :4] = random.integers(0, 40, (len(blocks), 4))
            kept = np.concatenate([kept, blocks])
    return kept[:count], decode(name, kept[:count]).reshape(shape).astype(np.float64)


def write(path, tensors, keys=None, architecture="none", **options):
    """A tensor is floats, or the name or number of its type, its shape and its bytes."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in (keys or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in tensors.items():
        if not isinstance(tensor, tuple):
            writer.add_tensor(name, tensor)
            continue
        kind, shape, blocks = tensor
        number = TYPES[kind][0] if kind in TYPES else kind
        # The writer leaves the shape as it is for bytes with a sign.
        writer.add_tensor(name, blocks.view(np.int8), shape, number)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_types(path, names, shape, **options):
    """One layer of each type, under the type's name. Returns their weights."""
    random = np.random.default_rng(0)
    drawn = {name: draw(name, shape, random, **options) for name in names}
    write(path, {f"{name}.weight": (name, shape, own[0]) for name, own in drawn.items()})
    return {name: own[1] for name, own in drawn.items()}
