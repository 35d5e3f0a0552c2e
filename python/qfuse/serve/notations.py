"""The notations in which models write a call's arguments.

Each can `read` them at a place in a text, and returns where they end; `write` them; and `match`
those of a schema in a grammar. Reading raises `ValueError`.
"""

import ast
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol, TypeVar

from ..constraints import Grammar

Values = dict[str, Any]
Kind = TypeVar("Kind")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)
_REQUOTED = {"\\'": "'", '"': '\\"'}  # From between single quotes to between double ones.


def loosen(spelled: str) -> str:
    """A pattern for the text with any whitespace before it, between tags, and for its own."""
    return "".join(rf"\s*{re.escape(word)}" for word in spelled.replace("><", "> <").split())


def skip(pattern: str, text: str, place: int) -> int:
    if not (found := re.compile(pattern).match(text, place)):
        raise ValueError(f"expected {pattern}")
    return found.end()


def read_json(text: str, place: int) -> tuple[Any, int]:
    return _DECODER.raw_decode(text, skip(r"\s*", text, place))


def write_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _get(schema: Values, key: str, kind: type[Kind]) -> Kind:
    """A schema is the caller's, and may hold anything."""
    return found if isinstance(found := schema.get(key), kind) else kind()


def _list_properties(schema: Values) -> dict[str, Values]:
    """Each can stand alone, since it has the definitions that it may refer to."""
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    listed = _get(schema, "properties", dict)
    return {key: _get(listed, key, dict) | shared for key in listed}


def _list_constants(schema: Values) -> list[Any]:
    return [schema["const"]] if "const" in schema else _get(schema, "enum", list)


def _list_types(schema: Values) -> list[Any]:
    """Those that a value of the schema may have, as far as it tells."""
    unseen = _get(schema, "$defs", dict) | _get(schema, "definitions", dict)
    types: list[Any] = []
    ways: list[Any] = [schema]
    while ways:
        if isinstance(way := ways.pop(), dict):
            types += _get(way, "type", list) or [way.get("type")]
            types += ["string" for value in _list_constants(way) if isinstance(value, str)]
            ways += [own for key in ("anyOf", "oneOf", "allOf") for own in _get(way, key, list)]
            ways.append(unseen.pop(_get(way, "$ref", str).rpartition("/")[2], None))
    return types


def _match_properties(
    grammar: Grammar, schema: Values, between: str, match: Callable[[str, Values], str]
) -> str:
    """In the schema's order, with all that it requires."""
    required = _get(schema, "required", list)
    separator, firsts, rest = grammar.match_spelled(between), ['""'], ""
    for key, own in reversed(_list_properties(schema).items()):
        pair = grammar.name(match(key, own))
        firsts = [f"{pair} {rest}", *(() if key in required else firsts)]
        rest = grammar.name(f"({separator} {pair}){'' if key in required else '?'} {rest}")
    return f"({' | '.join(firsts)})"


def _match_bare(grammar: Grammar, schema: Values, end: str) -> str:
    """A string with no quotes, and the `end` after it."""
    if not (listed := _list_constants(schema)):
        return grammar.match_until(end)
    ways = " | ".join(grammar.match_text(str(value)) or '""' for value in listed)
    return f"({ways}) {grammar.match_spelled(end)}"


def _is_string(schema: Values) -> bool:
    return "string" in _list_types(schema)


class Notation(Protocol):
    def read(self, text: str, place: int, schema: Values) -> tuple[Values, int]: ...
    def write(self, values: Values) -> str: ...
    def match(self, grammar: Grammar, schema: Values) -> str: ...


class Json:
    def read(self, text: str, place: int, schema: Values) -> tuple[Values, int]:
        values, place = read_json(text, place)
        if not isinstance(values, dict):
            raise ValueError("expected an object")
        return values, place

    def write(self, values: Values) -> str:
        return write_json(values)

    def match(self, grammar: Grammar, schema: Values) -> str:
        is_closed = "properties" in schema or not schema
        return grammar.match_json(
            {"type": "object", "additionalProperties": not is_closed} | schema
        )


