# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""python -m qfuse, on a tiny model with a tokenizer of one word for each token."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import tokenizers
from decoders import EXPECTED, KEPT, TOKENS, VOCABULARY, save_decoder
from harness import compile_decoder, scratch
from PIL import Image
from qfuse import Context
from references import INPUTS

folder = save_decoder(scratch / "model", "llama")
words = ["<user>", "<assistant>", "<end>", *(f"w{index}" for index in range(3, VOCABULARY))]
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}))
tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
tokenizer.save(str(folder / "tokenizer.json"))
template = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system role') }}"
    "{% endif %}<{{ m.role }}> {% generation %}{{ m.content }}{% endgeneration %} {{ eos_token }} "
    "{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)
settings = {"eos_token": {"content": "<end>"}, "chat_template": template}
(folder / "tokenizer_config.json").write_text(json.dumps(settings))
model = compile_decoder(folder, "--activations=f32")
os.environ |= {"QFUSE_CACHE": str(scratch / "cache"), "HF_HUB_CACHE": str(scratch / "hub")}
os.environ["HF_HUB_OFFLINE"] = "1"


def run(command, *arguments, name=folder, status=0, typed=""):
    line = [sys.executable, "-m", "qfuse", command, name, "--activations=f32", *arguments]
    done = subprocess.run(list(map(str, line)), input=typed, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def continue_greedily(text, count):
    tokens = tokenizer.encode(text).ids
    for _ in range(count):
        tokens.append(int(Context(model, 99).eval(tokens).logits.argmax()))
    made = [words[token] for token in tokens[-count:]]
    return made[: made.index("<end>")] if "<end>" in made else made


first = run("generate", "--prompt=w5 w6", "--max-tokens=6")
answer = continue_greedily("<user> w5 w6 <end> <assistant>", 6)
assert answer and first.stdout.split() == answer
assert "compiling" in first.stderr and "prompt: 5 tokens" in first.stderr and "/s" in first.stderr
raw = run("generate", "--prompt=w5 w6", "--max-tokens=6", "--raw")
assert raw.stdout.split() == continue_greedily("w5 w6", 6) and "compiling" not in raw.stderr

chat = run("chat", "--max-tokens=6", typed="w5 w6\n\nw9\n")
history = f"<user> w5 w6 <end> <assistant> {' '.join(answer)} <end> <user> w9 <end> <assistant>"
assert [line.split() for line in chat.stdout.splitlines()] == [
    answer,
    continue_greedily(history, 6),
]
assert f"prompt: {len(history.split())} tokens" not in chat.stderr  # It reuses the first turn.

sampled = [
    run("generate", "--prompt=w5", "--temperature=2", f"--seed={s}", "--max-tokens=9")
    for s in "112"
]
assert sampled[0].stdout == sampled[1].stdout != sampled[2].stdout

text = scratch / "text.txt"
text.write_text(" ".join(words[token] for token in TOKENS), encoding="utf-8-sig")
result = json.loads(run("perplexity", "--text", text, "--json").stdout)
logits = Context(model, 150).eval(TOKENS, all_logits=True).logits.astype(np.float64)
assert np.allclose(logits[KEPT], np.load(EXPECTED)["llama"], atol=0.05)
chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
assert result["tokens"] == 149
assert np.isclose(result["perplexity"], np.prod(chances[np.arange(149), TOKENS[1:]] ** (-1 / 149)))

# A Hub id, from the Hub's own cache.
repository = scratch / "hub" / "models--owner--tiny"
shutil.copytree(folder, repository / "snapshots" / ("a" * 40))
(repository / "refs").mkdir()
(repository / "refs" / "main").write_text("a" * 40)
assert run("generate", "--prompt=w5 w6", "--max-tokens=6", name="owner/tiny").stdout == first.stdout

text.write_text("w5 w6", encoding="utf-16")
for arguments, name, message in (
    (["generate", "--prompt=w5"], "owner/absent", "is no folder"),
    (["generate", "--prompt=w5", "--system=w7"], folder, "no system role"),
    (["generate", "--prompt=w5 w6", "--context=3"], folder, "--context"),
    (["generate", "--prompt=", "--raw"], folder, "no tokens"),
    (["perplexity", "--text", text], folder, "text.txt is not UTF-8"),
):
    assert message in run(*arguments, name=name, status=1).stderr

for arguments in (
    ["generate", "--prompt=w5", "--json"],
    ["generate", "--prompt=w5", "--temp=1"],
    ["generate", "--prompt=w5", "--top-p=2"],
    ["generate", "--prompt=w5", "--raw", "--system=w7"],
):
    assert "usage: qfuse generate" in run(*arguments, status=2).stderr


def complain(name, *flags):
    error = run("generate", "--prompt=w5", *flags, name=name, status=1).stderr
    assert "--outputs" not in error and "tokenizer" not in error, error
    return error


# What cannot run is named for what it is, with a tokenizer or without.
odd = save_decoder(scratch / "odd", "llama", model_type="griffin")
assert 'is "griffin"' in complain(odd)
shutil.copy(folder / "tokenizer.json", odd)
assert 'is "griffin"' in complain(odd)
(odd / "model.safetensors").rename(odd / "adapter_model.safetensors")
assert "this is an adapter" in complain(odd)
(scratch / "model.gguf").write_bytes(b"GGUF" + bytes(99))
assert "version 0 of GGUF" in complain(scratch / "model.gguf")
Image.new("RGB", (9, 9)).save(scratch / "image.png")
assert "has no vision tower" in complain(folder, "--image", scratch / "image.png")

# An edited checkpoint is compiled again.
config = json.loads((folder / "config.json").read_text())
(folder / "config.json").write_text(json.dumps(config | {"hidden_act": "mish"}))
assert "'hidden_act'" in run("generate", "--prompt=w5", status=1).stderr

# A table of positions bounds the context.
tabled = shutil.copytree(INPUTS / "gpt2", scratch / "gpt2")
shutil.copy(folder / "tokenizer.json", tabled)
assert "--context is 97, but this model has only 96 positions" in complain(tabled, "--context=97")
