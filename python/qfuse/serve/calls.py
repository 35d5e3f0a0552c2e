"""How each family writes tool calls."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ..constraints import Grammar
from .notations import Json, Literals, Notation, Tags, Values, loosen, read_json, skip, write_json

# The schemas of their arguments, by name.
Tools = Mapping[str, Values]


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Values


@dataclass(frozen=True)
class CallForm:
    """A call is `start` NAME `middle` ARGUMENTS `end`, and all of an answer's are `lead` CALL
    `between` CALL ... `trail`. A `tag` and an id may follow the name.

    With a `key`, a call is `start` {"name": NAME, KEY: ARGUMENTS} `end`. A `head` is a pattern for
    all that precedes the arguments, where models vary that. Any of the `markers` opens calls, as
    does a "{" that starts the answer if the form `is_bare`. The `stop` token ends an answer that
    has calls. `id` is how the template wants them numbered.
    """

    markers: tuple[str, ...]
    start: str = ""
    middle: str = ""
    end: str = ""
    lead: str = ""
    between: str = ""
    trail: str = ""
    notation: Notation = field(default_factory=Json)
    key: str = ""
    tag: str = ""
    head: str = ""
    is_bare: bool = False
    is_single: bool = False
    stop: str = ""
    id: str = "call{index:05}"  # Mistral takes only nine letters or digits.

    def _read_objects(self, text: str, place: int) -> tuple[list[Call], int]:
        found, place = read_json(text, skip(loosen(self.start), text, place))
        calls = []
        for own in found if isinstance(found, list) and found else [found]:
            if not isinstance(own, dict) or not isinstance(own.get("name"), str):
                raise ValueError("expected a name")
            values = own.get("arguments", own.get("parameters", {}))
            values = json.loads(values) if isinstance(values, str) else values
            if not isinstance(values, dict):
                raise ValueError("expected an object")
            calls.append(Call(own["name"], values))
        return calls, place

    def _read_one(self, text: str, place: int, tools: Tools) -> tuple[list[Call], int]:
        if self.key:
            calls, place = self._read_objects(text, place)
        else:
            tag = rf"(?:{re.escape(self.tag)}\w+)?" * bool(self.tag)
            head = self.head or rf"{loosen(self.start)}\s*([\w.-]+){tag}{loosen(self.middle)}"
            if not (found := re.compile(head).match(text, place)):
                raise ValueError("expected a name")
            values, place = self.notation.read(text, found.end(), tools.get(found[1], {}))
            calls = [Call(found[1], values)]
        # JSON shows by itself that it is whole, and models may stop right after it.
        cut = r"|\s*\Z" * isinstance(self.notation, Json)
        if self.is_bare and any(call.name not in tools for call in calls):
            raise ValueError("it is an answer in JSON")
        for call in calls:  # Numbers may have overflowed, and escapes may be half a character.
            write_json([call.name, call.arguments]).encode()
        return calls, skip(loosen(self.end) + cut, text, place)

    def read(self, text: str, tools: Tools) -> tuple[list[Call], str]:
        """The calls that the text starts with, if any, and the rest of it."""
        calls: list[Call] = []
        place = 0
        with suppress(RecursionError, ValueError):
            before = f"(?:{re.escape(self.markers[0])})?" if self.is_bare else loosen(self.lead)
            while True:
                found, place = self._read_one(text, skip(before, text, place), tools)
                calls += found
                before = loosen(self.between)
        return calls, text[skip(f"(?:{loosen(self.trail)})?", text, place) if calls else 0 :]

    def _surround(self) -> tuple[str, str, str]:
        if not self.key:
            return self.start, self.middle, self.end
        return self.start + '{"name": "', f'", "{self.key}": ', "}" + self.end

    def write(self, calls: Sequence[Call]) -> list[str]:
        """Pieces, of which every second is a caller's text and the others are the form's."""
        start, middle, end = self._surround()
        pieces = [self.lead]
        for index, call in enumerate(calls):
            pieces[-1] += self.between * bool(index) + start
            pieces += [call.name, middle, self.notation.write(call.arguments), end]
        pieces[-1] += self.trail
        return pieces

    def match(self, grammar: Grammar, tools: Tools, is_single: bool) -> str:
        """Calls of these tools."""
        start, middle, end = map(grammar.match_spelled, self._surround())
        tag = f"({grammar.match_spelled(self.tag)} /[0-9a-zA-Z]{{1,9}}/)?" if self.tag else ""
        ways = " | ".join(
            f"{grammar.match_text(name)} {tag} {middle} {self.notation.match(grammar, schema)}"
            for name, schema in tools.items()
        )
        call = grammar.name(f"{start} ({ways}) {end}")
        lead, between, trail = map(grammar.match_spelled, (self.lead, self.between, self.trail))
        more = "" if is_single or self.is_single else f"({between} {call})*"
        return f"{lead} {call} {more} {trail}"


def _tag_deepseek(name: str) -> str:
    return f"<\uff5ctool\u2581{name.replace(' ', chr(0x2581))}\uff5c>"


_CALLS_BEGIN, _CALL_BEGIN, _SEP, _CALL_END, _CALLS_END = map(
    _tag_deepseek, ("calls begin", "call begin", "sep", "call end", "calls end")
)
_TAG = ("<tool_call>",)
_MISTRAL = ("[TOOL_CALLS]",)
# Qwen2.5, Qwen3, Granite 4, SmolLM3 and Hermes; and any model whose template has no tools.
HERMES = CallForm(_TAG, "<tool_call>\n", end="\n</tool_call>", between="\n", key="arguments")
FORMS = (
    HERMES,
    # Qwen3.5, Qwen3-Coder and Step-3.5.
    CallForm(
        _TAG,
        "<tool_call>\n<function=",
        ">\n",
        "</function>\n</tool_call>",
        between="\n",
        notation=Tags("<parameter=", ">\n", "\n</parameter>\n"),
    ),
    # GLM.
    CallForm(
        _TAG,
        "<tool_call>",
        end="</tool_call>",
        notation=Tags("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
        stop="<|observation|>",
    ),
    # Gemma 4.
    CallForm(
        ("<|tool_call>",),
        "<|tool_call>call:",
        "{",
        "}<tool_call|>",
        notation=Literals(":", ",", '<|"|>'),
        stop="<|tool_response>",
    ),
    # LFM2.
    CallForm(
        ("<|tool_call_start|>",),
        middle="(",
        end=")",
        lead="<|tool_call_start|>[",
        between=", ",
        trail="]<|tool_call_end|>",
        notation=Literals("=", ", "),
    ),
    # gpt-oss. The recipient stands before or after the channel.
    CallForm(
        ("<|channel|>commentary to=", "<|channel|>analysis to=", "to=functions."),
        "<|channel|>commentary to=functions.",
        " <|constrain|>json<|message|>",
        head=r"(?:<\|channel\|>\w+ )?to=functions\.([\w.-]+).{0,60}?<\|message\|>",
        is_single=True,
        stop="<|call|>",
    ),
    # Kimi K2.
    CallForm(
        ("<|tool_calls_section_begin|>",),
        "<|tool_call_begin|>functions.",
        "<|tool_call_argument_begin|>",
        "<|tool_call_end|>",
        lead="<|tool_calls_section_begin|>",
        trail="<|tool_calls_section_end|>",
        tag=":",
        id="functions.{name}:{index}",
    ),
    # DeepSeek-V3.1, and then V3 and R1.
    CallForm((_CALLS_BEGIN,), _CALL_BEGIN, _SEP, _CALL_END, _CALLS_BEGIN, trail=_CALLS_END),
    CallForm(
        (_CALLS_BEGIN,),
        f"{_CALL_BEGIN}function{_SEP}",
        "\n```json\n",
        f"\n```{_CALL_END}",
        lead=_CALLS_BEGIN,
        between="\n",
        trail=_CALLS_END,
    ),
    # Mistral 3, and then Nemo.
    CallForm(_MISTRAL, "[TOOL_CALLS]", "[ARGS]", tag="[CALL_ID]"),
    CallForm(_MISTRAL, lead="[TOOL_CALLS][", between=", ", trail="]", key="arguments"),
    # Phi-4-mini, and then Granite 3.
    CallForm(
        ("<|tool_call|>",),
        lead="<|tool_call|>[",
        between=", ",
        trail="]<|/tool_call|>",
        key="arguments",
    ),
    CallForm(("<|tool_call|>",), lead="<|tool_call|>[", between=", ", trail="]", key="arguments"),
    # Llama 3.
    CallForm(
        ("<|python_tag|>",), key="parameters", is_bare=True, is_single=True, stop="<|eom_id|>"
    ),
)