@dataclass(frozen=True)
class Tags:
    """`start` KEY `middle` VALUE `end`. Strings have no quotes, so only the schema tells types."""

    start: str
    middle: str
    end: str

    def _convert(self, raw: str, schema: Values) -> Any:
        types = _list_types(schema)
        if "string" in types and not ("null" in types and raw in ("null", "None")):
            return raw
        for parse in (_DECODER.decode, ast.literal_eval):  # Templates print True as Python does.
            try:
                return json.loads(write_json(parse(raw.strip())))
            except (SyntaxError, TypeError, ValueError):
                continue
        return raw

    def read(self, text: str, place: int, schema: Values) -> tuple[Values, int]:
        # Only the line breaks that the form has are no part of a value.
        lead, trail = (r"\n?" * own.count("\n") for own in (self.middle[-1:], self.end[:1]))
        end = re.escape(self.end.strip())
        pair = re.compile(
            rf"{loosen(self.start)}([^<>]+){loosen(self.middle)}{lead}(.*?){trail}{end}", re.S
        )
        values, properties = {}, _list_properties(schema)
        while found := pair.match(text, place):
            key, place = found[1].strip(), found.end()
            values[key] = self._convert(found[2], properties.get(key, {}))
        return values, place

    def write(self, values: Values) -> str:
        texts = {key: own if type(own) is str else write_json(own) for key, own in values.items()}
        return "".join(f"{self.start}{key}{self.middle}{texts[key]}{self.end}" for key in texts)

    def match(self, grammar: Grammar, schema: Values) -> str:
        def match_pair(key: str, own: Values) -> str:
            spell = grammar.match_spelled
            head = f"{spell(self.start)} {grammar.match_text(key)} {spell(self.middle)}"
            if _is_string(own):
                return f"{head} {_match_bare(grammar, own, self.end)}"
            return f"{head} {grammar.match_json(own)} {spell(self.end)}"

        return _match_properties(grammar, schema, "", match_pair)


@dataclass(frozen=True)
class Literals:
    """KEY `sign` VALUE, with commas between. Values are JSON's or Python's, but a string may stand
    as it is between two of a `quote`, and a key needs no quotes."""

    sign: str
    between: str
    quote: str = ""

    def _read_string(self, text: str, place: int) -> tuple[str, int] | None:
        if self.quote and text.startswith(self.quote, place):
            end = text.index(self.quote, place := place + len(self.quote))
            return text[place:end], end + len(self.quote)
        if text.startswith("'", place):
            end = skip(r"(?s)'(?:[^'\\]|\\.)*'", text, place)
            inner = re.sub(
                r'(?s)\\.|"', lambda own: _REQUOTED.get(own[0], own[0]), text[place + 1 : end - 1]
            )
            return _DECODER.decode(f'"{inner}"'), end
        return read_json(text, place) if text.startswith('"', place) else None

    def _read_value(self, text: str, place: int) -> tuple[Any, int]:
        place = skip(r"\s*", text, place)
        if string := self._read_string(text, place):
            return string
        if text.startswith("{", place):
            values, place = self._read_pairs(text, place + 1, ":")
            return values, skip(loosen("}"), text, place)
        if text.startswith("[", place):
            items, place = [], place + 1
            while not text.startswith("]", place := skip(r"[\s,]*", text, place)):
                item, place = self._read_value(text, place)
                items.append(item)
            return items, place + 1
        for value in (True, False, None):
            if text.startswith(str(value), place):
                return value, place + len(str(value))
        return read_json(text, place)

    def _read_pairs(self, text: str, place: int, sign: str) -> tuple[Values, int]:
        values = {}
        while not text.startswith(("}", ")"), place := skip(r"[\s,]*", text, place)):
            if not (key := self._read_string(text, place)):
                end = skip(rf"[^{sign}{{}}()]+", text, place)
                key = text[place:end].strip(), end
            values[key[0]], place = self._read_value(text, skip(loosen(sign), text, key[1]))
        return values, place

    def read(self, text: str, place: int, schema: Values) -> tuple[Values, int]:
        return self._read_pairs(text, place, self.sign)

    def write(self, values: Values) -> str:
        def spell(value: Any) -> str:
            is_quoted = self.quote and isinstance(value, str)
            return f"{self.quote}{value}{self.quote}" if is_quoted else write_json(value)

        return self.between.join(key + self.sign + spell(own) for key, own in values.items())

    def match(self, grammar: Grammar, schema: Values) -> str:
        def match_pair(key: str, own: Values) -> str:
            head = grammar.match_text(key + self.sign)
            if self.quote and _is_string(own):
                quote = grammar.match_spelled(self.quote)
                return f"{head} {quote} {_match_bare(grammar, own, self.quote)}"
            return f"{head} {grammar.match_json(own)}"

        return _match_properties(grammar, schema, self.between, match_pair)
