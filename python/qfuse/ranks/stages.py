"""What each rank does with a message on its way round the ring."""

import signal
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..capi import Model
from ..contexts import Cache, Context, Output, eval_many
from ..errors import Error
from .world import World

# The name of an action, the number of a sequence, and an argument.
Order = tuple[str, int, Any]
Inputs = dict[str, Any]


@dataclass
class Trip:
    """Each rank obeys the `orders`, and then evaluates the `batch` unless one before it has failed
    to. It leaves the next rank's inputs in the batch; the last leaves `outputs` instead."""

    orders: list[Order]
    batch: dict[int, Inputs]
    outputs: list[Output] = field(default_factory=list)
    failure: tuple[str, int] | None = None
    free_tokens: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Traits:
    """What rank 0 must know of each rank's model."""

    bytes_per_token: int
    state_bytes: int
    hidden_states: list[int]
    adapters: list[str]


def gather_traits(world: World, model: Model) -> list[Traits]:
    own = Traits(model.bytes_per_token, model.state_bytes, model.hidden_states, model.adapters)
    traits = world.gather(own)
    if own.adapters != traits[0].adapters:
        raise Error(f"its adapters are {own.adapters}, and those of rank 0 {traits[0].adapters}")
    return traits


class Stage:
    """One rank's part of every sequence."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._cache: Cache | None = None
        self._contexts: dict[int, Context] = {}

    def _obey(self, action: str, number: int, argument: Any) -> None:
        contexts = self._contexts
        if action == "reserve":
            self._cache = Cache(self._model, argument)
        elif action == "open":
            max_tokens, adapter = argument
            contexts[number] = Context(self._model, max_tokens, cache=self._cache, adapter=adapter)
        elif action == "close":
            contexts.pop(number).rewind()
        elif action == "copy_from":
            contexts[number].copy_from(contexts[argument])
        else:
            getattr(contexts[number], action)(argument)

    def _evaluate(self, trip: Trip) -> None:
        outputs = eval_many((self._contexts[number], own) for number, own in trip.batch.items())
        if self._model.has_logits:
            trip.batch, trip.outputs = {}, outputs
            return
        for inputs, output in zip(trip.batch.values(), outputs, strict=True):
            [inputs["embeddings"]] = output.hidden.values()
            if inputs.get("tokens") is not None:  # Later blocks ask only which rows are an image's.
                inputs["tokens"] = np.minimum(inputs["tokens"], 0)

    def carry_out(self, trip: Trip) -> None:
        """Rank 0 gives only orders that can be obeyed, so a failure to is raised."""
        for order in trip.orders:
            self._obey(*order)
        try:
            self._evaluate(trip)
        except Error as error:
            trip.batch, trip.failure = {}, (str(error), error.status)
        trip.free_tokens.append(self._cache.free_tokens if self._cache else 0)


def follow(world: World, model: Model) -> None:
    """The work of every rank but 0, until that one ends it."""
    # mpirun passes a signal on to all, and rank 0 may have answers to finish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    gather_traits(world, model)
    stage = Stage(model)
    while trip := world.receive():
        stage.carry_out(trip)
        world.send(trip)
    world.send(None)
