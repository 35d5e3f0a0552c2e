# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""The `qfuse` command takes a Hub id wherever it takes a checkpoint, here from the Hub's cache."""

import json
import os
import subprocess
import sys

import checkpoints as c
from harness import scratch

os.environ |= {"HF_HUB_CACHE": str(scratch / "hub"), "HF_HUB_OFFLINE": "1"}
MLX = {"quantization": {"bits": 4, "group_size": 64}}
repository = scratch / "hub" / "models--owner--tiny"
for revision, commit, name in (("main", "a" * 40, "new"), ("v1", "b" * 40, "old")):
    snapshot = c.save(repository / "snapshots" / commit, {}, c.tensors_of({name: c.dense(8, 64)}))
    c.save(snapshot / "transformer", MLX, c.tensors_of({"inner": c.mlx(8, 64, 4, 64)}))
    (c.save(snapshot / "llama", c.TIED_LLAMA, {}) / "model.safetensors").unlink()
    (repository / "refs").mkdir(exist_ok=True)
    (repository / "refs" / revision).write_text(commit)


def run(*arguments, status=0):
    command = [sys.executable, "-m", "qfuse", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=scratch)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr if status else done.stdout


def widths(*arguments):
    layers = json.loads(run("plan", "--json", *arguments))["layers"]
    return {layer["name"]: layer["bits"] for layer in layers}


CONFIG = "owner/tiny/transformer/config.json"
assert widths("owner/tiny") == {"new": 16}
assert widths("owner/tiny@v1") == {"old": 16}
assert widths("owner/tiny/transformer") == {"inner": 4}
assert widths("owner/tiny", "--config", CONFIG) == {"new": 4}
assert widths(CONFIG, "--model-config=owner/tiny/llama")["model.layers.0.mlp.up_proj"] == 4
assert "No such file" in run("plan", "hub/absent", status=1)
assert "the Hub does not give it" in run("plan", "owner/absent", status=1)
assert "no config or safetensors file at 'vae'" in run("plan", "owner/tiny/vae", status=1)
assert "never opens pickles" in run("plan", "owner/tiny/llama", status=1)
assert "Unknown command line argument" in run("plan", "owner/tiny", "--nonsense", status=2)
run("dequantize", "owner/tiny/transformer", "-o", "out/floats")
assert list(c.load_tensors(scratch / "out/floats")) == ["inner.weight"]
assert all(name in run("--help") for name in ("generate", "chat", "perplexity", "compile"))
