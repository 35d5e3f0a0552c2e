"""Times greedy decoding of a real model at 4 bits, with each kind of draft and with none.

A shared machine's speed drifts by more than the differences that matter here. So the generators
of a task take turns, a few tokens at a time, and each is charged for its own time. That time starts
after the first token, and includes all that a drafter does, such as reading the prompt.
"""

import argparse
import itertools
import json
import os
from pathlib import Path

import qfuse
from harness.host import describe_cpu
from qfuse.drafters import Drafter, DraftModel, NGrams
from qfuse.generation import Generator
from qfuse.sampling import Sampler
from qfuse.templates import ChatTemplate, Message
from qfuse.text import Tokenizer

MODEL, DRAFT = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
POLICY = {"quantization": {"bits": 4, "group_size": 32}}
CONTEXT, TURN = 2048, 8

LETTER = """\
Dear Ms. Alvarez,

Thank you for your order of twelve oak chairs and two dining tables, which we received on Monday. \
Our workshop in Bristol has already begun to cut the timber, and we expect to finish the frames \
within three weeks. The seats will then be woven by hand, which takes another ten days.

We plan to deliver everything on the morning of 14 March. Please make sure that somebody is at the \
restaurant to let our drivers in, and that the side entrance is clear, since the tables will not \
fit through the front door. If that date does not suit you, call our office in Bristol and we will \
gladly find another.

The remaining half of the price is due within thirty days of delivery. All our furniture is \
guaranteed for five years against faults in the wood or the joints.

Yours sincerely,
Thomas Reed"""
CODE = '''\
def summarize_orders(orders, tax_rate):
    """Returns the total and the largest order of each customer."""
    result = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        amount = sum(item["price"] * item["quantity"] for item in order["items"])
        amount = round(amount * (1 + tax_rate), 2)
        customer = order["customer"]
        if customer not in result:
            result[customer] = {"total": 0.0, "largest": 0.0, "count": 0}
        result[customer]["total"] += amount
        result[customer]["count"] += 1
        if amount > result[customer]["largest"]:
            result[customer]["largest"] = amount
    return result'''
TASKS = {
    "Edit a letter": "Repeat this letter word for word, but replace Bristol with Leeds and oak "
    f"with walnut.\n\n{LETTER}",
    "Edit code": "Rename the variable `result` to `summary` in this function. Answer with the "
    f"whole function.\n\n```python\n{CODE}\n```",
    "Write a story": "Write a long story about a lighthouse keeper who finds a sealed bottle.",
    "Explain": "Explain in detail why the Roman Empire declined.",
}


def race(generators: list[Generator], prompt: list[int], max_tokens: int) -> list[list[int]]:
    streams = [generator.generate(prompt, max_tokens) for generator in generators]
    answers: list[list[int]] = [[] for _ in streams]
    for turn in range(-(-max_tokens // TURN) + 1):
        for place in range(len(streams)):
            own = (turn + place) % len(streams)
            answers[own] += itertools.islice(streams[own], TURN)
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=MODEL, help="a float checkpoint, or its Hub id")
    parser.add_argument("--draft", default=DRAFT, help="a smaller one, with the same tokenizer")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--max-tokens", type=int, default=192)
    parser.add_argument("--show", action="store_true", help="print the answers")
    options = parser.parse_args()
    if options.max_tokens < 2:
        parser.error("--max-tokens must be 2 or more, since the first token is not timed")
    tokenizer = Tokenizer(qfuse.find_checkpoint(options.model))
    if not tokenizer.chat_template:
        parser.error(f"{options.model} has no chat template")
    if tokenizer.find_difference(Tokenizer(qfuse.find_checkpoint(options.draft))) is not None:
        parser.error(f"{options.draft} has another tokenizer than {options.model}")
    template = ChatTemplate(tokenizer, tokenizer.chat_template, {})
    options.folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("QFUSE_CACHE", str(options.folder / "cache"))
    if not (config := options.folder / "policy.json").exists():
        config.write_text(json.dumps(POLICY))
    model, small = (
        qfuse.load(name, config=config, threads=options.threads)
        for name in (options.model, options.draft)
    )
    for own in (model, small):  # The first pass maps and checks the weights.
        qfuse.Context(own, 1).eval([1])

    print(f"{describe_cpu()}; {model.variant}, {options.threads} threads")
    print(f"{options.model}, with {options.draft} as the draft model\n")
    print("| Task | Draft | Tokens | Tokens/s | Against none | Guesses | Same tokens |")
    print("|---|---|--:|--:|--:|---|--:|")
    for task, question in TASKS.items():
        drafters: dict[str, Drafter | None] = {"none": None, "ngram": NGrams()}
        drafters["model"] = DraftModel(small, model, CONTEXT)
        generators = [
            Generator(qfuse.Context(model, CONTEXT), Sampler(), model.stop_tokens, drafter=drafter)
            for drafter in drafters.values()
        ]
        prompt = template.encode([Message("user", [question])])
        answers = race(generators, prompt, options.max_tokens)
        speeds = [own.decoding.tokens / own.decoding.seconds for own in generators]
        for name, generator, answer, speed in zip(
            drafters, generators, answers, speeds, strict=True
        ):
            guesses = generator.speculator.acceptance if generator.speculator else ""
            same = len(os.path.commonprefix([answer, answers[0]]))
            figures = f"{len(answer)} | {speed:.1f} | {speed / speeds[0]:.2f} | {guesses} | {same}"
            print(f"| {task} | {name} | {figures} |", flush=True)
        if options.show:
            print("".join(tokenizer.decode_stream(answers[0])))


if __name__ == "__main__":
    main()
