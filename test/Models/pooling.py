# REQUIRES: numpy
# RUN: %python %s %t %cc %root/examples/search.c
"""Which pooling a checkpoint's files choose, what is refused, and the example that searches."""

import itertools
import json
import shutil
import subprocess
import sys

import numpy as np
from harness import compile_decoder, qfuse, scratch
from qfuse import Context
from references import INPUTS, worst_row

FOLDER, numbers = INPUTS / "encoders", itertools.count()


def change(name, files):
    """Updates an object's keys, replaces a list, or with None removes the file."""
    folder = shutil.copytree(FOLDER / name, scratch / f"case{next(numbers)}")
    for file, value in ((folder / own, value) for own, value in files.items()):
        if value is None:
            file.unlink()
        else:
            is_keys = isinstance(value, dict)
            file.write_text(json.dumps(json.loads(file.read_text()) | value if is_keys else value))
    return folder


def describe(folder, *flags, status=0):
    """The entry, and what was printed."""
    done = qfuse("compile", folder, *flags, "--stop-after=import", "-o", "-", status=status)
    return "".join(own for own in done.stdout.splitlines() if "qfuse.entry" in own) + done.stderr


older = {"pooling_mode": None, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
limit = {"max_seq_length": 12}
folder = change("bert", {"1_Pooling/config.json": older, "sentence_bert_config.json": limit})
assert 'modes = ["cls", "max"], state = 2, max_tokens = 12, normalize = true' in describe(folder)
assert '["mean"], state = 2, max_tokens = 80>' in describe(change("bert", {"modules.json": None}))
assert "pooling" not in describe(FOLDER / "bert", "--outputs=hidden:1")
assert "outputs [hidden]" in describe(FOLDER / "qwen3")
tied = change("qwen3", {"config.json": {"tie_word_embeddings": True}})
assert "outputs [logits, hidden]" in describe(tied)
qfuse(
    "quantize", FOLDER / "bert", "--config", INPUTS / "lora/base/config.json", "-o", scratch / "q"
)
assert "max_tokens = 80, normalize = true" in describe(scratch / "q")

dense = [{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]
for files, cause in (
    ({"modules.json": dense}, "models.Dense', which qfuse does not support"),
    ({"1_Pooling/config.json": None}, "1_Pooling/config.json is not beside it"),
    ({"1_Pooling/config.json": {"pooling_mode": "median"}}, "'median'"),
    ({"config.json": {"position_embedding_type": "relative_key"}}, "position_embedding_type"),
    ({"sentence_bert_config.json": {"modality_config": {"message": {"a": 1}}}}, "chat template"),
    ({"tokenizer_config.json": {"truncation_side": "left"}}, "truncation_side"),
    ({"config.json": {"is_decoder": True}}, "is_decoder"),
):
    assert cause in describe(change("bert", files), status=1), files
(tied / "modules.json").write_text(json.dumps(dense))
assert "will give no embeddings" in describe(tied)
assert "no reranker's head" in describe(FOLDER / "bert", "--outputs=logits", status=1)
assert "names a pooling" in describe(INPUTS / "lora/base", "--outputs=embedding", status=1)
long = {"max_position_embeddings": 8194}
long = change("xlm-r", {"config.json": long, "tokenizer_config.json": None}) / "config.json"
assert "takes 8,192 tokens, but qfuse cuts an encoder's texts to 512" in describe(long)

# A decoder's passage may take several chunks.
long = {"max_position_embeddings": 2000}
model = compile_decoder(change("qwen3", {"config.json": long, "tokenizer_config.json": None}))
passages = [np.random.RandomState(size).randint(4, 60, size) for size in (9, 700, 30)]
states = np.array([Context(model, 700).eval(own).hidden[2][-1] for own in passages])
assert worst_row(model.embed(passages), states / np.linalg.norm(states, axis=1)[:, None]) < 1e-4

qfuse("compile", FOLDER / "bert", "--activations=f32", "-o", scratch / "model.o")
link = [sys.argv[2], sys.argv[3], "model.o", "-I.", "-lm", "-lpthread", "-o", "search"]
subprocess.run(link, cwd=scratch, check=True)
kept = np.load(FOLDER / "bert" / "results.npz")
printed = subprocess.check_output(["./search", "model.qfw", *kept["texts"]], cwd=scratch, text=True)
scores, texts = zip(*((float(own[:6]), own[8:]) for own in printed.splitlines()), strict=True)
expected = dict(zip(kept["texts"][1:], kept["results"][1:] @ kept["results"][0], strict=True))
assert list(scores) == sorted(scores, reverse=True) and len(texts) == len(expected)
assert np.allclose(scores, [expected[own] for own in texts], atol=2e-3)
