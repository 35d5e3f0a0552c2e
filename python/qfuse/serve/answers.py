"""From prompts to the engine's jobs, and from their tokens to pieces of text."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..capi import Floats
from ..constraints import Constraint
from ..errors import Error, Status
from ..prompts import Prompt
from ..sampling import Sampler
from ..text import Decoder
from .bodies import Sampled
from .jobs import Job, Token
from .reading import Parts, Reader
from .refusals import Refusal
from .service import Service


@dataclass
class Question:
    """A prompt, and how to answer it. With `rivals`, each token has its logprob and so many
    others'. The text goes on from the tokens `after`."""

    prompt: Prompt
    make_reader: Callable[[], Reader]
    constraint: Constraint | None = None
    rivals: int | None = None
    after: Sequence[int] = ()


@dataclass
class Piece:
    """What a token adds to the answer of that `index`. A stop token is given as None."""

    index: int
    parts: Parts
    token: Token | None
    ending: str | None


@dataclass
class _Choice:
    job: Job
    decoder: Decoder
    reader: Reader
    tokens: int = 0
    thought_tokens: int = 0
    has_ended: bool = False


@dataclass
class Usage:
    prompt: int = 0
    reused: int = 0
    answer: int = 0
    thought: int = 0


def _score(token: Token, logits: Floats, rivals: int) -> None:
    """By the model's own odds, before any setting of the sampler."""
    logprobs = logits - logits.max()
    logprobs -= np.log(np.exp(logprobs).sum(dtype=np.float64))
    count = min(rivals, len(logits))
    best = np.argpartition(-logprobs, count - 1)[:count].tolist() if count else []
    token.logprob = float(logprobs[token.id])
    token.rivals = sorted(((own, float(logprobs[own])) for own in best), key=lambda pair: -pair[1])


def _make_sampler(
    service: Service, body: Sampled, question: Question, number: int, stops: set[int]
) -> Sampler:
    defaults, size = service.talk.defaults, service.model.vocabulary_size
    if not all(key.isdecimal() and len(key) < 10 and int(key) < size for key in body.logit_bias):
        raise Refusal(f"the keys of 'logit_bias' must be tokens from 0 to {size - 1}", "logit_bias")
    bias = {int(key): amount for key, amount in body.logit_bias.items()}
    seed = defaults.get("seed") if body.seed is None else body.seed
    seed = None if seed is None else (seed + number) % 2**64
    sampler = Sampler.choose(vars(body) | {"bias": bias, "seed": seed}, defaults)
    sampler.constraint = question.constraint and question.constraint.copy()
    fewest = defaults.get("min_new_tokens", 0) if body.min_tokens is None else body.min_tokens
    suppressed = (defaults.get(key, []) for key in ("suppress_tokens", "begin_suppress_tokens"))
    sampler.bind(service.model, stops, 0 if sampler.constraint else fewest, *suppressed)
    return sampler


def _choose(
    sampler: Sampler,
    stops: set[int],
    rivals: int | None,
    logits: Floats,
    seen: Sequence[int],
    made: int,
) -> Token:
    token = Token(sampler(logits, seen, made))
    if token.id in stops:
        token.ending = "stop"
    elif rivals is not None:
        _score(token, logits, rivals)
    return token


class Answers:
    """`body.n` answers to each question. Closing it frees the sequences of those that go on."""

    def __init__(self, service: Service, body: Sampled, questions: Sequence[Question]) -> None:
        self._service, self._engine, self._repeats = service, service.require_engine(), body.n
        self._events: asyncio.Queue[tuple[int, Token | Exception]] = asyncio.Queue()
        self._choices: list[_Choice] = []
        adapter, loop = service.find_adapter(body.model), asyncio.get_running_loop()
        limit = self._engine.context_tokens
        max_tokens = body.max_tokens or service.talk.defaults.get("max_new_tokens", limit)

        def report(index: int, event: Token | Exception) -> None:
            if not loop.is_closed():
                loop.call_soon_threadsafe(put, (index, event))

        put = self._events.put_nowait
        for question in questions:
            stops = set() if body.ignore_eos and not question.constraint else service.stop_tokens
            # The next turn may be written in another way from the end of the last message on.
            ends = np.flatnonzero(np.isin(question.prompt.inputs["tokens"], [*service.stop_tokens]))
            end = int(ends[-1]) + 1 if len(ends) else len(question.prompt) - 1
            for number in range(body.n):
                sampler = _make_sampler(service, body, question, number, stops)
                choose = partial(_choose, sampler, stops, question.rivals)
                job = Job(
                    question.prompt, max_tokens, choose, partial(report, len(self)), adapter, [end]
                )
                decoder = Decoder(service.tokenizer, question.after)
                self._choices.append(_Choice(job, decoder, question.make_reader()))
        self._start = time.perf_counter()
        for choice in self._choices:
            self._engine.submit(choice.job)

    def __len__(self) -> int:
        return len(self._choices)

    @property
    def usage(self) -> Usage:
        """Each prompt counts once."""
        firsts = [choice.job for choice in self._choices[:: self._repeats]]
        return Usage(
            sum(len(job.prompt) for job in firsts),
            sum(job.reused_tokens for job in firsts),
            sum(choice.tokens for choice in self._choices),
            sum(choice.thought_tokens for choice in self._choices),
        )

    def _read(self, index: int, token: Token) -> Piece:
        choice, metrics = self._choices[index], self._service.metrics
        if not choice.tokens:
            metrics.first_token.observe(time.perf_counter() - self._start)
        choice.tokens += 1
        choice.thought_tokens += choice.reader.is_thinking
        shown = None if token.ending == "stop" else token
        text = "".join(choice.decoder.push(token.id)) if shown else ""
        if token.ending:
            parts = choice.reader.finish(text + choice.decoder.flush())
        else:
            parts = choice.reader.feed(text)
        ending: str | None = "stop" if choice.reader.is_stopped else token.ending
        if ending:
            choice.has_ended = True
            self._engine.end(choice.job, keeps=True)
            metrics.answer.observe(time.perf_counter() - self._start)
        return Piece(
            index, parts, shown, "tool_calls" if parts.calls and ending == "stop" else ending
        )

    async def __aiter__(self) -> AsyncIterator[Piece]:
        while not all(choice.has_ended for choice in self._choices):
            index, event = await self._events.get()
            if self._choices[index].has_ended:  # The engine ran on past a stop string.
                continue
            if isinstance(event, Token):
                yield self._read(index, event)
            elif isinstance(event, Error) and event.status == Status.INVALID_ARGUMENT:
                raise Refusal(str(event))
            else:
                raise Refusal(f"the model failed: {event}", status=500)

    def close(self) -> None:
        for choice in self._choices:
            if not choice.has_ended:
                self._engine.end(choice.job)
        counts = vars(self.usage)
        counts["drafted"] = sum(choice.job.acceptance.drafted for choice in self._choices)
        counts["accepted"] = sum(choice.job.acceptance.accepted for choice in self._choices)
        for kind, count in counts.items():
            self._service.metrics.tokens.labels(kind).inc(count)
