# usage: models.py SCRATCH ACTIVATIONS
# A dense model that sees, one with experts and a recurrent one, against their references.

import sys

import numpy as np
from harness import compile_decoder
from qfuse import Cache, Context, eval_greedy, eval_many
from references import LIMIT, Case, worst_row


def check_sequences(model, tokens):
    """Contexts that share a prefix and then a pass give what each gives alone."""
    whole = Context(model, 99).eval(tokens, all_logits=True).logits
    cache = Cache(model, 640)
    first, second, third = (Context(model, 99, cache=cache) for _ in range(3))
    first.eval(tokens[:3])
    second.copy_from(first)
    outputs = eval_many([(first, tokens[3:4]), (second, tokens[3:6]), (third, tokens[:1])])
    found = np.concatenate([output.logits for output in outputs])
    assert worst_row(found, whole[[3, 5, 0]]) <= LIMIT
    chosen = eval_greedy([(second, tokens[6:7]), (third, tokens[1:3])])
    assert chosen == list(whole[[6, 2]].argmax(axis=1))


for case in map(Case, ["qwen3-vl-sdnq", "qwen3-moe-mixed", "qwen3.5-mlx"]):
    model = compile_decoder(case.folder, f"--activations={sys.argv[2]}", case.outputs)
    assert model.device.endswith(" (software)")
    case.check(model)
    check_sequences(model, np.arange(3, 10))

# A latent cache. Its weights are bf16, to which a GPU would round f16 activations.
case = Case("glm4-moe-lite")
case.check(model := compile_decoder(case.folder, "--activations=f32"))
check_sequences(model, np.arange(3, 10))
