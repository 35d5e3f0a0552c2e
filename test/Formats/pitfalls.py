# Fourteen ways in which engines have misread checkpoints, each with its exact answer.
# REQUIRES: numpy
# RUN: %python %s %t

import itertools

import checkpoints as c
import numpy as np
from harness import DeviceModel, Model, check_checkpoint, plan, qfuse, scratch

folders = (scratch / f"case{index}" for index in itertools.count())
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": -1, "sym": True}
MLX = {"quantization": {"bits": 4, "group_size": 64}}
INT8 = {"config_groups": {"W8A8": ["Linear"]}, "quant_method": "compressed-tensors"}


def save(config, layers, change=None):
    tensors = c.tensors_of(layers) | (change or {})
    return c.save(next(folders), config, {name: t for name, t in tensors.items() if t})


def bits_of(folder):
    return {name: layer["bits"] for name, layer in plan(folder)["layers"].items()}


def expect(config, parts, x, y, devices=(), **more):
    """Exactly `y`, for the layer "blocks.0" with f32 activations, and those of `devices`."""
    folder = save(config, {"blocks.0": c.Layer(parts | more, None)})
    x, y = np.atleast_2d(np.asarray(x, np.float32)), np.asarray(y, np.float32)
    models = [Model(folder, "--activations=f32")]
    models += [DeviceModel(folder, activations=kind) for kind in devices]
    for model in models:
        assert "warning" not in model.log, model.log
        found = model.linear("blocks.0", x, y.shape[-1])
        assert (found == y).all(), (folder, found)
    return folder


def gptq(codes, bits, zero, scales, n=8):
    """Every channel has these codes, and each group its scale and this stored zero."""
    return {
        "qweight": ("I32", c.bit_stream(np.tile(codes, (n, 1)), bits).view("<i4").T),
        "qzeros": ("I32", c.bit_stream(np.full((len(scales), n), zero), bits).view("<i4")),
        "scales": ("F16", np.tile(scales, (n, 1)).T),
    }


def mlx(codes, bits, scales, bias=0):
    scales = np.reshape(scales, (-1, 1))
    return {
        "weight": ("U32", c.bit_stream(np.tile(codes, scales.shape), bits).view("<u4")),
        "scales": ("F16", scales),
        "biases": ("F16", np.full(scales.shape, bias)),
    }


# 1. A skip entry does not catch a longer name.
layers = {f"model.layers.0.mlp.{name}": c.fp8(8, 64) for name in ("gate_proj", "gate_up_proj")}
layers["model.layers.0.mlp.gate"] = c.dense(8, 64)
folder = save(
    {"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0.mlp.gate"]}, layers
)
assert list(bits_of(folder).values()) == [16, 8, 8]
assert "warning" not in check_checkpoint(folder, layers)

# 2. Rules meet the checkpoint's own names, and say which decided and which matched nothing.
q = "model.layers.0.self_attn.q_proj"
rules = {"bits": 4, "group_size": 64, q: {"bits": 8, "group_size": 64}, "absent": False}
found = plan(save({"quantization": rules}, {f"language_model.{q}": c.mlx(8, 64, 8, 64)}))
layer = found["layers"][f"language_model.{q}"]
assert (
    layer["bits"] == 8 and "override" in layer["reason"] and found["unmatched_rules"] == ["absent"]
)
ignored = "model.layers.0.conv.in_proj"
found = plan(save(INT8 | {"ignore": [ignored]}, {ignored: c.dense(8, 64), q: c.bytewise(8, 64)}))
assert not found["layers"][ignored]["quantized"] and found["layers"][ignored]["reason"] == "ignore"

# 3. Layers that share an input keep their own widths.
widths = {"self_attn.q": 4, "self_attn.k": 8, "self_attn.v": 16, "self_attn.o": 4}
widths |= {"mlp.gate": 3, "mlp.up": 4, "mlp.down": 4}
widths = {f"model.layers.0.{name}_proj": bits for name, bits in widths.items()}
layers = {n: c.dense(64, 64) if b == 16 else c.gptq(64, 64, b, 64) for n, b in widths.items()}
norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
rest = {f"model.{name}.weight": ("F32", np.ones(64)) for name in norms}
rest |= c.tensors_of({"model.embed_tokens": c.dense(8, 64)})
settings = {"quant_method": "auto-round", "bits": 4, "group_size": 64}
settings["extra_config"] = {name: {"bits": bits} for name, bits in widths.items() if bits != 4}
log = check_checkpoint(save(c.TIED_LLAMA | {"quantization_config": settings}, layers, rest), layers)
assert "warning" not in log and "layers only" not in log, log

