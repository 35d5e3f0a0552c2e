"""One answer that the engine is asked for, and its steps through the model."""

import warnings
from array import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..capi import Floats
from ..contexts import Output
from ..drafters import Drafter
from ..errors import Error
from ..prompts import Prompt, is_inside_image
from ..speculation import Acceptance, Speculator
from .slots import Slot


@dataclass
class Token:
    """A stop token has the `ending` "stop". `rivals` are the likeliest tokens, with logprobs."""

    id: int
    ending: Literal["stop", "length"] | None = None
    logprob: float = 0
    rivals: Sequence[tuple[int, float]] = ()


@dataclass(eq=False)
class Job:
    """The engine's thread calls `choose` as it would a `Sampler`, and `report` with each token,
    until one has an ending, or with the error that ends the job. Later prompts may part from this
    one at its `ends`. `reused_tokens` of it were not evaluated."""

    prompt: Prompt
    max_tokens: int
    choose: Callable[[Floats, Sequence[int], int], Token]
    report: Callable[[Token | Exception], None]
    adapter: str | None = None
    ends: Collection[int] = ()
    reused_tokens: int = 0
    acceptance: Acceptance = field(default_factory=Acceptance)
    # The prompt and the answer so far, as in a slot. They outlast the pages of a job that waits.
    ids: "array[int]" = field(init=False)

    def __post_init__(self) -> None:
        self.ids = array("q", self.prompt.identify())

    @property
    def made(self) -> int:
        return len(self.ids) - len(self.prompt)


class Run:
    """A job while it has a slot. A suspect was in a batch that failed, and goes alone next."""

    def __init__(self, job: Job, slot: Slot, drafter: Drafter | None) -> None:
        self.job, self.slot, self.is_suspect = job, slot, False
        self._speculator = Speculator(slot.trail, drafter) if drafter else None
        self._proposal: list[int] = []
        self._drafts = True
        if self._speculator:
            self._speculator.acceptance = job.acceptance
            if slot.length:
                self._speculator.drafter.extend(job.ids[: slot.length], [np.array(slot.states)])

    @property
    def unread(self) -> int:
        return len(self.job.ids) - self.slot.length

    def _propose(self) -> None:
        job = self.job
        if self._speculator and self._drafts:
            try:
                self._proposal = self._speculator.propose(job.ids[-1], job.max_tokens - job.made)
            except Error as error:  # The answer needs no guesses.
                warnings.warn(f"an answer goes on without drafts: {error}", stacklevel=1)
                self._drafts = False

    def plan(self, most: int, may_draft: bool) -> dict[str, Any]:
        """The next inputs: at most so many tokens, but for guesses and the rest of an image."""
        job, start = self.job, self.slot.length
        if may_draft and job.made and self.unread == 1 and not self._proposal:
            self._propose()
        if self._proposal:
            self.slot.trail.prepare(len(self._proposal), len(self._proposal) - 1)
            return {"tokens": self._proposal, "all_logits": True}
        is_prompt = start < len(job.prompt)
        end = min(start + most, len(job.prompt) if is_prompt else len(job.ids))
        while is_inside_image(job.ids, end):
            end += 1
        self.slot.trail.prepare(end - start)
        return job.prompt.cut(start, end) if is_prompt else {"tokens": job.ids[start:end].tolist()}

    def _choose(self, logits: Floats) -> Token:
        job = self.job
        token = job.choose(logits, job.ids, job.made)
        job.ids.append(token.id)
        if not token.ending and (
            job.made >= job.max_tokens or len(job.ids) > self.slot.trail.limit
        ):
            token.ending = "length"
        return token

    def advance(self, count: int, output: Output) -> list[Token]:
        """Takes the output of the `count` planned tokens, and returns those that it chooses."""
        slot, speculator, start = self.slot, self._speculator, self.slot.length
        hidden = list(output.hidden.values())
        if speculator and self._proposal:
            self._proposal = []
            tokens = [self._choose(speculator.receive(output))]
            while not tokens[-1].ending and (row := speculator.follow(tokens[-1].id)) is not None:
                tokens.append(self._choose(row))
            speculator.settle()
            slot.length += len(tokens)
        else:
            slot.length += count
            if speculator:
                speculator.drafter.extend(slot.ids[start : slot.length], hidden)
            tokens = [] if self.unread else [self._choose(output.logits[0])]
        slot.shares_last_page = self.is_suspect = False
        if hidden and speculator:
            slot.states.extend(hidden[-1][: slot.length - start])
        return tokens
