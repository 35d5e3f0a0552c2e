# REQUIRES: numpy
# RUN: %python %s %t
"""What would change the mathematics is honoured or refused, and never keeps the layers back."""

import json
import shutil

import numpy as np
from checkpoints import save, tensors_of
from decoders import CONFIGS, make, save_decoder
from harness import qfuse, scratch


def imported(folder, *flags, status=0):
    return qfuse("compile", folder, "--stop-after=import", *flags, status=status)


def check_refused(folder, message):
    error = imported(folder, status=1).stderr
    assert message in error and str(folder) in error and "--layers-only" in error, error
    assert "qfuse.entry" not in imported(folder, "--layers-only").stdout
    qfuse("plan", folder)


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
REFUSED = [
    ({"hidden_act": "mish"}, "'hidden_act' is \"mish\""),
    ({"rope_scaling": {"rope_type": "spiral"}}, "'rope_scaling.rope_type'"),
    ({"rope_scaling": {"type": "linear"}}, "'rope_scaling.factor' is missing"),
    ({"rope_parameters": {"mrope_section": [2, 3, 3]}}, "'rope_parameters.mrope_section'"),
    ({"partial_rotary_factor": 0.5}, "'partial_rotary_factor'"),
    ({"rope_interleaved": True}, "'rope_interleaved'"),
    ({"rope_traditional": True}, "'rope_traditional'"),
    ({"attn_logit_softcapping": 50.0}, "'attn_logit_softcapping'"),
    ({"embedding_multiplier": 12}, "'embedding_multiplier'"),
    ({"sliding_window": 8}, "'sliding_window'"),
    ({"layer_types": ["linear_attention"] * 3}, "'layer_types'"),
    ({"is_causal": False}, "'is_causal'"),
    ({"use_rope": False}, "'use_rope'"),
    ({"output_multiplier": 0.5}, "'output_multiplier'"),
    ({"position_embedding_type": "alibi"}, "'position_embedding_type'"),
    ({"rope_scaling": {"factor": 4.0}}, "'rope_scaling.factor'"),
    ({"rms_norm_eps": "small"}, "'rms_norm_eps'"),
    ({"rms_norm_eps": float("nan")}, "'rms_norm_eps' is NaN"),
    ({"rope_theta": float("inf")}, "'rope_theta' is infinite"),
    ({"rope_scaling": YARN, "rope_parameters": YARN | {"factor": 2}}, "'rope_parameters.factor'"),
    ({"rope_scaling": YARN, "rope_parameters": {"type": "linear"}}, "'rope_scaling.rope_type' is"),
    ({"per_layer_config": {"1": {"rms_norm_eps": 1}}}, "'per_layer_config'"),
    ({"attention_multiplier": 1.0}, "'attention_multiplier'"),
    ({"query_pre_attn_scalar": 32}, "'query_pre_attn_scalar'"),
    ({"use_qk_norm": True}, "'use_qk_norm'"),
]
for index, (keys, message) in enumerate(REFUSED):
    check_refused(save_decoder(scratch / f"refused{index}", "llama", **keys), message)

maker = make("llama")
config, tensors = CONFIGS["llama"] | {"quantization": maker.quantization}, tensors_of(maker.layers)
ones = ("F32", np.ones(64))
for name, tensor, message in (
    ("model.norm.weight", None, "missing tensor"),
    ("model.norm.weight", ("F32", np.ones(63)), "expected [64]"),
    ("model.norm.bias", ones, "is a bias of a norm"),
    ("model.layers.1.self_attn.q_norm.weight", ones, "has no place in the model"),
    ("model.layers.1.post_feedforward_layernorm.weight", ones, "has no place in the model"),
    ("model.layers.1.self_attn.sinks", ones, "has no place in the model"),
):
    edited = {key: value for key, value in (tensors | {name: tensor}).items() if value}
    folder = save(scratch / f"{name}-{len(message)}", config, edited)
    check_refused(folder, message)
    check_refused(folder, name)

fewer = config | {"num_hidden_layers": config["num_hidden_layers"] - 1}
log = imported(save(scratch / "fewer", fewer, tensors | {"model.embed_norm.weight": ones})).stderr
assert "warning" in log and "leaves out 'model.embed_norm', 'model.layers." in log, log

harmless = {"rope_interleaved": False, "sliding_window": None, "use_cache": True, "top_k": 5}
assert imported(save_decoder(scratch / "harmless", "llama", **harmless)).stderr == ""
log = imported(save_decoder(scratch / "unknown", "llama", flavour=1, my_norm="ours")).stderr
assert "warning" in log and "'flavour', 'my_norm'" in log


def graph(name, **keys):
    shutil.rmtree(scratch / "graph", ignore_errors=True)
    done = imported(save_decoder(scratch / "graph", name, **keys))
    assert "warning" not in done.stderr, done.stderr
    return done.stdout


# A model card's `rope_scaling` is added to a config that transformers 5 has saved.
plain = {"rope_type": "default", "rope_theta": 1e6}
yarn = graph("llama", rope_scaling=YARN, rope_theta=1e6)
for keys in (
    {"rope_scaling": YARN, "rope_parameters": plain},
    {"rope_scaling": YARN, "rope_parameters": plain | YARN},
    {"rope_parameters": plain | YARN | {"attn_factor": 0.878, "low_freq_factor": 1.0}},
):
    assert graph("llama", **keys, rope_theta=None) == yarn, keys

# YaRN reaches `factor` times the positions that it starts from, and never fewer than the config's.
assert "max_positions = 256" in graph("llama", rope_scaling=YARN, max_position_embeddings=64)
assert "max_positions = 999" in graph("llama", rope_scaling=YARN, max_position_embeddings=999)

for name, keys in (
    ("llama", {"sliding_window": 256, "max_window_layers": 3, "layer_types": ["attention"] * 3}),
    ("llama", {"sliding_window": 8, "use_sliding_window": False, "use_flash_attention_2": True}),
    ("llama", {"embedding_multiplier": 1.0, "query_pre_attn_scalar": 16, "per_layer_config": {}}),
    ("qwen3", {"use_qk_norm": True, "shared_expert_intermediate_size": 0, "max_seq_len": 99}),
    ("qwen2", {"dual_chunk_attention_config": {"chunk_size": 256, "local_size": 8}}),
):
    assert graph(name, **keys) == graph(name), keys
chunked = graph("qwen2", dual_chunk_attention_config={"chunk_size": 128, "local_size": 8})
assert chunked == graph("qwen2").replace("max_positions = 256", "max_positions = 128")

# Null and absent differ, and Qwen's window is off until it is switched on.
assert "window" not in imported(save_decoder(scratch / "a", "mistral", sliding_window=None)).stdout
off = save_decoder(scratch / "b", "qwen2", use_sliding_window=False)
assert "window" not in imported(off).stdout

(off / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 9]}))
assert "stop_tokens = [7, 9, 2]" in imported(off).stdout
