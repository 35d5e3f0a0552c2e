# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Drafts change no token and no probability. Chats go back with no second prefill."""

import shutil

import numpy as np
import qfuse
from decoders import save_decoder
from drafting import Oracle, clock, make_generator, talk
from harness import scratch
from numbered import TEMPLATE, add_tokenizer
from qfuse import Context
from qfuse.conversation import Conversation
from qfuse.drafters import DraftModel, NGrams
from qfuse.processor import Processor
from qfuse.prompts import Prompt
from qfuse.sampling import Sampler
from qfuse.templates import ChatTemplate
from references import Case

folders = [save_decoder(scratch / name, name) for name in ("llama", "mistral")]
folders.append(shutil.copytree(Case("qwen3.5-mtp").folder, scratch / "qwen3.5"))
dense, sliding, recurrent = (
    qfuse.load(add_tokenizer(folder), activations="f32", outputs=outputs)
    for folder, outputs in zip(folders, ("logits", "logits", "logits,mtp"), strict=True)
)
PROMPT = [5, 6, 7, 8, 9, 5, 6, 10, 11]

# The same text, and no more prefill, up to a full context. Guesses fail at every depth.
for model, other in ((dense, recurrent), (sliding, dense), (recurrent, sliding)):
    plain = talk(make_generator(model, limit=180), PROMPT)
    assert plain[3] == "a full context" and plain[4] == [4, 26 + (model is recurrent)], plain[3:]
    oracle = Oracle(model, lambda place: place % 7 == 0 or place % 11 == 0)
    for drafter in (NGrams(), DraftModel(other, model, 180), oracle):
        generator = make_generator(model, drafter, limit=180)
        assert talk(generator, PROMPT) == plain and max(clock.rows[1:40]) > 1
    assert 0 < generator.speculator.acceptance.accepted < generator.speculator.acceptance.drafted

# The sampler's and the generator's rules hold inside a draft, and a seed gives the same text.
greedy = list(make_generator(dense).generate(PROMPT, 30))
for settings, rules in (
    ({}, {"stops": [greedy[12]]}),
    ({}, {"stops": greedy[:20], "min_tokens": 25, "suppressed_first": [greedy[25]]}),
    ({"repetition_penalty": 1.3}, {"suppressed": [greedy[9]]}),
    ({"temperature": 0.3, "top_k": 5, "top_p": 0.9, "seed": 3}, {}),
):
    plain, drafted = (
        talk(make_generator(dense, drafter, Sampler(**settings), limit=130, **rules), PROMPT)
        if "stops" not in rules
        else list(make_generator(dense, drafter, **rules).generate(PROMPT, 40))
        for drafter in (None, Oracle(dense, lambda _: False))
    )
    assert plain == drafted and max(clock.rows[1:]) > 1

# No drafter sees an image's rows, and none guesses them.
prompt = Prompt(recurrent, PROMPT * 2)
prompt.inputs["tokens"][[2, 3, 11]] = -1
prompt.inputs["embeddings"] = np.random.RandomState(0).normal(size=(18, recurrent.hidden_size))
answers = [
    list(make_generator(recurrent, drafter).generate(prompt, 40))
    for drafter in (None, NGrams(), DraftModel(dense, recurrent, 250))
]
assert answers[0] == answers[1] == answers[2]

ngrams = NGrams()
ngrams.extend([1, 2, 3, 4, -77, 9, 2, 5, 6, 1], [])
assert ngrams.rate(2, 5) == [2 / 5, 3 / 6] and ngrams.draft(2, 0) == [3, 4]  # The longest match.
assert ngrams.rate(6, 5) and ngrams.draft(6, 0) == [1, 6, 1, 6, 1]
assert ngrams.rate(8, 5) == []

# Pearson's test of the second and third token, given the first, against the model's own
# probabilities. Both come from a pass with a guess, the third only if that is accepted.
DRAWS, HEAT = 1500, 0.5


def find_chances(tokens):
    logits = Context(dense, 16).eval(tokens).logits[0].astype(float) / HEAT
    return np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()


others = [token for token in range(67) if token != 12]
chances = np.stack([find_chances([*PROMPT, 12, token]) for token in range(67)])
expected = DRAWS * (find_chances([*PROMPT, 12])[:, None] * chances).ravel()
sampler, found = Sampler(HEAT, seed=1), np.zeros((67, 67))
generator = make_generator(dense, Oracle(dense, lambda _: False), sampler, suppressed_first=others)
accepted = drafted = 0
for _ in range(DRAWS):
    found[tuple(generator.generate(PROMPT, 3))[1:]] += 1
    accepted += generator.speculator.acceptance.accepted
    drafted += generator.speculator.acceptance.drafted
assert drafted > 0.9 * DRAWS and 0.1 * DRAWS < accepted < 0.9 * DRAWS, (accepted, drafted)
common = expected >= 5
found, expected = (np.append(x[common], x[~common].sum()) for x in (found.ravel(), expected))
statistic, freedom = ((found - expected) ** 2 / expected).sum(), len(found) - 1
print(f"chi-squared {statistic:.1f} with {freedom} degrees of freedom")
assert freedom >= 20 and statistic < freedom + 4 * (2 * freedom) ** 0.5

# A recurrent model goes back to any end that it was given, but keeps just the first and the last.
tokens, generator = list(np.random.RandomState(1).randint(5, 67, 200)), make_generator(recurrent)
list(generator.generate(tokens, 2, unshared=0, ends=range(10, 200, 10)))
for shared, kept in ((195, 190), (80, 80), (45, 10)):
    answer = list(generator.generate([*tokens[:shared], 3], 5))
    assert generator.prefill.tokens == shared + 1 - kept
    assert answer == list(make_generator(recurrent).generate([*tokens[:shared], 3], 5))


def chat(model, folder):
    """The tokens read in each turn of a chat that forgets, and those that are new in it."""
    # An answer of nothing but w7 would be its own history, though the template drops the first.
    generator = make_generator(model, suppressed=[*range(5), 7], limit=230)
    processor = Processor(folder)
    template = ChatTemplate(processor.tokenizer, TEMPLATE, {})
    conversation = Conversation(processor, template, generator, "w5 " * 70, [], goes_on=True)
    reads = []
    for turn in range(5):
        "".join(conversation.ask(f"w{10 + turn} " * 20, [], 15))
        reads.append(generator.prefill.tokens)
    assert conversation.forgotten
    return reads, generator.context


reads = chat(dense, folders[0])[0]
for model, folder in ((sliding, folders[1]), (recurrent, folders[2])):
    found, context = chat(model, folder)
    assert found == reads and context.reach(100) < 100, (found, reads)
# With no next prompt, a sliding model gives up all but the room to drop a draft.
generator = make_generator(sliding)
list(generator.generate(tokens, 40))
assert generator.context.reach(200) == 0
