# REQUIRES: numpy
# RUN: %python %s %t
"""Step-3.5's prediction heads, of which each has its own weights."""

import json

from checkpoints import load_tensors, save
from harness import plan, qfuse, scratch
from prediction import check_heads, refusal
from references import Case

check_heads(Case("gguf-step3.5-mtp"))
case = Case("step3.5-mtp")
model, heads = check_heads(case)

# An object records the state before the final norm, and so gets the same weights from `pack`.
for own, head in ((model, []), (heads[1], ["--mtp=2"])):
    qfuse("pack", case.folder, *head, "--for", own.path, "-o", scratch / "packed.qfw")
    assert (scratch / "packed.qfw").read_bytes() == own.path.with_suffix(".qfw").read_bytes()
# A policy for the whole model serves for its heads.
policy = {"bits": 4, "group_size": 32, "model.layers.0.mlp.up_proj": {"bits": 8, "group_size": 32}}
(scratch / "policy.json").write_text(json.dumps({"quantization": policy}))
planned = plan(case.folder, "--mtp=1", "--config", scratch / "policy.json")
assert planned["layers"]["model.layers.2.eh_proj"]["bits"] == 4 and not planned["unmatched_rules"]

# transformers saves the heads' types in lists of their own, and shares the model's output layer.
config = json.loads((case.folder / "config.json").read_text())
config |= {"mtp_layer_types": config["layer_types"][2:], "layer_types": config["layer_types"][:2]}
config |= {"swiglu_limits_shared": config["swiglu_limits_shared"][:2]}
tensors = load_tensors(case.folder / "model.safetensors").items()
tensors = {n.replace("transformer.", ""): ("BF16", t) for n, t in tensors if "output" not in n}
graph = qfuse("compile", save(scratch / "saved", config, tensors), "--mtp=2", "--stop-after=import")
assert "lm_head" in graph.stdout and "window = 19" in graph.stdout

assert "no tensors of prediction head 3" in refusal(case.folder, "--mtp=3")
del tensors["model.layers.3.hnorm.weight"]
assert "layers.3.hnorm.weight" in refusal(save(scratch / "cut", config, tensors), "--mtp=2")
