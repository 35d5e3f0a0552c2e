# What real checkpoint folders hold beside their layers is tolerated, and never lost in silence.
# REQUIRES: numpy
# RUN: %python %s %t %root

import json
import sys
from pathlib import Path

import checkpoints as c
import numpy as np
from harness import check_checkpoint, plan, qfuse, scratch

MLX = {"quantization": {"bits": 4, "group_size": 64}}
layer = c.mlx(8, 64, 4, 64)

# A router's extra bias, dense stacked experts, another tool's JSON and an unlisted shard.
experts = [c.dense(4, 8) for _ in range(2)]
tensors = c.tensors_of({"a": layer, "gate": c.dense(2, 8)}) | {
    "gate.e_score_correction_bias": ("F32", np.ones(2)),
    "switch_mlp.up.weight": ("BF16", np.stack([expert.weight for expert in experts])),
    "conv.weight": ("F32", np.ones((4, 1, 4))),
}
folder = c.save(scratch / "moe", MLX, tensors, shards=2)
(folder / "results.json").write_text('{"method": "lm-eval"}')
c.save_tensors(folder / "extra.safetensors", {"x": ("F32", np.ones(1))})
assert list(plan(folder)["layers"]) == ["a", "gate", "switch_mlp.up[0]", "switch_mlp.up[1]"]
log = qfuse("compile", folder, "-o", scratch / "moe.o").stderr
assert "extra.safetensors: no tensor is taken" in log
assert "no compiled layer uses 'conv.weight', 'gate.e_score_correction_bias'" in log

# --only gets past a layer that is refused.
tensors = c.tensors_of({"a": layer, "b": layer}) | {"b.lora_a": ("F32", np.ones((1, 64)))}
folder = c.save(scratch / "refused", MLX, tensors)
assert "'b.lora_a'" in qfuse("plan", folder, status=1).stderr
check_checkpoint(folder, {"a": layer}, "--only=^a$")

# A tied matrix may be stored under the head's name.
llama = c.TIED_LLAMA | MLX
layers = c.llama_block() | {"lm_head": layer}
assert set(plan(c.save(scratch / "tied", llama, c.tensors_of(layers)))["layers"]) == set(layers)

# A manifest beats config.json, and does not cover the whole file.
manifest = json.loads((Path(sys.argv[2]) / "test/Formats/Inputs/mlx-manifest.json").read_text())
layers = {
    p["prefix"]: c.mlx(p["tensors"][0]["shape"][0], 128, p["bits"], 64)
    for p in manifest["quantization"]["prefixes"]
}
folder = c.save(scratch / "manifest", MLX, c.tensors_of(layers | {"draft": c.mlx(8, 64, 8, 32)}))
(folder / "vocab96k.json").write_text(json.dumps(manifest))
assert "vocab96k.json and not" in check_checkpoint(folder, layers)
assert plan(folder)["other_tensors"] == ["draft.biases", "draft.scales", "draft.weight"]
