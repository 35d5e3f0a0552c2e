# Configs from the Hub are recognised, with their defaults, and without an unknown key.
# REQUIRES: numpy, shared
# RUN: %python %s %t %shared/public

import json
import sys
from pathlib import Path

from harness import plan, qfuse

folder = Path(sys.argv[2])
expectations = json.loads((folder / "expected.json").read_text())
assert len(expectations) >= 30
for name, expected in expectations.items():
    done = qfuse("plan", "--json", folder / name)
    found = json.loads(done.stdout)
    facts = {"format": found["format"], "default_bits": found["default"]["bits"]}
    facts["default_group"] = found["default"]["group_size"]
    assert expected.items() <= facts.items(), (name, facts)
    assert "unknown key" not in done.stderr, done.stderr


def decide(name, *layers):
    """The bits of layers of these names, or None where they stay dense."""
    found = plan(folder / name, *(f"--layer={layer}=256x256" for layer in layers))["layers"]
    return [found[layer]["bits"] if found[layer]["quantized"] else None for layer in layers]


experts = [f"model.layers.{block}.mlp.experts.0.up_proj" for block in (30, 31)]
assert decide("compressed-tensors-laguna-int4-int8-regex.json", *experts) == [4, 8]
fragments = ["mlp.experts.0.gate_proj", "mlp.shared_experts.up_proj", "self_attn.q_a_proj"]
fragments = [f"model.layers.10.{name}" for name in fragments]
assert decide("awq-glm5-moe-substring-skips.json", *fragments) == [4, None, None]

assert plan(folder / "fp8-ministral3-static.json")["not_reproduced"] == [
    "quantization_config.activation_scheme"
]
assert len(plan(folder / "compressed-tensors-exaone4-w8a8-int8.json")["not_reproduced"]) == 2
assert plan(folder / "gptq-qwen7b-crlf.json")["not_reproduced"] == []
