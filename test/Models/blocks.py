# REQUIRES: numpy
# RUN: %python %s %t
"""Objects for ranges of decoder blocks give the whole model's logits, each from its own weights."""

import json

import numpy as np
from checkpoints import load_tensors, save
from harness import compile_decoder, failure, plan, qfuse, scratch
from qfuse import Context
from references import INPUTS, LIMIT, Case, worst_row

# The first has deepstack embeddings on both sides of the cut. The second has images whose tokens
# see each other, and a tied head.
for case in map(Case, ["qwen3-vl-sdnq", "gemma3"]):
    flags = [case.folder, "--activations=f32"]
    end = 3 if case.name.startswith("qwen") else 2
    first = compile_decoder(*flags, "--blocks=0:1", "--outputs=image")
    last = compile_decoder(*flags, f"--blocks=1:{end}")
    assert (first.hidden_states, first.has_logits, last.has_logits) == ([1], False, True)
    assert not any("layers.1.mlp.up" in name for name in first.layers)
    assert not any("layers.0." in name for name in last.layers)
    assert any("embed_tokens" in name for name in last.layers) == (case.name == "gemma3")

    batch = case.batch(first)
    batch["embeddings"] = Context(first, 99).eval(**batch).hidden[1]
    logits = Context(last, 99).eval(**batch, all_logits=True).logits
    assert worst_row(logits[case.expected["rows"]], case.expected["logits"]) <= LIMIT

assert "hidden states of earlier" in failure(Context(last, 9).eval, [1])
qfuse("pack", case.folder, "--for", last.path, "-o", scratch / "packed.qfw")
packed, compiled = (
    np.fromfile(p, np.uint8) for p in (scratch / "packed.qfw", last.path.with_suffix(".qfw"))
)
assert np.array_equal(packed, compiled)

# What is left out is no stray, even with no prefix in its name, as GPT-2 was published.
tensors = load_tensors(INPUTS / "gpt2/model.safetensors")
bare = {name.removeprefix("transformer."): ("F32", own) for name, own in tensors.items()}
folder = save(scratch / "gpt2", json.loads((INPUTS / "gpt2/config.json").read_text()), bare)
assert "warning" not in compile_decoder(folder, "--blocks=1:2").log

# Every range takes the whole model's policy.
rules = {"bits": 4, "group_size": 32, "model.layers.0.mlp.up_proj": {"bits": 3}}
(policy := scratch / "policy.json").write_text(json.dumps({"quantization": rules}))
flags = ["--config", policy, r"--set=layers\.0\.self=bits:8", "--blocks=1:2"]
assert {layer["bits"] for layer in plan(INPUTS / "granite", *flags)["layers"].values()} == {4}

for name, flags, message in (
    ("gemma3", ["--blocks=0:3"], "has 2 decoder blocks"),
    ("gemma3", ["--blocks=0:1", "--outputs=logits"], "only the hidden states from 0 to 1"),
    ("gemma4-small", ["--blocks=1:4"], "--blocks cannot cut it"),
):
    done = qfuse("compile", INPUTS / name, *flags, "-o", scratch / "no.o", status=1)
    assert message in done.stderr, done.stderr
done = qfuse("compile", INPUTS / "gemma3", "--blocks=1:1", "-o", scratch / "no.o", status=2)
assert "expected FIRST:END" in done.stderr, done.stderr
