# REQUIRES: numpy
# RUN: %python %s %t
"""No part of a policy is lost in silence."""

import itertools
import json

from decoders import save_float_decoder
from harness import plan, qfuse, scratch

source = save_float_decoder(scratch / "float", "llama")
files = (scratch / f"policy{index}.json" for index in itertools.count())
MLX = {"bits": 4, "group_size": 32}
ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32}
SDNQ = {"quant_method": "sdnq", "weights_dtype": "int8", "minimum_allowed_numel": 0}


def save(policy):
    file = next(files)
    file.write_text(json.dumps(policy))
    return file


def resolve(policy, status=0):
    flags = ["--config", save(policy), "--stop-after=resolve"]
    return qfuse("compile", source, *flags, status=status).stderr


TYPO, RIGHT = "model.layers.0.mlp.dwon_proj", "model.layers.0.mlp.down_proj"
for policy, entry, hint in (
    ({"quantization": MLX | {TYPO: {"bits": 8}}}, TYPO, RIGHT),
    ({"quantization": MLX | {"lm_hed": False}}, "lm_hed", "lm_head"),
    ({"quantization": MLX | {"model.layers.3.mlp.up_proj": True}}, "model.layers.3.mlp", None),
    (ROUND | {"extra_config": {".*selfattn.*": {"bits": 8}}}, ".*selfattn.*", ".*self_attn.*"),
    (SDNQ | {"modules_to_not_convert": ["Down_proj"]}, "Down_proj", "down_proj"),
):
    error = resolve(policy, status=1)
    assert f"no layer matches '{entry}" in error, error
    assert (f"did you mean '{hint}'" in error) == bool(hint), error

policy = save({"quantization": MLX | {TYPO: False}})
assert TYPO in qfuse("quantize", source, "--config", policy, "-o", scratch / "out", status=1).stderr
assert not (scratch / "out").exists()
assert plan(source, "--config", policy)["unmatched_rules"] == [TYPO]
log = qfuse("compile", policy, "--model-config", source, "--stop-after=resolve").stderr
assert "warning" in log and RIGHT in log, log

# Writers list modules to skip that only other models have.
assert "warning" in resolve(SDNQ | {"modules_to_not_convert": ["time_embed"]})
assert "warning" not in resolve({"quantization": MLX | {RIGHT: False}})

log = resolve({"quantization": MLX | {"group_size": 64}})
assert "3 of 23 layers stay dense" in log and "groups of 32 would fit" in log, log
assert "22 of 23 layers stay dense" in resolve(SDNQ | {"minimum_allowed_numel": 10**6})

# Python writes these bare, and none of them means "as by default".
for value, shown in ((float("nan"), "NaN"), (float("-inf"), "infinite")):
    for policy, key in (
        ({"quantization": MLX | {RIGHT: {"group_size": value}}}, "group_size"),
        (SDNQ | {"group_size": value}, "group_size"),
        (ROUND | {"sym": value}, "sym"),
        (ROUND | {"extra_config": {RIGHT: {"bits": value}}}, "bits"),
    ):
        assert f"{key}' is {shown}; expected" in resolve(policy, status=1), policy
assert "warning" not in resolve(SDNQ | {"dynamic_loss_threshold": float("inf")})

# A config without shapes.
policy = save({"quantization": MLX | {"model.tok_embeddings": False}})
assert plan(policy)["presets"] == ["internvl2.5-2b"]
assert "This fits: --model internvl2.5-2b" in qfuse("plan", policy).stdout
