# REQUIRES: torch
# RUN: %full-python %s %t
"""qfuse.torch against the models' own outputs, which for SDNQ its own code computes."""

import copy
import os
import shutil
from pathlib import Path

import qfuse
import qfuse.torch
import torch
from diffusers import FluxTransformer2DModel
from harness import scratch
from sdnq import save_sdnq_model, sdnq_post_load_quant
from transformers import (
    AutoModelForCausalLM,
    GPTNeoXConfig,
    LlamaConfig,
    ViTConfig,
    ViTForImageClassification,
)

os.environ["QFUSE_CACHE"] = str(scratch / "cache")
torch.manual_seed(0)
torch.set_grad_enabled(False)
LIMITS = {"f32": 1e-5, "int8": 2e-2}


def check(label, own, build, folder, run, **options):
    expected = run(copy.deepcopy(own))
    for activations, limit in LIMITS.items():
        swapped = copy.deepcopy(own)
        paths = qfuse.torch.swap(swapped, folder, activations=activations, **options)
        loaded = qfuse.torch.load(build, folder, activations=activations, **options)
        kept = dict(loaded.named_parameters())
        assert not any(name.startswith(f"{p}.") for name in kept for p in paths)
        for model in (swapped, loaded):
            raises("cannot be saved", model.state_dict)
        models = {"swap": swapped, "load": loaded}
        if activations == "f32":
            models["torch.compile"] = torch.compile(loaded, fullgraph=True)
        for way, model in models.items():
            error = float((run(model) - expected).norm() / expected.norm())
            print(f"{label}, {len(paths)} layers, {activations}, {way}: {error:.1e}")
            assert error <= limit
    return loaded


def check_export(label, own, loaded, inputs, **options):
    """From the quantizer's own modules, and from qfuse's."""
    expected, library = own(**inputs)[0], scratch / "exported.so"
    arrays = [value for value in inputs.values() if isinstance(value, torch.Tensor)]
    for way, model in {"own": own, "load": loaded}.items():
        qfuse.torch.export(model, (), library, kwargs=inputs, activations="f32", **options)
        exported = qfuse.load(library)
        error = float((torch.tensor(exported.run(*arrays)[0]) - expected).norm() / expected.norm())
        print(f"{label}, exported from {way}: {error:.1e}")
        assert error <= LIMITS["f32"] and any(layer.bits for layer in exported.layers.values())
    assert torch.equal(own(**inputs)[0], expected)


def quantize(model, name, **options):
    quantized = sdnq_post_load_quant(model, minimum_allowed_numel=0, **options)
    save_sdnq_model(quantized, str(scratch / name))
    return type(model).from_pretrained(scratch / name, torch_dtype=torch.float32), scratch / name


def raises(text, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except (qfuse.Error, RuntimeError) as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no error about {text}")


def build_flux():
    sizes = {"attention_head_dim": 32, "num_attention_heads": 2, "joint_attention_dim": 64}
    sizes |= {"in_channels": 16, "pooled_projection_dim": 32, "axes_dims_rope": (8, 8, 16)}
    return FluxTransformer2DModel(num_layers=2, num_single_layers=2, **sizes)


def run_flux(model):
    return model(**latents, return_dict=False)[0]


latents = {
    "hidden_states": torch.randn(1, 20, 16),
    "encoder_hidden_states": torch.randn(1, 7, 64),
    "pooled_projections": torch.randn(1, 32),
    "timestep": torch.tensor([0.5]),
    "img_ids": torch.rand(20, 3),
    "txt_ids": torch.zeros(7, 3),
}
own, flux = quantize(build_flux(), "flux", weights_dtype="uint4", use_svd=True, svd_rank=4)
check_export("Flux, SDNQ", own, check("Flux, SDNQ", own, build_flux, flux, run_flux), latents)


def build_vit():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "image_size": 32}
    return ViTForImageClassification(ViTConfig(num_attention_heads=2, **sizes))


# Its checkpoint has other names than its modules.
pixels = torch.randn(2, 3, 32, 32)
own, vit = quantize(build_vit(), "vit", weights_dtype="int8")
assert "vit.encoder.layer.0.attention.attention.query" in qfuse.plan(vit).layers
model = check("ViT, SDNQ", own, build_vit, vit, lambda model: model(pixels).logits)
check_export("ViT, SDNQ", own, model, {"pixel_values": pixels})

tokens = torch.randint(8, (2, 9))


def run_tokens(model):
    return model(tokens, use_cache=False).logits


def build_neox():
    return AutoModelForCausalLM.from_config(GPTNeoXConfig(num_attention_heads=2, **sizes))


def build_llama(**changes):
    config = LlamaConfig(num_attention_heads=2, tie_word_embeddings=True, **sizes | changes)
    return AutoModelForCausalLM.from_config(config)


# An architecture that qfuse lacks, with biases; and a head that is tied to a quantized embedding.
sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
own, neox = quantize(build_neox(), "neox", weights_dtype="int5")
raises("no place for 'embed_out.weight'", qfuse.torch.load, build_neox, neox, rename=str)
model = check("GPT-NeoX, SDNQ", own, build_neox, neox, run_tokens)
assert model.generate(tokens[:1], max_new_tokens=3, min_new_tokens=3).shape == (1, 12)
assert model.gpt_neox.layers[0].mlp.dense_h_to_4h.bias.shape == (0,)
assert model.to(torch.bfloat16)(tokens).logits.dtype == torch.bfloat16

build_llama().save_pretrained(scratch / "float")
(scratch / "mlx.json").write_text('{"quantization": {"bits": 4, "group_size": 64}}')
qfuse.compiler.run_on(
    "quantize", scratch / "float", {"config": scratch / "mlx.json"}, "-o", scratch / "mlx"
)
plain = Path(shutil.copytree(scratch / "float", scratch / "plain"))
(plain / "model.safetensors").unlink()
qfuse.compiler.run_on("dequantize", scratch / "mlx", {}, "-o", plain / "model.safetensors")
own = AutoModelForCausalLM.from_pretrained(plain, dtype=torch.float32)
model = check("Llama, MLX", own, build_llama, scratch / "mlx", run_tokens)
assert isinstance(model.lm_head, qfuse.torch.Linear) and model.lm_head.bias is None

raises("cannot be saved", model.save_pretrained, scratch / "saved")
assert not list(scratch.glob("saved/*.safetensors"))
assert torch.equal(run_tokens(copy.deepcopy(model)), run_tokens(model))

head = model.lm_head
arguments = (torch.randn(3, 64), head._number, head.layer, 96)
torch.library.opcheck(torch.ops.qfuse.linear, arguments)
with torch.enable_grad():
    raises("no autograd formula", head(torch.ones(64, requires_grad=True)).sum().backward)
raises("takes (..., 64)", head, torch.ones(63))
raises("must be on the CPU", head._model.linear, head.layer, torch.ones(64, dtype=torch.bfloat16))

wrapped = torch.nn.ModuleDict({"inner": build_flux()})
raises("'rename'", qfuse.torch.swap, wrapped, flux)
assert qfuse.torch.swap(wrapped, flux, rename="inner.{}".format)
adapted = build_llama()
adapted.model.layers[0].mlp.up_proj.lora_A = torch.nn.ModuleDict({"a": torch.nn.Linear(64, 2)})
raises("holds other linear layers", qfuse.torch.swap, adapted, scratch / "mlx")
raises("has no quantized linear", qfuse.torch.swap, own, plain)
raises("is a linear layer", qfuse.torch.swap, build_llama(intermediate_size=192), scratch / "mlx")
