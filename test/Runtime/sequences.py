# REQUIRES: numpy
# RUN: %python %s %t
"""Random steps over many contexts give what a fresh context gives, and leak no page."""

import json
import random
import shutil
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from decoders import VOCABULARY, save_decoder
from harness import compile_decoder, scratch
from qfuse import Cache, Context, Error, Status, eval_many
from references import Case, worst_row

ROOM, STEPS = 700, 500
COUNTS = [1] * 8 + [2, 3, 5, 24, 25, 63, 64, 65, 150, 530]


@dataclass
class Twin:
    """A context, and what it should hold."""

    context: Context
    tokens: list = field(default_factory=list)
    marks: set = field(default_factory=set)
    floor: int = 0
    limit: int = ROOM


class Walk:
    def __init__(self, model, slides):
        self.model, self.slides, self.random = model, slides, random.Random(1)
        self.cache, self.twins, self.seen = Cache(model, 1500), [], Counter()

    def create(self):
        if len(self.twins) < 7:
            cache = self.cache if self.random.random() < 0.8 else None
            self.twins.append(Twin(Context(self.model, ROOM, cache=cache)))

    def destroy(self):
        self.twins.pop(self.random.randrange(len(self.twins)))

    def attempt(self, name, call, *statuses):
        """None if it failed. `check` then finds every context as it was."""
        try:
            result = call()
        except Error as error:
            assert error.status in statuses, error
            self.seen[Status(error.status).name] += 1
            return None
        self.seen[name] += 1
        return result or True

    def evaluate(self):
        chosen = self.random.sample(self.twins, self.random.randint(1, len(self.twins)))
        inputs = []
        for twin in chosen:
            count = min(self.random.choice(COUNTS), ROOM - len(twin.tokens)) or 1
            tokens = self.random.choices(range(VOCABULARY), k=count)
            inputs.append({"tokens": tokens, "all_logits": self.random.random() < 0.5})
        fault, cancel = self.random.choice([None] * 9 + ["id", "nan", "cancel"]), None
        victim = self.random.choice(inputs)
        if fault == "id":
            victim["tokens"][-1] = VOCABULARY
        elif fault == "nan":
            victim["embeddings"] = np.full((len(victim.pop("tokens")), self.width), np.nan)
        elif fault == "cancel":
            cancel = iter([False] * self.random.randrange(15) + [True]).__next__
        expected = {"id": Status.INVALID_ARGUMENT, "nan": Status.NOT_FINITE}
        pairs = [(twin.context, given) for twin, given in zip(chosen, inputs, strict=True)]
        outputs = self.attempt(
            "eval",
            lambda: eval_many(pairs, cancel=cancel),
            Status.CONTEXT_FULL,
            expected.get(fault, fault and Status.CANCELLED),
        )
        assert not (outputs and fault)
        for twin, given, output in zip(chosen, inputs, outputs or [], strict=False):
            twin.tokens = twin.tokens + given["tokens"]
            self.give_up(twin)
            fresh = Context(self.model, ROOM).eval(twin.tokens, all_logits=True)
            rows = len(given["tokens"])
            wanted = fresh.logits[-rows if given["all_logits"] else -1 :]
            assert worst_row(output.logits, wanted) <= 1e-3
            for state, found in output.hidden.items():
                assert worst_row(found, fresh.hidden[state][-rows:]) <= 1e-3

    @property
    def width(self):
        return self.model.hidden_size

    def give_up(self, twin):
        twin.floor = max(twin.floor, (len(twin.tokens) - twin.limit) * self.slides)

    def take_on(self, twin, source):
        twin.tokens, twin.marks, twin.floor = source.tokens, set(source.marks), source.floor

    def copy(self):
        twin, source = self.random.choice(self.twins), self.random.choice(self.twins)
        before = self.cache.used_bytes
        if self.attempt(
            "copy", lambda: twin.context.copy_from(source.context), Status.CONTEXT_FULL
        ):
            self.take_on(twin, source)
        assert self.cache.used_bytes <= before or not source.context.cache

    def save(self):
        twin, source = self.random.choice(self.twins), self.random.choice(self.twins)
        source.context.save(scratch / "context")
        if self.attempt(
            "load", lambda: twin.context.load(scratch / "context"), Status.CONTEXT_FULL
        ):
            self.take_on(twin, source)

    def find_reach(self, twin, length):
        if length == len(twin.tokens) or (length >= twin.floor and not self.model.state_bytes):
            return length
        return max([0, *(mark for mark in twin.marks if mark <= length)])

    def rewind(self):
        twin = self.random.choice(self.twins)
        wanted = self.random.randint(0, len(twin.tokens))
        length = self.find_reach(twin, wanted)
        assert twin.context.reach(wanted) == length
        if length != wanted:
            assert not self.attempt(
                "", lambda: twin.context.rewind(wanted), Status.INVALID_ARGUMENT
            )
        twin.context.rewind(length)
        self.seen["rewind"] += 0 < length < len(twin.tokens)
        twin.tokens, twin.floor = twin.tokens[:length], min(twin.floor, length)
        twin.marks = {mark for mark in twin.marks if mark <= length}

    def mark(self):
        twin = self.random.choice(self.twins)
        length = len(twin.tokens) + self.random.choice([0, 0, 1, 2, 40])
        twin.context.mark(length)
        twin.marks.add(length)

    def unmark(self):
        twin = self.random.choice(self.twins)
        length = self.random.choice([7, *sorted(twin.marks)])
        twin.context.unmark(length)
        twin.marks.discard(length)

    def limit(self):
        twin = self.random.choice(self.twins)
        twin.limit = self.random.choice([0, 5, 100])
        twin.context.limit_rewind(twin.limit)
        self.give_up(twin)

    def run(self):
        steps = [self.evaluate] * 8 + [self.create, self.rewind, self.mark, self.copy] * 3
        steps += [self.destroy, self.save, self.unmark, self.limit]
        for _ in range(STEPS):
            (self.random.choice(steps) if self.twins else self.create)()
            assert all(len(twin.context) == len(twin.tokens) for twin in self.twins)
        self.twins.clear()
        assert (self.cache.used_bytes, self.cache.free_tokens) == (0, 1536)
        print(self.seen, flush=True)
        errors = ["CONTEXT_FULL", "INVALID_ARGUMENT", "NOT_FINITE", "CANCELLED"]
        assert all(self.seen[name] >= 3 for name in ["eval", "copy", "load", "rewind", *errors])


# With every expert chosen, no difference in the last bits can change a choice.
experts = shutil.copytree(Case("qwen3-moe-mixed").folder, scratch / "experts")
config = json.loads((experts / "config.json").read_text())
config["num_experts_per_tok"] = config.get("num_experts") or config["num_local_experts"]
(experts / "config.json").write_text(json.dumps(config))

for folder, slides, *flags in (
    (save_decoder(scratch / "dense", "llama"), False, "--outputs=logits,hidden:1,hidden:3"),
    (save_decoder(scratch / "sliding", "qwen2"), True),
    (experts, False),
    (Case("qwen3.5-mlx").folder, False, "--outputs=logits"),
):
    Walk(compile_decoder(folder, "--activations=f32", *flags), slides).run()
