# REQUIRES: numpy
# RUN: %python %s %t
"""A model gives the same graph and weights, whatever wrapper it was saved from."""

import re

import checkpoints as c
from decoders import CONFIGS, make
from harness import dequantize, plan, qfuse, scratch

maker = make("llama")
tensors = c.tensors_of(maker.layers)


def save(name, respell, respells_config=False):
    settings = {
        respell(key) if respells_config and key in maker.layers else key: value
        for key, value in maker.quantization.items()
    }
    renamed = {respell(key): tensor for key, tensor in tensors.items()}
    return c.save(scratch / name, CONFIGS["llama"] | {"quantization": settings}, renamed)


def resolve(folder, *flags):
    done = qfuse("compile", folder, "--stop-after=resolve", *flags)
    assert "warning" not in done.stderr and "qfuse.entry" in done.stdout, done.stderr
    return done.stdout.replace(str(folder), "")


def in_blocks(marker):
    return lambda name: re.sub(r"(layers\.\d+\.)", rf"\1{marker}.", name)


clean = save("clean", str)
graph, floats = resolve(clean), dequantize(clean)
PREFIXES = ["module.", "_orig_mod.", "module._orig_mod.", "base_model.model.", "model.", "llm."]
RESPELLINGS = [prefix.__add__ for prefix in PREFIXES]
RESPELLINGS += map(in_blocks, ["_orig_mod", "_fsdp_wrapped_module._checkpoint_wrapped_module"])
for index, respell in enumerate(RESPELLINGS):
    folder = save(str(index), respell, respells_config=index % 2)
    assert resolve(folder) == graph, respell("model.layers.0.mlp")
found = dequantize(folder)
assert found.keys() == floats.keys() and all((found[n] == floats[n]).all() for n in floats)

# These roots are the model's own, so its layers keep them.
for root in ("", "language_model.", "model." + "language_model." * 3):
    folder = save(f"root{root}", lambda name, root=root: re.sub(r"^model\.", root, name), True)
    assert f'"{root}layers.0.mlp.up_proj"' in resolve(folder).replace("@", '"').replace("(", '"(')

headless = {"module." + n.removeprefix("model."): t for n, t in tensors.items() if "model." in n}
settings = {key.removeprefix("model."): value for key, value in maker.quantization.items()}
folder = c.save(scratch / "headless", CONFIGS["llama"] | {"quantization": settings}, headless)
assert "--outputs hidden:-1" in qfuse("plan", folder, status=1).stderr
resolve(folder, "--outputs=hidden:-1")

# Where no language model shows, or it is one of several modules, the names stay.
for names in (["module.fc"], ["thinker.model.layers.0.fc", "talker.model.layers.0.fc"]):
    layers = c.tensors_of({name: c.dense(4, 4) for name in names})
    assert set(plan(c.save(scratch / names[0], {}, layers))["layers"]) == set(names)
