"""What a chat template knows of tools, found by trying it, and stand-ins for what it does not."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import Error
from ..reasoning import find_reasoning
from ..templates import ChatTemplate, Message
from ..text import Text, Tokenizer
from .calls import FORMS, HERMES, Call, CallForm
from .notations import Values, write_json

_CALL = Call("probe_tool", {"probe_key": "Valueq"})
_SCHEMA = {
    "type": "object",
    "properties": {"probe_key": {"type": "string", "description": "Any."}},
    "required": ["probe_key"],
}
_TOOL = {"name": _CALL.name, "description": "Describedq", "parameters": _SCHEMA}
_EXAMPLE = Call("NAME", {"PARAMETER": "VALUE"})


@dataclass(frozen=True)
class Turn:
    """A message. A tool's has the call that it `answers`. Calls are numbered through the chat."""

    role: str
    content: Text
    reasoning: str = ""
    calls: Mapping[int, Call] = field(default_factory=dict)
    answers: tuple[int, Call] | None = None


class Dialect:
    """`calls` is None if the template writes them in a form that is not in the table."""

    def __init__(self, tokenizer: Tokenizer, template: ChatTemplate) -> None:
        self._tokenizer, self._template = tokenizer, template
        self.reasoning = find_reasoning(template.source)
        self.calls: CallForm | None = HERMES
        # Each trial lets the template have the messages as they are, until it is found wanting.
        self._shows_system = self._shows_tools = self._shows_calls = self._shows_results = True
        self._quotes_arguments = False
        question = Turn("user", ["Questionq"])
        chat = [question, Turn("assistant", [], calls={0: _CALL})]
        chat.append(Turn("tool", ["Resultq"], answers=(0, _CALL)))

        self._shows_system = "Systemq" in self._try([Turn("system", ["Systemq"]), question], [])
        self._shows_tools = "Describedq" in self._try([question])
        # Older templates want the arguments as a string.
        self._quotes_arguments = "Valueq" not in self._try(chat)
        written = self._try(chat).partition("Questionq")[2]
        self._shows_calls = "Valueq" in written
        if self._shows_calls:
            self.calls = next((form for form in FORMS if self._is_written_in(form, written)), None)
        else:
            self.calls = next(filter(self._is_hinted, FORMS), HERMES)
        # A template that knows no tools may print any role, but its model has not seen this one.
        self._shows_results = "tool" in template.source and "Resultq" in self._try(chat)

    def _try(self, turns: Sequence[Turn], tools: Sequence[Values] = (_TOOL,)) -> str:
        try:
            return "".join(self.render(turns, tools, {}))
        except Error:
            return ""

    def _is_written_in(self, form: CallForm, text: str) -> bool:
        starts = [text.find(own) for own in (*form.markers, *"{" * form.is_bare) if own in text]
        readings = (form.read(text[at:], {_CALL.name: _SCHEMA}) for at in starts)
        return form.trail in text and any(calls == [_CALL] for calls, _ in readings)

    def _is_hinted(self, form: CallForm) -> bool:
        """Whether the template or the vocabulary has the tags around the form's calls."""
        tags = [form.markers[0], *re.findall(r"<.+>", form.trail)]
        return all(tag in self._template.source or tag in self._tokenizer.spellings for tag in tags)

    def _spell(self, calls: Sequence[Call]) -> list[str]:
        pieces = enumerate((self.calls or HERMES).write(calls))
        parse = self._tokenizer.parse
        return [part for index, own in pieces for part in ([own] if index % 2 else parse(own))]

    def _introduce(self, tools: Sequence[Values]) -> list[str]:
        listed = "\n".join(map(write_json, tools))
        how = "To call one, answer in this form, and wait for its result:"
        return [f"You have these tools:\n{listed}\n\n{how}\n", *self._spell([_EXAMPLE])]

    def _name(self, index: int, call: Call) -> str:
        return (self.calls or HERMES).id.format(index=index, name=call.name)

    def _describe(self, index: int, call: Call) -> Values:
        arguments = write_json(call.arguments) if self._quotes_arguments else call.arguments
        function = {"name": call.name, "arguments": arguments}
        return {"id": self._name(index, call), "type": "function", "function": function}

    def _convert(self, turn: Turn) -> Message:
        role = "user" if turn.role == "system" and not self._shows_system else turn.role
        message = Message(role, turn.content, turn.reasoning)
        if turn.calls and self._shows_calls:
            described = [self._describe(*pair) for pair in turn.calls.items()]
            # gpt-oss takes the text beside a call as its thought, and refuses to have both.
            is_either = bool(self.reasoning.answer and turn.reasoning)
            content = [] if is_either else turn.content
            return replace(message, content=content, fields={"tool_calls": described})
        if turn.calls:
            return replace(message, content=[*turn.content, *self._spell([*turn.calls.values()])])
        if turn.answers and self._shows_results:
            fields = {"tool_call_id": self._name(*turn.answers), "name": turn.answers[1].name}
            return replace(message, fields=fields)
        if turn.answers:
            return Message("user", [f"The result of {turn.answers[1].name}:\n", *turn.content])
        return message

    def render(
        self, turns: Sequence[Turn], tools: Sequence[Values], variables: Mapping[str, Any]
    ) -> Text:
        """`tools` are the functions' names, descriptions and parameters."""
        if tools and not self._shows_tools:
            place = next((i for i, turn in enumerate(turns) if turn.role != "system"), len(turns))
            turns = [*turns[:place], Turn("system", self._introduce(tools)), *turns[place:]]
        elif tools:
            variables = {**variables, "tools": [{"type": "function", "function": t} for t in tools]}
        messages: list[Message] = []
        for turn in turns:
            message = self._convert(turn)
            # Templates take one system prompt, and many want the other roles to alternate.
            is_joined = message.role in ("system", "user")
            if is_joined and messages and messages[-1].role == message.role:
                message = Message(message.role, [*messages.pop().content, "\n\n", *message.content])
            messages.append(message)
        return self._template.render(messages, variables=variables)
