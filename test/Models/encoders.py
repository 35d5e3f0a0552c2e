# REQUIRES: numpy
# RUN: %python %s %t bert xlm-r qwen3 xlm-r-reranker.gguf
"""usage: encoders.py SCRATCH [CASE...]

Embedders and rerankers against the results that conformance/encoders.py keeps. By default it runs
every case, and to compile less, lit runs some.
"""

import sys
import warnings

import numpy as np
from harness import GPU, compile_decoder, failure
from qfuse import Context, eval_many
from references import INPUTS, LIMIT, worst_row

FOLDER = INPUTS / "encoders"
CASES = ["bert", "xlm-r", "qwen3", "bert-reranker", "xlm-r-reranker"]
CASES += ["bert.gguf", "xlm-r-reranker.gguf"]


def check_reranker(model, kept, tokens, types, has_text):
    found = [model.rerank(None, tokens, types=types)]
    if has_text:
        found.append(model.rerank(str(kept["query"]), kept["texts"].tolist()))
    assert "is a reranker" in failure(model.embed, tokens)
    # One logit alone may be near 0, so each label's are a row.
    return max(worst_row(np.atleast_2d(own.T), kept["results"].T) for own in found)


def check_embedder(model, kept, tokens, has_text):
    found = [model.embed(tokens, adapter=None)]
    if has_text:
        found.append(model.embed(kept["texts"].tolist(), adapter=None))
    worst = max(worst_row(own, kept["results"]) for own in found)
    if model.adapters:
        names, odd = [None, "lora"] * (len(tokens) // 2), np.arange(len(tokens))[:, None] % 2
        assert worst_row(kept["adapted"], kept["results"]) > 0.2
        expected = np.where(odd, kept["adapted"], kept["results"])
        worst = max(worst, worst_row(model.embed(tokens, adapter=names), expected))
    # The third sequence does not fit the first chunk, and padding is masked.
    padded = {"tokens": [*tokens[0], 1, 1], "mask": [1] * len(tokens[0]) + [0, 0]}
    batches = [*[[5] * 85] * 6, padded]
    pairs = [(Context(model, 99, adapter=None), batch) for batch in batches]
    for state, rows in eval_many(pairs)[-1].hidden.items():
        worst = max(worst, worst_row(rows[:-2], kept["hidden"][state]))
    assert "no reranker's head" in failure(model.rerank, "a", ["b"])
    return worst


def check_refusals(model):
    assert model.embed([]).shape == (0, model.embedding.width)
    for passages, cause in (
        ("one text", "must be a list"),
        ([[1], []], "passage 1 has no tokens"),
        ([[67]], "outside the vocabulary"),
        ([[-1]], "outside the vocabulary"),
        ([[1] * 101], "max_tokens"),
        (["a", [1]], "all texts or all lists"),
        (["\ud800"], "not UTF-8"),
    ):
        assert cause in failure(model.embed, passages), passages
    assert "type of token" in failure(model.embed, [[1]], types=[[2]])
    assert "cancelled" in failure(model.embed, ["a"], cancel=lambda: True)
    # Text stays text.
    assert np.array_equal(model.embed(["[SEP]"]), model.embed(["[ sep ]"]))
    context = Context(model, 200)
    warnings.filterwarnings("ignore", "the tokens go past")
    assert "at most 100 tokens" in failure(context.eval, [1] * 101)
    assert "position" in failure(context.eval, [1], positions=[100])
    context.eval([1])
    assert "an empty context" in failure(context.eval, [1])


for name in sys.argv[2:] or CASES:
    kept = np.load(FOLDER / name.removesuffix(".gguf") / "results.npz")
    tokens, types = ([row[row >= 0] for row in kept[key]] for key in ("tokens", "types"))
    flags = ["--activations=f32"] * (not GPU)
    if name == "bert":
        flags += ["--outputs=embedding,hidden:0,hidden:1", f"--lora={FOLDER / name / 'lora'}"]
    model, has_text = compile_decoder(FOLDER / name, *flags), not name.endswith(".gguf")
    assert "warning" not in model.log, model.log
    if "query" in kept:
        worst = check_reranker(model, kept, tokens, types, has_text)
    else:
        worst = check_embedder(model, kept, tokens, has_text)
    print(f"{name}: {worst:.1e}")
    assert worst < LIMIT
    if name == "bert":
        check_refusals(model)
