"""From messages to a prompt, through a checkpoint's chat template.

A template gives one string, in which its own control tokens and a user's spelling of them look
alike. So the user's are masked first: their first and last characters become lone surrogates, which
no text holds, and come back once the string has been cut at the control tokens.
"""

import contextlib
import json
import re
import signal
import subprocess
import sys
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from .errors import Error
from .own_text import require_unicode
from .text import Control, Text, Tokenizer, join_plain
from .vocabularies import match_any

_REASONING_KEYS = ["reasoning", "reasoning_content", "thinking"]
_FIRST_MASK = 0xDC00  # JSON would join a high surrogate to the low one after it.


@dataclass(frozen=True)
class Message:
    """`fields` are any others that the template is to see, such as `tool_calls`."""

    role: str
    content: Text
    reasoning: str = ""
    fields: Mapping[str, Any] = field(default_factory=dict)


def _probe(messages: Sequence[Message | str]) -> list[Message]:
    """The like of these messages or roles, but easy to find in a prompt."""
    probes = []
    for index, own in enumerate(messages):
        message = Message(own, []) if isinstance(own, str) else own
        reasoning = "Reasonq" * (message.role == "assistant" and not message.fields)
        probes.append(replace(message, content=[f"Probe{index}q"], reasoning=reasoning))
    return probes


class ChatTemplate:
    """It is for one thread at a time."""

    def __init__(self, tokenizer: Tokenizer, source: str, variables: Mapping[str, Any]) -> None:
        self._tokenizer, self._variables = tokenizer, dict(variables)
        self._name = f"the chat template of {tokenizer.path}"
        ends = sorted({spelling[place] for spelling in tokenizer.spellings for place in (0, -1)})
        self._masks = {ord(end): _FIRST_MASK + index for index, end in enumerate(ends)}
        self._ends = match_any(ends)
        self.source = source
        self._start()

    def _start(self) -> None:
        script = Path(__file__).with_name("rendering.py")
        self._process = subprocess.Popen(
            [sys.executable, "-P", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # It ends with its input, and not by the terminal's signals.
        )
        self._reap = weakref.finalize(self, self._process.communicate)
        print(json.dumps(self.source), file=self._process.stdin)

    def _mask(self, value: Any, pattern: re.Pattern[str]) -> Any:
        """Masks the matches in all plain text of a JSON value."""
        if isinstance(value, list):
            return [self._mask(item, pattern) for item in value]
        if isinstance(value, dict):
            return {self._mask(k, pattern): self._mask(v, pattern) for k, v in value.items()}
        if isinstance(value, Control) or not isinstance(value, str):
            return value
        return pattern.sub(lambda match: match[0].translate(self._masks), require_unicode(value))

    def _render(
        self,
        messages: Sequence[Message],
        start_answer: bool,
        typed: Collection[str],
        pattern: re.Pattern[str],
        more: Mapping[str, Any] | None = None,
    ) -> str:
        """The roles in `typed` get their content as a list of typed parts."""
        listed = []
        for message in messages:
            text = "".join(self._mask(join_plain(message.content), pattern))
            content = [{"type": "text", "text": text}] if message.role in typed else text
            fields = dict.fromkeys(_REASONING_KEYS * bool(message.reasoning), message.reasoning)
            fields = self._mask({**fields, **message.fields}, pattern)
            listed.append({"role": message.role, "content": content, **fields})
        variables = {"tools": None, "documents": None, **self._tokenizer.named}
        variables |= self._mask({**self._variables, **(more or {})}, pattern)
        variables |= {"messages": listed, "add_generation_prompt": start_answer}

        if self._process.poll() is not None:  # Earlier messages took it past its bounds.
            self._reap()
            self._start()
        assert self._process.stdout
        print(json.dumps(variables), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            is_slow = self._process.wait() == -signal.SIGPROF
            raise Error(f"{self._name} " + ("does not end" if is_slow else "ended its process"))
        if "error" in (answer := json.loads(line)):
            raise Error(f"{self._name}: {answer['error']}")
        return str(answer["text"])

    def choose_typed(
        self, messages: Sequence[Message | str], variables: Mapping[str, Any] | None = None
    ) -> Collection[str]:
        """The fewest roles that need typed parts for the prompt to show the most of these messages,
        or of ones with these roles. It must show the system's and the last."""
        probes = _probe(messages)
        roles = [probe.role for probe in probes]
        kinds = sorted(set(roles))
        shown: dict[Collection[str], list[bool]] = {}
        errors = []
        for typed in (own for size in range(len(kinds) + 1) for own in combinations(kinds, size)):
            try:
                prompt = self._render(probes, roles[-1] == "user", typed, self._ends, variables)
            except Error as error:
                if self._process.returncode is not None:
                    raise
                errors.append(error)
                continue
            # A template that expects strings prints a list as Python does.
            if "'type': 'text'" not in prompt:
                # Many templates drop the text beside a call, in whichever form it comes.
                found = set(re.findall(r"Probe\d+q", prompt))
                shown[typed] = [p.content[0] in found or "tool_calls" in p.fields for p in probes]
                if all(shown[typed]):
                    break
        if not shown:
            raise errors[0]
        best = max(shown, key=lambda typed: sum(shown[typed]))
        for index in (0, -1) if roles[0] == "system" else (-1,):
            if not shown[best][index]:
                raise Error(f"{self._name} leaves the {roles[index]}'s message out of the prompt")
        return best

    def render(
        self,
        messages: Sequence[Message],
        start_answer: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> Text:
        """By default, up to the start of the assistant's next turn."""
        tokenizer, typed = self._tokenizer, self.choose_typed(messages, variables)
        find = tokenizer.control_pattern
        # Masking only whole spellings lets the template see other tags, as it does in transformers.
        # But it may join or trim text into a control token, which masking every end prevents.
        mild, strict = (
            self._render(messages, start_answer, typed, own, variables)
            for own in (find, self._ends)
        )
        pieces = tokenizer.parse(mild if find.findall(mild) == find.findall(strict) else strict)
        unmask = {mask: end for end, mask in self._masks.items()}
        return [p if isinstance(p, Control) else p.translate(unmask) for p in pieces]

    def encode(self, messages: Sequence[Message], start_answer: bool = True) -> list[int]:
        return self._tokenizer.encode(self.render(messages, start_answer))

    def find_end_of_turn(self) -> str | None:
        """What follows an answer, or else leads to the next question. It may be a `Control`."""
        for roles in (["user", "assistant"], ["user", "assistant", "user"]):
            # A template may refuse answers, and still serve for one question.
            with contextlib.suppress(Error):
                prompt = self._render(_probe(roles), False, self.choose_typed(roles), self._ends)
                before, _, after = prompt.partition("Probe1q")
                plain, *rest = self._tokenizer.parse(after.partition("Probe2q")[0])
                if rest and not plain.strip():
                    # One that also ends the reasoning would cut the answer off.
                    inner = before.partition("Reasonq")[2]
                    return next((end for end in rest[::2] if end not in inner), None)
                if found := re.match(r"\s*(<[^<>]+>)|(\s*\S.*)", plain):
                    return (found[1] or found[2]).rstrip()
        return None
