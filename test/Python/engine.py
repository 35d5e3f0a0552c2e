# REQUIRES: numpy
# RUN: %python %s %t
"""The server's engine gives each job the tokens that it gets alone, however they are batched."""

import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import qfuse
from harness import scratch
from qfuse.drafters import DraftModel, NGrams, PredictionHeads
from qfuse.prompts import Prompt
from qfuse.serve.backend import LocalBackend
from qfuse.serve.engine import Engine
from qfuse.serve.jobs import Job, Token
from references import INPUTS, Case

os.environ["QFUSE_CACHE"] = str(scratch / "cache")
FLAGS = {"activations": "f32", "threads": 1}
recurrent = qfuse.load(Case("qwen3.5-mtp").folder, outputs="logits,mtp", **FLAGS)
head = qfuse.load(Case("qwen3.5-mtp").folder, mtp=1, **FLAGS)
dense = qfuse.load(INPUTS / "lora" / "base", lora=[INPUTS / "lora" / "plain"], **FLAGS)
rng = np.random.RandomState(0)


def draw(count):
    return rng.randint(3, 60, count).tolist()


def choose(logits, seen, _made=0):
    """Mostly the likeliest token, as drafts guess. Always taking that would repeat one forever."""
    return Token(int(logits.argmax() if len(seen) % 4 else logits.argmin()))


class Watched(LocalBackend):
    """It holds the engine to the backend's rules. Nothing is evaluated until `gate` is set."""

    def __init__(self, model, cache_tokens, depth):
        super().__init__(model, cache_tokens, 256)
        self.depth, self.batches, self.deepest, self.gate = depth, [], 0, threading.Event()
        self.open_count, self._flying, self._pool = 0, [], ThreadPoolExecutor(1)

    def open(self, adapter):
        self.open_count += 1
        return super().open(adapter)

    def close(self, sequence):
        assert not any(sequence in own for own in self._flying.copy())
        self.open_count -= 1
        super().close(sequence)

    def _evaluate(self, pairs):
        self.gate.wait()
        try:
            return qfuse.eval_many(pairs)
        finally:
            self._flying.pop(0)

    def submit(self, pairs):
        sequences = {sequence for sequence, _ in pairs}
        assert not any(sequences & own for own in self._flying.copy())
        self.batches.append([(len(own), len(inputs["tokens"])) for own, inputs in pairs])
        self._flying.append(sequences)
        self.deepest = max(self.deepest, len(self._flying))
        return self._pool.submit(self._evaluate, pairs)


def start(model, cache_tokens=4096, depth=1, **options):
    backend = Watched(model, cache_tokens, depth)
    sizes = {"context_tokens": 256, "max_sequences": 8, "chunk_tokens": 48}
    engine = Engine(backend, model, **sizes, **options)
    engine.model, engine.backend = model, backend
    return engine


def submit(engine, prompt, count, **options):
    prompt = prompt if isinstance(prompt, Prompt) else Prompt(engine.model, prompt)
    events = queue.SimpleQueue()
    job = Job(prompt, count, choose, events.put, **options)
    job.events = events
    engine.submit(job)
    return job


def collect(job):
    tokens = []
    while not isinstance(event := job.events.get(timeout=120), Exception):
        tokens.append(event.id)
        if event.ending:
            return tokens
    return event


def answer_alone(job, model):
    context = qfuse.Context(model, 256, adapter=job.adapter)
    tokens = [choose(context.eval(**job.prompt.inputs).logits, context).id]
    while len(tokens) < job.max_tokens and len(context) < 256:
        tokens.append(choose(context.eval(tokens[-1:]).logits, context).id)
    return tokens


def check(engine, *jobs):
    """Returns how many tokens of each prompt were reused."""
    engine.backend.gate.set()
    for job in jobs:
        assert collect(job) == answer_alone(job, engine.model), engine.failure
    return [job.reused_tokens for job in jobs]


# Answers outgrow a small cache, and are put back. A batch has at most one chunk of prompts.
for model in (dense, recurrent):
    for depth in (1, 3):
        engine, system = start(model, 448, depth), draw(70)
        jobs = [submit(engine, system * (i % 2) + draw(5 + 3 * i), 130) for i in range(9)]
        check(engine, *jobs, submit(engine, draw(250), 99))
        engine.close()
        batches = engine.backend.batches
        assert engine.load.put_back and engine.backend.deepest <= depth
        assert max(sum(n for _, n in batch if n > 1) for batch in batches) == 48
        assert max(map(len, batches)) > 1 and (engine.backend.deepest > 1) == (depth > 1)

# Prompts start from others. A recurrent model does at an end, or where two have parted.
for model, expected in ((dense, [0, 140, 100, 100, 159]), (recurrent, [0, 130, 0, 100, 159])):
    engine, first = start(model), draw(150)
    found = check(engine, job := submit(engine, first, 10, ends=[130]))
    for prompt in ([*first[:140], 1], [*first[:100], 1], [*first[:100], 2], [*job.ids, 5]):
        found += check(engine, submit(engine, prompt, 10))
    assert found == expected, found
engine, first = start(dense), draw(150)
assert check(engine, *[submit(engine, first, 9) for _ in range(3)]) == [0, 144, 144]

# Only the same adapter's pages are reused.
engine, first = start(dense), draw(30)
jobs = [submit(engine, first, 40, adapter=name) for name in (None, "plain")]
assert check(engine, *jobs) == [0, 0] and jobs[0].ids != jobs[1].ids
assert check(engine, submit(engine, first, 9, adapter="plain")) == [29]


def show(rows):
    """A prompt with these rows as an image, from token 30 on."""
    prompt = Prompt(dense, [7] * 30 + [-1] * len(rows) + [8] * 5)
    prompt.inputs["embeddings"] = np.pad(rows, [(30, 5), (0, 0)]).astype(np.float32)
    return prompt


# Neither a chunk nor a reused prefix ends inside an image.
engine, rows = start(dense), rng.normal(size=(40, dense.hidden_size))
for image, reused in ((rows, 0), (rows, 74), (rows[:25], 30), ([*rows[:39], rows[0]], 30)):
    assert check(engine, submit(engine, show(image), 3)) == [reused]
assert engine.backend.batches[0] == [(0, 70)]

# Drafts change no token, also after a reused prefix.
for model, make_drafter in (
    (dense, NGrams),
    (dense, lambda: DraftModel(dense, dense, 256)),
    (recurrent, lambda: DraftModel(recurrent, recurrent, 256)),
    (recurrent, lambda: PredictionHeads([head], 256)),
):
    engine, first = start(model, make_drafter=make_drafter), draw(9) * 7
    check(engine, job := submit(engine, first, 100), submit(engine, draw(60), 100))
    assert check(engine, later := submit(engine, [*job.ids, 4], 200)) == [162]
    assert job.acceptance.drafted + later.acceptance.drafted

# A fault ends only its own job. Ended jobs leave no page, whether they wait or are in flight.
engine = start(dense)
ended, sound, faulty = (submit(engine, own, 20) for own in (draw(9), draw(9), [5, 9999]))
while not engine.backend.batches:
    os.sched_yield()
engine.end(ended)
engine.end(submit(engine, draw(9), 20))
check(engine, sound)
assert "9999" in str(collect(faulty))
engine.close()
assert (engine.backend.open_count, engine.backend.free_tokens) == (1, 4096 - 64)

# A backend that breaks leaves no job waiting.
engine = start(dense)
engine.backend.submit = lambda pairs: 1 / 0
for _ in range(2):
    assert isinstance(collect(submit(engine, [5], 5)), ZeroDivisionError) and engine.failure
