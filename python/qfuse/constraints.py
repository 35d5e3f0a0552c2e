"""Holding an answer to a grammar, such as a JSON schema's, with llguidance."""

import json
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .errors import Error
from .text import Control, Tokenizer

# Most runs have no grammar, so llguidance is imported once it is used.
if TYPE_CHECKING:
    from llguidance import LLMatcher

# Where whitespace is free, a model may write it without end.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# llguidance tells a control token by this first byte, which no text has.
_CONTROL = b"\xff"
_MOST_CHARACTERS = 4 << 20
_LONGEST = 16  # In bytes, of the tokens that stand in for a tokenizer's.


class Grammar:
    """Builds rules in llguidance's dialect of Lark. Each method returns an expression."""

    BLANK = r"/[ \n]{1,2}/?"
    _ANY = r"/(.|\n)*/"

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._rules: list[str] = []
        self._size = 0

    def name(self, expression: str, attribute: str = "") -> str:
        name, self._size = f"rule{len(self._rules)}", self._size + len(expression)
        if self._size > _MOST_CHARACTERS:
            raise _refuse(f"its grammar has over {_MOST_CHARACTERS} characters")
        self._rules.append(f"{name}{attribute}: {expression}")
        return name

    def match_text(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False) if text else ""

    def match_spelled(self, spelled: str) -> str:
        """The spellings of control tokens stand for those tokens."""
        return " ".join(
            f"<[{self._tokenizer.find_id(p)}]>" if isinstance(p, Control) else self.match_text(p)
            for p in self._tokenizer.parse(spelled)
        )

    def match_until(self, end: str) -> str:
        """Any text, and then the spelled `end`."""
        plain, *rest = self._tokenizer.parse(end)
        lead = self.name(f"{self._ANY} {self.match_text(plain)}", "[lazy]") if plain else self._ANY
        return f"{lead} {self.match_spelled(''.join(rest))}"

    def match_json(self, schema: Any) -> str:
        return self.name("%json " + _write_schema(schema))

    def write(self, start: str) -> str:
        return "\n".join(["%llguidance {}", f"start: {start}", *self._rules, ""])


def _refuse(message: str) -> Error:
    """llguidance goes on to quote the grammar."""
    reason = message.strip().splitlines()[0].split("failed to compile JSON schema: ")[-1]
    return Error(f"the schema cannot be applied: {reason}")


def _write_schema(schema: Any) -> str:
    if not isinstance(schema, dict):
        raise Error("a JSON schema must be an object")
    return json.dumps(schema | {"x-guidance": _LAYOUT})


def check_schema(schema: Any) -> None:
    from llguidance import LLMatcher

    grammar = LLMatcher.grammar_from_json_schema(_write_schema(schema))
    if problem := LLMatcher.validate_grammar(grammar):
        raise _refuse(problem)


class Constraint:
    """The state of one answer in its grammar."""

    def __init__(self, matcher: "LLMatcher") -> None:
        self._matcher = matcher
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise _refuse(self._matcher.get_error())

    def copy(self) -> "Constraint":
        return Constraint(self._matcher.deep_copy())

    def find_mask(self) -> NDArray[np.uint32]:
        """As `qfuse_draw` takes it. It allows stop tokens only where the answer is whole."""
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint32)
        self._check()
        return mask

    def take(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()


class Vocabulary:
    """A model's tokens as llguidance wants them. Making it takes about a second."""

    def __init__(self, tokenizer: Tokenizer, size: int, stop_tokens: Collection[int]) -> None:
        from llguidance import LLTokenizer, TokenizerWrapper

        if not stop_tokens:
            raise Error(f"{tokenizer.path} has no stop token, with which a schema's answer ends")
        controls = {*map(tokenizer.find_id, tokenizer.spellings), *stop_tokens}
        self._tokenizer = tokenizer
        self.tokens = [
            _CONTROL * (token in controls or not own) + own
            for token, own in enumerate(map(tokenizer.find_bytes, range(size)))
        ]
        self._ids = {own: token for token, own in enumerate(self.tokens)}
        self.eos_token_id, self.bos_token_id = min(stop_tokens), None
        self._compiled = LLTokenizer(TokenizerWrapper(self), size, sorted(stop_tokens))

    def __call__(self, text: bytes) -> list[int]:
        """The tokens for text that a grammar forces. A tokenizer may put a space before a text, or
        normalize it; then the longest tokens that fit stand in."""
        ids = self._tokenizer.encode([text.decode(errors="replace")])
        if b"".join(map(self._tokenizer.find_bytes, ids)) == text:
            return ids
        ids = []
        while text:
            size = next((n for n in range(_LONGEST, 1, -1) if text[:n] in self._ids), 1)
            ids += [self._ids[text[:size]]] if text[:size] in self._ids else []
            text = text[size:]
        return ids

    def compile(self, grammar: Grammar, start: str) -> Constraint:
        from llguidance import LLMatcher

        return Constraint(LLMatcher(self._compiled, grammar.write(start), log_level=0))