# 4. Missing and misnamed tensors stop the compilation.
llama = c.TIED_LLAMA | {"quantization_config": GPTQ}
layers = {name: c.gptq(64, 64, 4, 64) for name in widths}
renamed = {name.replace("q_proj", "q_prj"): layer for name, layer in layers.items()}
for folder, phrases in (
    (save(llama, layers, rest | {f"{q}.scales": None}), [f"missing tensor '{q}.scales'"]),
    (save(llama, renamed, rest), [f"missing tensor '{q}.qweight'", "q_prj"]),
):
    error = qfuse("compile", folder, "-o", folder / "model.o", status=1).stderr
    assert all(phrase in error for phrase in phrases) and not (folder / "model.o").exists(), error

# 5. A tied head that is stored twice is kept once, unless the two differ.
llama = c.TIED_LLAMA | {"quantization_config": INT8 | {"ignore": ["lm_head"]}}
layers = {name: c.bytewise(64, 64) for name in widths}
folder = save(llama, layers, rest | {"lm_head.weight": rest["model.embed_tokens.weight"]})
assert "lm_head" not in bits_of(folder) and plan(folder)["unmatched_rules"] == []
assert "warning" not in check_checkpoint(folder, layers)
folder = save(llama, layers | {"lm_head": c.dense(8, 64)}, rest)
assert "lm_head" in bits_of(folder) and "'lm_head' differs" in qfuse("plan", folder).stderr

# 6. Version 1 stores its zero points less one.
expect(GPTQ, gptq([8] * 128, 4, 7, [0.5]), [1] * 128, [0] * 8)
for symmetric in (True, False):
    config = GPTQ | {"checkpoint_format": "gptq_v2", "sym": symmetric}
    expect(config, gptq([8] * 128, 4, 8, [0.5]), [1] * 128, [0] * 8)

# 7. Act-order, on every kind of target.
x, indices = [1] * 32 + [0] * 32, ("I32", np.arange(64) % 2)
config = GPTQ | {"desc_act": True, "group_size": 32}
folder = expect(config, gptq([9] * 64, 4, 7, [1, 10]), x, [176] * 8, ["f16", "bf16"], g_idx=indices)
assert np.allclose(Model(folder).linear("blocks.0", np.float32([x]), 8), 176, rtol=1e-6)

# 8. Widths whose codes cross words.
parts = gptq(np.arange(32) % 8, 3, 3, [1], n=32)
expect(GPTQ | {"bits": 3}, parts, np.eye(32)[[10, 21]], [[-2] * 32, [1] * 32])
for bits, y in ((6, 2016), (5, 992)):
    config = {"quantization": {"bits": bits, "group_size": 64}}
    folder = expect(config, mlx(np.arange(64) % 2**bits, bits, [1]), [1] * 64, [y])
    assert f"planes = [4, {bits - 4}]" in qfuse("compile", folder, "--stop-after=layout").stdout

# 9. A bias that is no whole number of steps.
codes = np.arange(64) % 16
expect(MLX, mlx(codes, 4, [0.25], -1.375), np.eye(64), (0.25 * codes - 1.375)[:, None])

# 10. SDNQ's low-rank term.
parts = {"weight": ("U8", np.full(8 * 32, 0x33)), "scale": ("F32", np.full((8, 1), 0.5))}
parts["zero_point"] = ("F32", np.full((8, 1), -1))
parts |= {"svd_up": ("F16", np.ones((8, 1))), "svd_down": ("F16", np.full((1, 64), 0.25))}
config = {"quant_method": "sdnq", "weights_dtype": "uint4", "group_size": 0, "use_svd": True}
expect(config, parts, [1] * 64, [48] * 8, ["f16"])

# 11. A short last group. The harness guards the ends of all buffers.
expect(GPTQ | {"group_size": 64}, gptq([9] * 160, 4, 7, [1, 2, 4]), [1] * 160, [320] * 8, ["f16"])

# 12. Tiny and odd N.
for n in (1, 3, 65):
    expect(MLX, mlx([1] * 64, 4, np.arange(n) + 1), [1] * 64, 64 * (np.arange(n) + 1))

# 13. A sum that f16 could not hold before it is scaled.
folder = expect(GPTQ, gptq([15] * 128, 4, 7, [1 / 128]), [100] * 128, [700] * 8)
device = DeviceModel(folder, activations="f16")
for rows in (1, 4, 32):
    assert (device.linear("blocks.0", np.full((rows, 128), 100, np.float32), 8) == 700).all()

# 14. Vector kernels without AVX-512; docs/performance.md has their speed.
layers = {"blocks.0": c.awq(4864, 896, 128)}
folder = save({"quant_method": "awq", "bits": 4, "group_size": 128}, layers)
for target, instruction in (("x86-64-avx2", "vpmaddubsw"), ("aarch64-neon", "smlal")):
    assert instruction in qfuse("compile", folder, "--target", target, "--emit=asm").stdout
check_checkpoint(folder, layers)
assert "riscv64" in qfuse("compile", folder, "--target=riscv64", "--emit=asm", status=2).stderr
