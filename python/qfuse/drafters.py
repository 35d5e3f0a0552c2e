"""Ways to guess the tokens that a model will choose."""

import os
from array import array
from collections.abc import Collection, Sequence
from typing import Protocol

import numpy as np

from .capi import Floats, Model
from .history import History, count_marks

# A longer match says no more about the next token.
_LONGEST_MATCH = 32
_MODEL_ODDS = 0.6


class Drafter(Protocol):
    """It follows the tokens of the target, the model whose choices it guesses. Negative tokens
    stand for images."""

    def branch(self, shared: int, ends: Collection[int]) -> None:
        """As `History.branch`: all but the first `shared` tokens are gone."""

    def extend(self, tokens: Sequence[int], hidden: Sequence[Floats]) -> None:
        """`hidden` has the rows of these tokens, for each state that the target gives."""

    def rate(self, token: int, most: int) -> list[float]:
        """For each guess that it could make after `token`, the odds that it is right if those
        before it are. It takes next to no time. Guesses of equal odds are taken to be alike."""

    def draft(self, token: int, count: int) -> list[int]:
        """The first `count` of the guesses just rated, and any more of them that are free."""


class NGrams:
    """Copies what followed the longest earlier occurrence of the last tokens."""

    def __init__(self) -> None:
        self._tokens = array("i")
        self._guesses: list[int] = []

    def branch(self, shared: int, ends: Collection[int]) -> None:
        del self._tokens[shared:]

    def extend(self, tokens: Sequence[int], hidden: Sequence[Floats]) -> None:
        self._tokens.extend(max(token, -1) for token in tokens)

    def _find_match(self, token: int) -> tuple[int, int]:
        """Where the latest of the longest matches ends, and its length, which is 0 for none."""
        tokens = np.frombuffer(self._tokens, np.intc)
        places, last, length = np.flatnonzero(tokens == token), 0, 0
        while len(places) and length < _LONGEST_MATCH:
            last, length = int(places[-1]), length + 1
            places = places[places >= length]
            places = places[tokens[places - length] == tokens[-length]]
        return last + 1, length

    def rate(self, token: int, most: int) -> list[float]:
        end, length = self._find_match(token)
        # A match that is near repeats with its period.
        source = [*self._tokens[end : end + most], token] if length else []
        self._guesses = (source * most)[:most]
        if -1 in self._guesses:
            del self._guesses[self._guesses.index(-1) :]
        # Each right guess makes the match longer. Long ones are alike up to the next power of two.
        lengths = (min(length + index, _LONGEST_MATCH) for index in range(len(self._guesses)))
        classes = (own if own < 4 else 1 << own.bit_length() - 1 for own in lengths)
        return [own / (own + 3) for own in classes]

    def draft(self, token: int, count: int) -> list[int]:
        return self._guesses


def _fit(tokens: Sequence[int], model: Model) -> list[int]:
    """With the token 0 for an image, and for padding that only the target's vocabulary has."""
    return [token if 0 <= token < model.vocabulary_size else 0 for token in tokens]


class DraftModel:
    """A smaller model's likeliest tokens. It reads the target's only once it is to draft."""

    def __init__(self, model: Model, target: Model, limit: int) -> None:
        self._model, self._vocabulary_size = model, target.vocabulary_size
        self._history = History.create(model, min(limit, model.max_positions))
        self._tokens: list[int] = []
        # The tokens that the history ends with, and the target may not have chosen.
        self._unsure: list[int] = []

    def _drop_wrong(self) -> None:
        sure = len(self._history) - len(self._unsure)
        self._history.rewind(sure + len(os.path.commonprefix([self._unsure, self._tokens[sure:]])))
        self._unsure = []

    def branch(self, shared: int, ends: Collection[int]) -> None:
        self._drop_wrong()
        del self._tokens[shared:]
        self._history.branch(shared, ends)

    def extend(self, tokens: Sequence[int], hidden: Sequence[Floats]) -> None:
        self._tokens += _fit(tokens, self._model)
        if self._unsure:
            self._drop_wrong()

    def rate(self, token: int, most: int) -> list[float]:
        room = self._history.limit - len(self._tokens)
        return [_MODEL_ODDS] * min(count_marks(self._model, most), most, room)

    def draft(self, token: int, count: int) -> list[int]:
        guesses: list[int] = []
        while len(guesses) < count:
            new = _fit(guesses[-1:] or [token], self._model)
            unread = self._tokens[len(self._history) :]
            logits = self._history.append({"tokens": unread + new}, unsure=1).logits[0]
            self._unsure += new
            guesses.append(int(logits[: self._vocabulary_size].argmax()))
        return guesses


class PredictionHeads:
    """The target's own heads for multi-token prediction, as `--mtp` compiles them.

    In slot i, head j (from 0 on) takes token i + j + 1 and the state in slot i of the head before
    it, or of the target, and guesses the token after. A lone head goes on from its own state.
    """

    def __init__(self, heads: Sequence[Model], limit: int) -> None:
        self._model = heads[0]
        self._histories = [History.create(head, limit) for head in heads]
        self._tokens: list[int] = []
        # The states that each head takes, by slot. They stay, since a prompt may branch anywhere.
        self._states: list[list[Floats]] = [[] for _ in heads]

    def branch(self, shared: int, ends: Collection[int]) -> None:
        del self._tokens[shared:], self._states[0][shared:]
        for depth, history in enumerate(self._histories):
            history.rewind(max(shared - depth - 1, 0))

    def extend(self, tokens: Sequence[int], hidden: Sequence[Floats]) -> None:
        self._tokens += _fit(tokens, self._model)
        self._states[0].extend(hidden[-1])

    def rate(self, token: int, most: int) -> list[float]:
        heads = len(self._histories)
        return [_MODEL_ODDS] * (most if heads == 1 else min(most, heads))

    def draft(self, token: int, count: int) -> list[int]:
        slots, ahead = len(self._tokens), [token]
        states: Sequence[Floats] = []
        for depth in range(count):
            if depth < len(self._histories):
                history = self._histories[depth]
                start = len(history)
                tokens = (self._tokens[start:] + ahead)[depth + 1 :]
                states = self._states[depth][start:]
            else:
                tokens, states = ahead[-1:], states[-1:]
            output = history.append({"tokens": tokens, "embeddings": np.stack(states)})
            states = [row for rows in output.hidden.values() for row in rows]
            if depth + 1 < len(self._histories):
                self._states[depth + 1][start:] = states
            ahead.append(int(output.logits[0].argmax()))
        # The slots that took a guess are made again from the tokens that the target chooses.
        for depth, history in enumerate(self._histories):
            history.rewind(max(slots - depth, 0))
        return ahead[1:]
