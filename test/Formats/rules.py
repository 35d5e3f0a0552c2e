# Each format's matching rules, on the cases that tell them apart.
# REQUIRES: numpy
# RUN: %python %s %t

import json

from harness import plan, scratch


def schemes(config, *names, model=()):
    path = scratch / "config.json"
    path.write_text(json.dumps(config))
    layers = plan(path, *model, *(f"--layer={name}=64x1024" for name in names))["layers"]
    return {n: (v["bits"], v["group_size"]) if v["quantized"] else None for n, v in layers.items()}


SDNQ = {"quant_method": "sdnq", "weights_dtype": "uint4", "group_size": 0}
UP = "model.layers.10.mlp.up_proj"
for entry in (
    "up_proj",
    "10",
    "weight",
    UP + ".weight",
    ".model.layers.1",
    "model.layers.1*",
    "*.up_proj",
    "model.layers.*.mlp",
):
    assert schemes({**SDNQ, "modules_to_not_convert": [entry]}, UP) == {UP: None}, entry
for entry in ("proj", "mlp.up_proj", UP, ".layers", "layers.*", "model.layers.1.*"):
    assert schemes({**SDNQ, "modules_to_not_convert": [entry]}, UP) == {UP: (4, 64)}, entry

assert schemes(
    {
        **SDNQ,
        "quant_embedding": True,
        "modules_dtype_dict": {"minimum_6bit": ["a", "b"], "INT3": ["a", "b", "c"]},
        "modules_quant_config": {"b": {"weights_dtype": "int8"}, "c": {"group_size": -1}},
    },
    "a",
    "b",
    "c",
    "embed_tokens",
) == {"a": (6, 256), "b": (3, 32), "c": (3, -1), "embed_tokens": (4, 32)}

AUTOROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 128}
assert schemes(
    {
        **AUTOROUND,
        "block_name_to_quantize": "x.1, y",
        "extra_config": {"gate.*": {"bits": 2}, "x.1.gate": {"bits": 16}, "head": {"bits": 8}},
    },
    "x.1.gate",
    "x.1.gate_proj",
    "x.10.up",
    "x.2.up",
    "z.gate_proj",
    "head",
) == {
    "x.1.gate": None,
    "x.1.gate_proj": (2, 128),
    "x.10.up": (4, 128),
    "x.2.up": None,
    "z.gate_proj": None,
    "head": (8, 128),
}

# In a whole model, a key that names no module is searched for anywhere.
llama = schemes(
    {**AUTOROUND, "extra_config": {"mlp.up": {"bits": 8, "group_size": -1}}},
    model=["--model=smollm2-135m"],
)
assert llama["model.layers.3.mlp.up_proj"] == (8, -1)
assert llama["model.layers.3.mlp.down_proj"] == (4, 128)
assert llama["model.embed_tokens"] is None

assert schemes(
    {
        "quantization": {
            "bits": 8,
            "group_size": 32,
            "a": {},
            "b": True,
            "c": False,
            "model.d": {"bits": 2},
        }
    },
    "a",
    "b",
    "c",
    "language_model.model.d",
) == {"a": (4, 64), "b": (8, 32), "c": None, "language_model.model.d": (2, 64)}
