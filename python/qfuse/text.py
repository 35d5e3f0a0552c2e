"""Between text and tokens. Text never becomes a control token unless it is a `Control`."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

from tokenizers import AddedToken

from .errors import Error
from .gguf_tokenizer import read_tokenizer
from .own_text import require_unicode
from .settings import read_settings, read_text
from .vocabularies import SentencePiece, Tokenizers, match_any, read_vocabulary

_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
# A byte-level vocabulary spells printable bytes as themselves, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_LETTERS = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - {*_PRINTABLE}))
}


class Control(str):
    """The spelling of a control token, where that token is meant."""


# Pieces, of which any may be a `Control`.
Text = Sequence[str]


def join_plain(text: Text) -> list[str]:
    """The same text, with no two plain pieces side by side."""
    joined: list[str] = []
    for is_control, run in groupby(filter(None, text), lambda piece: isinstance(piece, Control)):
        pieces = list(run)
        joined += pieces if is_control else ["".join(pieces)]
    return joined


def _read_template(folder: Path, settings: dict[str, Any]) -> str | None:
    if (own := folder / "chat_template.jinja").exists():
        return read_text(own)
    template = (settings | read_settings(folder / "chat_template.json")).get("chat_template")
    if isinstance(template, list):
        return {entry["name"]: entry["template"] for entry in template}.get("default")
    return template


def _read_folder(folder: Path) -> tuple[Tokenizers | SentencePiece, dict[str, Any]]:
    settings = read_settings(folder / "special_tokens_map.json")
    settings |= read_settings(folder / "tokenizer_config.json")
    vocabulary = read_vocabulary(folder, settings)
    return vocabulary, settings | {"chat_template": _read_template(folder, settings)}


class Tokenizer:
    """`named` has the spellings of `eos_token` and its kin. `surroundings` has the text that
    encoding puts before and after some control tokens."""

    def __init__(self, path: Path) -> None:
        """Takes a checkpoint's folder, or a GGUF file."""
        vocabulary, settings = _read_folder(path) if path.is_dir() else read_tokenizer(path)
        self.path, self._vocabulary = path, vocabulary
        self.before, self.after = vocabulary.before, vocabulary.after
        self.surroundings: dict[str, tuple[str, str]] = {}
        self.chat_template: str | None = settings["chat_template"]
        self.named = {
            name: value["content"] if isinstance(value, dict) else value
            for name, value in settings.items()
            if name.endswith("_token") and isinstance(value, dict | str)
        }
        self.end_token, self.pad_token, start = (
            vocabulary.find_id(self.named.get(f"{name}_token", ""))
            for name in ("eos", "pad", "bos")
        )
        self._silent = {self.end_token, self.pad_token, start, *self.before}

        self._controls = {
            index: token for index, token in vocabulary.added.items() if self._is_control(token)
        }
        for spelling in self.named.values():
            if (index := vocabulary.find_id(spelling)) is not None:
                self._controls.setdefault(index, AddedToken(spelling, normalized=False))
        vocabulary.reserve(self._controls.values())
        self.spellings: list[str] = [token.content for token in self._controls.values()]
        self.control_pattern = match_any(self.spellings)

    def _is_control(self, token: AddedToken) -> bool:
        """DeepSeek's roles and Qwen's tags are not marked special, but templates use them."""
        is_tag = re.fullmatch(r"<.+>|\[.+\]", token.content)
        is_used = token.content in (self.chat_template or "") or token.content.startswith("<|")
        return bool(token.special or (is_tag and is_used))

    def find_id(self, text: str) -> int:
        if (token := self._vocabulary.find_id(text)) is None:
            raise Error(f"the tokenizer of {self.path} has no token '{text}'")
        return token

    def find_text(self, token: int) -> str:
        if (text := self._vocabulary.find_text(token)) is None:
            raise Error(f"the tokenizer of {self.path} has no token {token}")
        return text

    def find_difference(self, other: "Tokenizer") -> int | None:
        """The first token that they spell differently. One may have more tokens at its end."""
        for token in count():
            own, others = self._vocabulary.find_text(token), other._vocabulary.find_text(token)
            if own is None or others is None:
                break
            if own != others:
                return token
        return None

    def parse(self, spelled: str) -> Text:
        """Takes each control token's spelling for that token."""
        pieces = self.control_pattern.split(spelled)
        return [Control(piece) if index % 2 else piece for index, piece in enumerate(pieces)]

    def _encode_plain(self, text: str, follows: AddedToken | None) -> Iterator[int]:
        vocabulary, unknown = self._vocabulary, self._vocabulary.unknown
        for token in vocabulary.encode(text, follows):
            # An added token may be a word of the model's own too, under any spelling.
            if token in self._controls and token in vocabulary.added and token != unknown:
                yield from vocabulary.spell_out(token)
            else:
                yield token

    def _surround(self, piece: str) -> Text:
        is_listed = isinstance(piece, Control) and piece in self.surroundings
        before, after = self.surroundings[piece] if is_listed else ("", "")
        return before, piece, after

    def encode(self, text: Text) -> list[int]:
        """With no tokens around it."""
        pieces, ids = join_plain([part for piece in text for part in self._surround(piece)]), []
        marks = [self.find_id(piece) if isinstance(piece, Control) else -1 for piece in pieces]
        controls = [None, *map(self._controls.get, marks), None]
        for index, piece in enumerate(pieces):
            if marks[index] >= 0:
                ids.append(marks[index])
                continue
            left, right = controls[index], controls[index + 2]
            piece = piece.lstrip() if left and left.rstrip else piece
            piece = piece.rstrip() if right and right.lstrip else piece
            try:
                ids += self._encode_plain(require_unicode(piece), follows=left)
            except Error:
                raise
            except Exception as error:  # The library raises nothing narrower.
                raise Error(f"the tokenizer of {self.path} refuses the text: {error}") from error
        return ids

    def encode_whole(self, text: Text) -> list[int]:
        """With the tokens that the tokenizer puts around a text."""
        return [*self.before, *self.encode(text), *self.after]

    def find_bytes(self, token: int) -> bytes:
        """What the token adds in the midst of a text, which may be part of a character."""
        spelling, decode = self._vocabulary.find_text(token) or "", self._vocabulary.decode
        if not spelling or token in self._controls:
            return spelling.encode()
        if _BYTE.fullmatch(spelling):
            return bytes.fromhex(spelling[3:5])
        alone = decode([token])
        if "\ufffd" in alone and all(letter in _BYTE_LETTERS for letter in spelling):
            return bytes(_BYTE_LETTERS[letter] for letter in spelling)
        return decode([token, token])[len(alone) :].encode()

    def decode_stream(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        decoder = Decoder(self, after)
        for token in tokens:
            yield from decoder.push(token)
        yield decoder.flush()


class Decoder:
    """Gives text once its characters are whole. `after` decides a first token's space."""

    def __init__(self, tokenizer: Tokenizer, after: Sequence[int] = ()) -> None:
        self._tokenizer, self._vocabulary = tokenizer, tokenizer._vocabulary
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._last = [token for token in after[-1:] if token not in tokenizer._silent]
        self._held: list[int] = []

    def _read_held(self) -> str:
        decode = self._vocabulary.decode
        return decode(self._last + self._held)[len(decode(self._last)) :]

    def push(self, token: int) -> list[str]:
        spelling = self._vocabulary.find_text(token)
        if spelling is None or token in self._tokenizer._silent:
            return []
        # The library would turn a whole run of bytes into U+FFFD for the sake of one stray.
        if _BYTE.fullmatch(spelling):
            pieces = [self._read_held() + self._utf8.decode(bytes.fromhex(spelling[3:5]))]
        elif token in self._tokenizer._controls:
            pieces = [self.flush(), Control(spelling)]
        else:
            self._held.append(token)
            pieces = [self._utf8.decode(b"", final=True), self._read_held()]
            if pieces[1].endswith("\ufffd"):
                return pieces[:1]
        self._last, self._held = [token], []
        return pieces

    def flush(self) -> str:
        """What is left at the end."""
        return self._read_held() + self._utf8.decode(b"", final=True)
