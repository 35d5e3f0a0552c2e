# REQUIRES: numpy
# RUN: %python %s %t
"""Adapters against PEFT's and mlx-lm's logits, which conformance/adapters.py keeps."""

import numpy as np
from harness import GPU, compile_decoder, failure, qfuse, scratch
from qfuse import Cache, Context, Model, eval_many
from references import INPUTS, LIMIT, worst_row

FOLDER = INPUTS / "lora"
KEPT = np.load(FOLDER / "logits.npz")
TOKENS = KEPT["tokens"]
EXPECTED = {name: KEPT[name] for name in ("plain", "patterned", "mlx")}
EXPECTED |= {None: KEPT["base"], "converted": KEPT["plain"]}
FLAGS = [f"--lora={FOLDER / name}" for name in ("plain", "patterned/", "converted.gguf")]
FLAGS += [f"--lora={FOLDER / 'mlx' / 'adapters.safetensors'}"]
assert min(worst_row(KEPT[name], KEPT["base"]) for name in ("plain", "patterned", "mlx")) > 0.2


def check(model, limit=LIMIT):
    """One pass has all adapters, each at another place of the text, and then one decodes them."""
    assert model.adapters == ["plain", "patterned", "converted", "mlx"]
    assert "warning" not in model.log, model.log
    cache, worst = Cache(model, 512), 0
    contexts = [Context(model, 64, cache=cache, adapter=name) for name in EXPECTED]
    # Where only some rows get logits, the last block and the head run on those alone.
    prompts = [{"tokens": TOKENS[: 15 + i], "all_logits": i % 2} for i in range(len(contexts))]
    for _ in range(3):
        outputs = eval_many(zip(contexts, prompts, strict=True))
        for context, output in zip(contexts, outputs, strict=True):
            expected = EXPECTED[context.adapter][: len(context)][-len(output.logits) :]
            worst = max(worst, worst_row(output.logits, expected))
        prompts = [TOKENS[len(context) :][:1] for context in contexts]
    alone = Context(model, 64)
    alone.eval(TOKENS[:-1])
    worst = max(worst, worst_row(alone.eval(TOKENS[-1:]).logits, EXPECTED["plain"][-1:]))
    print(f"{model.variant}: {worst:.1e}")
    assert worst < limit


model = compile_decoder(FOLDER / "base", *FLAGS, *["--activations=f32"] * (not GPU))
check(model)

# Tokens never pass from one adapter to another.
plain, other = Context(model, 64), Context(model, 64, adapter=None)
plain.eval(TOKENS[:9])
plain.save(saved := scratch / "plain.context")
for call, given in (other.copy_from, plain), (other.load, saved):
    assert "with the adapter plain, and this context has no adapter" in failure(call, given)
assert "cannot change its adapter" in failure(setattr, plain, "adapter", "mlx")
assert "no adapter is named 'x'" in failure(Context, model, 64, adapter="x")
named = failure(model._call, "qfuse_context_set_adapter", other._handle, b"x")
assert named.endswith("there are 'plain', 'patterned', 'converted', 'mlx'"), named
other.adapter = "plain"
other.load(saved)
assert worst_row(other.eval(TOKENS[9:]).logits, EXPECTED["plain"][-1:]) < LIMIT
plain.rewind()
plain.adapter = "mlx"
assert worst_row(plain.eval(TOKENS).logits, EXPECTED["mlx"][-1:]) < LIMIT

if not GPU:
    # GGUF has the rows of q and k in another order, in the model and in its own adapters.
    check(compile_decoder(FOLDER / "base.gguf", *FLAGS, "--activations=f32"))

    # The quantized weights stay as they are, and a row with no adapter gains exactly nothing.
    base = compile_decoder(FOLDER / "base")
    adapted = compile_decoder(FOLDER / "base", f"--lora=one={FOLDER / 'plain'}")
    assert base.adapters == [] and adapted.layers.items() > base.layers.items()
    without = Context(adapted, 64, adapter=None).eval(TOKENS, all_logits=True).logits
    assert np.array_equal(without, Context(base, 64).eval(TOKENS, all_logits=True).logits)
    assert worst_row(Context(adapted, 64).eval(TOKENS).logits, EXPECTED["plain"][-1:]) < 5e-2

    # An object takes any adapter of the same name and shapes.
    pack = "pack", FOLDER / "base", "--for", adapted.path
    qfuse(*pack, f"--lora=one={FOLDER / 'converted.gguf'}")
    logits = Context(Model(adapted.path), 64).eval(TOKENS).logits
    assert worst_row(logits, EXPECTED["plain"][-1:]) < 5e-2
    assert "adapter's name" in qfuse(*pack, f"--lora={FOLDER / 'plain'}", status=1).stderr
    assert "lora_down', which" in qfuse(*pack, status=1).stderr
