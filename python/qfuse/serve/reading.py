"""From the text that a model writes to its thought, its answer and its tool calls."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from ..reasoning import Reasoning
from .calls import Call, CallForm, Tools

# As `qfuse_find_stop`: how much of a text precedes any of the strings, and whether one follows.
FindStop = Callable[[str, Iterable[str]], tuple[int, bool]]


@dataclass
class Parts:
    thought: str = ""
    text: str = ""
    calls: list[Call] = field(default_factory=list)


class Reader:
    """It holds back what might start a tag or a stop string, and whitespace before a tag.
    Calls are held to the end of the answer; what then is no call is read as text."""

    def __init__(
        self,
        find_stop: FindStop,
        stops: Collection[str] = (),
        reasoning: Reasoning | None = None,
        is_thinking: bool = False,
        form: CallForm | None = None,
        tools: Tools | None = None,
        is_json: bool = False,
        is_single: bool = False,
    ) -> None:
        """Text that `is_json` may have any tag in its strings. If it `is_single`, only the first
        call counts."""
        self.is_thinking, self.is_stopped = is_thinking, False
        self._find_stop, self._stops, self._reasoning = find_stop, stops, reasoning
        self._form, self._tools, self._is_json = form, tools or {}, is_json
        self._most_calls = 1 if is_single else None
        self._held = self._blank = ""
        self._is_in_calls = self._has_text = False
        self._trims = is_thinking  # Whether whitespace is dropped, as it is after a tag.

    def _list_markers(self) -> list[str]:
        if not self._form or (self._is_json and self._has_text):
            return []
        is_first = not self._has_text and not self.is_thinking
        return [*self._form.markers, *"{" * (self._form.is_bare and is_first)]

    def _list_tags(self) -> list[str]:
        if not (own := self._reasoning) or (self._is_json and self._has_text):
            return []
        if self.is_thinking:
            return [own.end]
        tags = [own.start * (not self._has_text), own.resume, own.answer, *own.hidden]
        return list(filter(None, tags))

    def _show(self, parts: Parts, text: str) -> None:
        text = self._blank + (text.lstrip() if self._trims else text)
        may_trim = self.is_thinking or self._form or (self._reasoning and not self._has_text)
        shown = text.rstrip() if may_trim else text
        self._blank, self._trims = text[len(shown) :], self._trims and not shown
        if self.is_thinking:
            parts.thought += shown
        else:
            parts.text += shown
            self._has_text |= bool(shown)

    def _scan(self, parts: Parts) -> None:
        while self._held and not self._is_in_calls and not self.is_stopped:
            if self._trims:  # The line break after a thought is no stop string.
                self._held = self._held.lstrip()
            markers, tags = self._list_markers(), self._list_tags()
            stops = () if self.is_thinking else self._stops
            sought = [*markers, *tags, *stops]
            place, is_found = (
                self._find_stop(self._held, sought) if sought else (len(self._held), False)
            )
            had_text = self._has_text
            self._show(parts, self._held[:place])
            self._held = self._held[place:]
            if self._has_text != had_text:  # Fewer tags count from here on.
                continue
            if not is_found:
                return
            found = max(filter(self._held.startswith, sought), key=len)
            if found in stops:
                self._held, self.is_stopped = "", True
            elif found in markers:
                self._is_in_calls = True
            elif self._reasoning:
                self._held = self._held[len(found) :]
                self.is_thinking = found == self._reasoning.start
                self._blank, self._trims = "", not self._has_text

    def feed(self, text: str) -> Parts:
        parts = Parts()
        self._held += "" if self.is_stopped else text
        self._scan(parts)
        return parts

    def _take_calls(self, parts: Parts) -> None:
        assert self._form
        calls, rest = self._form.read(self._held, self._tools)
        # A call in a thought is only a draft of one, if an answer follows.
        if self.is_thinking and self._reasoning and rest.partition(self._reasoning.end)[2].strip():
            calls = []
        if calls:
            parts.calls = [*parts.calls, *calls][: self._most_calls]
            self._held, self._blank, self._trims = rest, "", not self._has_text
        else:
            self._show(parts, self._held[0])
            self._held = self._held[1:]
        self._is_in_calls = False

    def finish(self, text: str = "") -> Parts:
        """Takes the last of the text."""
        parts = self.feed(text)
        while self._is_in_calls:
            self._take_calls(parts)
            self._scan(parts)
        self._show(parts, self._held)
        if not self.is_thinking and not parts.calls:
            parts.text += self._blank
        self._held = self._blank = ""
        return parts
