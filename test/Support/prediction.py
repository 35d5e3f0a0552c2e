"""Multi-token prediction heads, against transformers and as drafters."""

import numpy as np
from drafting import make_generator, talk
from harness import compile_decoder, qfuse, scratch
from qfuse import Context
from qfuse.drafters import PredictionHeads
from references import LIMIT, worst_row


def run(model, tokens, states=None):
    output = Context(model, 300).eval(tokens, embeddings=states, all_logits=True)
    [states] = output.hidden.values()
    return output.logits, states


def predict(model, heads, tokens, count):
    """The guesses after `tokens`, each from empty contexts."""
    tokens, states = list(tokens), run(model, tokens[:-1])[1]
    for depth in range(count):
        head = min(depth, len(heads) - 1)
        logits, made = run(heads[head], tokens[head + 1 :], states)
        states = made if head + 1 < len(heads) else np.vstack([states, made[-1:]])
        tokens.append(int(logits[-1].argmax()))
    return tokens[-count:]


class Watched(PredictionHeads):
    """It keeps its drafts, each with the tokens before it."""

    def __init__(self, heads, limit):
        super().__init__(heads, limit)
        self.drafts = []

    def draft(self, token, count):
        if guesses := super().draft(token, count):
            self.drafts.append(([*self._tokens, token], guesses))
        return guesses


def check_heads(case):
    """Returns the model and its heads."""
    expected, flags = case.expected, [*case.inputs, "--activations=f32"]
    model = compile_decoder(*flags, "--outputs=logits,mtp")
    case.check(model)
    heads, states = [], run(model, expected["tokens"])[1]
    for number, wanted in enumerate(expected["heads.logits"], 1):
        heads.append(compile_decoder(*flags, f"--mtp={number}"))
        logits, states = run(heads[-1], expected["heads.tokens"][number:][: len(states)], states)
        error = worst_row(logits[expected["rows"]], wanted)
        print(f"{case.name}, head {number}: {error:.1e}")
        assert error <= LIMIT and "warning" not in model.log + heads[-1].log
        assert not any("layers.0" in name and "mtp" not in name for name in heads[-1].layers)

    prompt, drafter = list(expected["tokens"][:9]), Watched(heads, 130)
    plain = talk(make_generator(model, limit=130), prompt)
    assert talk(make_generator(model, drafter, limit=130), prompt) == plain
    assert max(len(guesses) for _, guesses in drafter.drafts) >= 2
    for tokens, guesses in drafter.drafts[::4]:
        assert guesses == predict(model, heads, tokens, len(guesses))
    return model, heads


def refusal(*arguments, status=1):
    return qfuse("compile", *arguments, "-o", scratch / "refused.o", status=status).stderr
