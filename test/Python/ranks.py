# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Three ranks give one process's logits, and go back as one context does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import qfuse
from qfuse import Context, Status, ranks
from qfuse.ranks.shares import divide, weigh_blocks
from references import INPUTS, LIMIT, Case, check_fails, worst_row


def check_logits(case, model, whole):
    batch = case.batch(model)
    context = model.create_context(1024)
    logits = context.eval(**batch, all_logits=True).logits
    assert worst_row(logits[case.expected["rows"]], case.expected["logits"]) <= LIMIT
    assert np.array_equal(logits, Context(whole, 1024).eval(**batch, all_logits=True).logits)


def check_sequences(model, whole):
    tokens = np.random.default_rng(0).integers(0, model.vocabulary_size, 600)
    expected = Context(whole, 600).eval(tokens, all_logits=True).logits

    def check(output, length):
        assert worst_row(output.logits, expected[length - 1 : length]) <= 1e-3, length

    backend = ranks.SpreadBackend(model, 640, 1024)
    first, second = backend.open(None), backend.open(None)
    first.mark(100)
    first.limit_rewind(4)
    check(first.eval(tokens=tokens[:520]), 520)  # In three chunks.
    assert (first.reach(519), first.reach(300)) == (100 if model.state_bytes else 519, 100)
    second.copy_from(first)
    second.rewind(100)
    # Two batches are in flight.
    batches = [(first, tokens[520:530]), (second, tokens[100:105])]
    for future, length in zip(
        [backend.submit([(own, {"tokens": more})]) for own, more in batches],
        (530, 105),
        strict=True,
    ):
        check(future.result()[0], length)
    assert backend.free_tokens == 0

    backend.close(second)
    assert backend.free_tokens == 64
    first.rewind(100)
    first.mark(110)
    # The first chunks fit, and a rank with no attention takes them all. Each must give them back.
    too_many = np.concatenate([tokens[:500], tokens[:50]])
    check_fails("is full", first.eval, tokens=too_many, status=Status.CONTEXT_FULL)
    check(first.eval(tokens=tokens[100:120]), 120)
    first.rewind(110)
    check(first.eval(tokens=tokens[110:111]), 111)
    backend.close(first)
    assert backend.free_tokens == 640


def run_rank():
    with ranks.join(600) as world:
        # Dense with images, experts with sliding windows, and recurrent.
        for case in map(Case, ["qwen3-vl-sdnq", "step3.5-mlx", "qwen3.5-mlx"]):
            flags = {"activations": "f32", "outputs": "logits" + ",image" * bool(case.images)}
            share = ranks.load_share(world, case.folder, 10**9, threads=1, **flags)
            shares = world.gather(set(share.layers))
            if world.rank:
                ranks.follow(world, share)
                continue
            model, whole = ranks.SpreadModel(world, share), qfuse.load(case.folder, **flags)
            assert set.union(*shares) == set(whole.layers)
            assert sum(map(len, shares)) <= len(whole.layers) + 1  # A tied head is in two.
            check_logits(case, model, whole)
            if not case.images:
                check_sequences(model, whole)
            world.before_leaving.close()


if "PMI_SIZE" in os.environ:
    run_rank()
    sys.exit()

assert divide([5, 1, 1, 1, 1, 1], [10, 10]) == [0, 1, 6]
assert divide([1] * 8, [30, 10]) == [0, 6, 8]
assert divide([1] * 4, [1000, 1, 1]) == [0, 2, 3, 4]
assert divide([9, 1, 1, 1, 1], [1, 1, 1]) == [0, 1, 3, 5]
layers = qfuse.plan(INPUTS / "gemma3", outputs="logits").layers
table = layers.pop("language_model.model.embed_tokens")
block = sum(layer.bytes for layer in layers.values()) // 2
assert weigh_blocks([table, *layers.values()]) == [block + table.bytes] * 2

shutil.rmtree(scratch := sys.argv[1], ignore_errors=True)
line = [Path(sys.executable).with_name("mpirun"), "-n", "3", sys.executable, "-Wignore", __file__]
subprocess.run(line, check=True, timeout=900, env=os.environ | {"QFUSE_CACHE": scratch})
