# REQUIRES: numpy
# RUN: %python %s %t

import json

import numpy as np
from checkpoints import load_tensors, save
from harness import dequantize, distance, plan, qfuse, scratch

rng = np.random.default_rng(0)
tensors = {f"{name}.weight": ("F16", rng.normal(size=(512, 256))) for name in ("up", "down")}
source = save(scratch / "float", {"dtype": "float16"}, tensors)
floats = load_tensors(source / "model.safetensors")
policy, folder = scratch / "policy.json", scratch / "quantized"
policy.write_text(json.dumps({"quantization": {"bits": 4, "group_size": 64}}))
qfuse("quantize", source, "--config", policy, "-o", folder)
weights = dequantize(folder)


def compare(*arguments):
    report = json.loads(qfuse("compare", *arguments, "--json").stdout)
    return {layer["name"]: layer for layer in report["layers"]}, report["total"]


layers, total = compare(folder, policy, "--reference", source, "--set=down=bits:8")
for name, layer in layers.items():
    error = distance(weights[name + ".weight"], floats[name + ".weight"].astype(np.float64))
    assert abs(layer["a"]["error"] / error - 1) < 1e-5
    assert layer["a"]["bytes"] == plan(folder)["layers"][name]["bytes"]
    assert layer["a"]["seconds"] > 0 and layer["b"]["seconds"] > 0
assert layers["up"]["b"]["error"] == layers["up"]["a"]["error"]
assert 15 < layers["down"]["a"]["error"] / layers["down"]["b"]["error"] < 19
assert total["b"]["bytes"] - total["a"]["bytes"] == 512 * 256 // 2

# A float side is the reference.
layers, _ = compare(policy, source)
assert layers["up"]["b"]["error"] == 0 and 0.08 < layers["up"]["a"]["error"] < 0.1

done = qfuse("compare", policy, policy, "--layer=up=512x256", "--set=up=bits:2")
assert "errors need weights" in done.stderr
assert "4 bits, group 64" in done.stdout and "2 bits, group 64" in done.stdout
