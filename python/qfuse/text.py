"""A checkpoint's tokenizer and chat template."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NoReturn

import jinja2
import jinja2.sandbox
import tokenizers

from .capi import Error
from .settings import read_settings, read_text

Message = dict[str, str]


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._folder, file = folder, folder / "tokenizer.json"
        if not file.exists():
            raise Error(f"{file} is missing; transformers' save_pretrained writes one")
        text = read_text(file)
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # It raises nothing narrower.
            raise Error(f"{file}: {error}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

        settings = read_settings(folder / "special_tokens_map.json")
        settings |= read_settings(folder / "tokenizer_config.json")
        self._specials = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token") and isinstance(value, dict | str)
        }
        self.end_token, self.pad_token = map(self._find_special, ("eos_token", "pad_token"))

        settings |= read_settings(folder / "chat_template.json")
        template = settings.get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        own = folder / "chat_template.jinja"
        self.chat_template: str | None = read_text(own) if own.exists() else template

    def _find_special(self, name: str) -> int | None:
        token: int | None = self._tokenizer.token_to_id(self._specials.get(name, ""))
        return token

    def find_id(self, text: str) -> int:
        if (token := self._tokenizer.token_to_id(text)) is None:
            raise Error(f"the tokenizer of {self._folder} has no token '{text}'")
        return int(token)

    def find_text(self, token: int) -> str:
        if (text := self._tokenizer.id_to_token(token)) is None:
            raise Error(f"the tokenizer of {self._folder} has no token {token}")
        return str(text)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Error(f"the text is not UTF-8, at character {error.start}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, messages: Sequence[Message], start_answer: bool = True) -> list[int]:
        """By default, up to the start of the assistant's next turn."""
        if not self.chat_template:
            raise Error(f"{self._folder} has no chat template")
        # These settings are the dialect that templates are written for.
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False, **options}
        )
        # A generation block only marks text for training.
        source = re.sub(r"(\{%-?\s*(?:end)?)generation\b", r"\1with", self.chat_template)
        try:
            text = environment.from_string(source).render(
                messages=messages,
                add_generation_prompt=start_answer,
                tools=None,
                documents=None,
                raise_exception=_refuse,
                strftime_now=datetime.now().strftime,
                **self._specials,
            )
        except jinja2.TemplateError as error:
            raise Error(f"the chat template of {self._folder}: {error}") from error
        return self.encode(text, add_special_tokens=False)

    def decode_stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Gives text once its characters are whole. `after` decides a first token's space."""
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        for token in after[-8:]:
            stream.step(self._tokenizer, token)
        for token in tokens:
            if text := stream.step(self._tokenizer, token):
                yield text
