"""Answers as text, and the conversation that they make."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from .errors import Error, Status
from .generation import Generator
from .processor import Processor
from .prompts import Prompt, Tiles
from .templates import ChatTemplate, Message
from .text import Control, Text


def cut_at(pieces: Iterable[str], stops: Collection[str], generator: Generator) -> Iterator[str]:
    """Ends before the first of `stops`, and so holds back any text that might start one."""
    held: list[str] = []
    for piece in pieces:
        held += [piece] if isinstance(piece, Control) else piece
        free, is_found = generator.context.model._find_stop("".join(held), stops)
        while held and len(held[0]) <= free:
            free -= len(held[0])
            yield held.pop(0)
        if is_found:
            generator.ended_by = "a stop string"
            return
    yield from held


@dataclass
class _Turn:
    question: Text
    images: Sequence[Tiles]
    answer: list[str] = field(default_factory=list)


@dataclass
class Conversation:
    """With `goes_on`, it prepares for a next question. `forgotten` counts the oldest turns, which
    no longer fit the context."""

    processor: Processor
    template: ChatTemplate
    generator: Generator
    system: str | None
    stops: Collection[str]
    goes_on: bool
    forgotten: int = 0
    _turns: list[_Turn] = field(default_factory=list)

    def _encode(self, turns: Sequence[_Turn], start_answer: bool = True) -> list[int]:
        """Up to the last turn's question."""
        messages = [Message("system", [self.system])] if self.system else []
        for turn in turns:
            messages += [Message("user", turn.question), Message("assistant", turn.answer)]
        return self.template.encode(messages[:-1], start_answer)

    def _find_ends(self, turns: Sequence[_Turn], ids: list[int]) -> tuple[int, list[int]]:
        """How many of the `ids` of these turns the next prompt is sure to start with, and where
        later ones may part from them."""

        def count_shared(others: Sequence[_Turn], start_answer: bool = True) -> int:
            return len(os.path.commonprefix([ids, self._encode(others, start_answer)]))

        *earlier, last = turns
        ends = [count_shared(turns, start_answer=False)]
        # Templates may write a turn in another way once it is history, or refuse to.
        with contextlib.suppress(Error):
            ends.append(count_shared([*earlier, replace(last, answer=[*last.question]), last]))
        shared = min(ends)
        with contextlib.suppress(Error):  # The start of the question.
            ends.append(count_shared([*earlier, _Turn([], [])]))
        return shared, ends

    def _fit(self, turn: _Turn, made: list[int]) -> tuple[Prompt, int | None, list[int]]:
        """The prompt whose answer starts with `made`, its `unshared` tokens, and its `ends`."""
        room, model = self.generator.limit, self.generator.context.model
        for first in range(len(self._turns) + 1):
            turns = [*self._turns[first:], turn]
            ids, images = self._encode(turns), [image for t in turns for image in t.images]
            prompt = self.processor.make_prompt(model, ids + made, images)
            if len(prompt) <= room:
                break
            # Forgetting has all the rest evaluated again, so make room for several turns at once.
            room = self.generator.limit * 3 // 4
        if len(prompt) > self.generator.limit and not made:
            sizes = f"{len(prompt)} tokens, and the context has room for {self.generator.limit}"
            raise Error(f"the prompt has {sizes}", Status.CONTEXT_FULL)
        self.forgotten += first
        del self._turns[:first]
        if not self.goes_on:
            return prompt, None, []
        shared, ends = self._find_ends(turns, ids)
        return prompt, len(prompt) - prompt.locate(shared), list(map(prompt.locate, ends))

    def _generate(self, turn: _Turn, max_tokens: int) -> Iterator[int]:
        made: list[int] = []
        while True:
            prompt, unshared, ends = self._fit(turn, made)
            if len(prompt) > self.generator.limit:
                return
            for token in self.generator.generate(prompt, max_tokens, unshared, len(made), ends):
                made.append(token)
                yield token
            if not self.generator.is_full or not self._turns:
                return

    def ask(self, question: str, images: Sequence[Tiles], max_tokens: int) -> Iterator[str]:
        """If the question is refused, the conversation stays as it was."""
        turn = _Turn(self.processor.mark_images([question], len(images)), images)
        pieces = self.processor.tokenizer.decode_stream(self._generate(turn, max_tokens))
        for piece in cut_at(pieces, self.stops, self.generator):
            # An image's token in an answer would claim an image in the next prompt.
            is_image = any(t.images for t in [*self._turns, turn]) and self.processor.is_marker(
                piece
            )
            turn.answer.append("".join(piece) if is_image else piece)
            yield piece
        self._turns.append(turn)
