"""A tokenizer's own files, behind one interface that takes all text as text."""

import re
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, normalizers, pre_tokenizers

from .errors import Error
from .settings import read_settings, read_text


def match_words(letters: str = r"\p{L}", digits: int = 1) -> str:
    """How most recent vocabularies cut text into words. Only tokenizer.json states it."""
    return "|".join(
        [
            r"(?i:'(?:[stmd]|re|ve|ll))",
            rf"[^\r\n\p{{L}}\p{{N}}]?[{letters}]+",
            rf"\p{{N}}{{1,{digits}}}",
            rf" ?[^\s{letters}\p{{N}}]+[\r\n]*",
            r"\s*[\r\n]+|\s+(?!\S)|\s+",
        ]
    )


def match_any(spellings: Iterable[str]) -> re.Pattern[str]:
    """Takes the longest at the leftmost place, as a group."""
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def _list_added(folder: Path, settings: dict[str, Any]) -> dict[int, AddedToken]:
    """For the files that do not hold their added tokens themselves."""
    older = read_settings(folder / "added_tokens.json")
    entries = {token: {"content": text, "special": True} for text, token in older.items()}
    entries |= {int(key): entry for key, entry in settings.get("added_tokens_decoder", {}).items()}
    return {token: AddedToken(**{"normalized": False, **entry}) for token, entry in entries.items()}


class Tokenizers:
    """`before` and `after` are the tokens around a whole text, such as its BOS."""

    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        self.added: dict[int, AddedToken] = tokenizer.get_added_tokens_decoder()
        self.unknown = self.find_id(getattr(tokenizer.model, "unk_token", "<unk>") or "")
        # Tokens that no text has, by `normalized`. Each stands in for a control token, since what
        # follows one may be cut in another way than the start of a text.
        self._stand_ins = {normalized: secrets.token_hex() for normalized in (False, True)}
        tokenizer.add_tokens([AddedToken(t, normalized=n) for n, t in self._stand_ins.items()])
        self._stand_in_ids = list(map(self.find_id, self._stand_ins.values()))
        around = tokenizer.encode(self._stand_ins[False]).ids
        place = around.index(self._stand_in_ids[0])
        self.before: list[int] = around[:place]
        self.after: list[int] = around[place + 1 :]

    def find_id(self, text: str) -> int | None:
        token: int | None = self._tokenizer.token_to_id(text)
        return token

    def find_text(self, token: int) -> str | None:
        text: str | None = self._tokenizer.id_to_token(token)
        return None if token in self._stand_in_ids else text

    def reserve(self, controls: Iterable[AddedToken]) -> None:
        """From now on, `encode` takes these tokens' spellings as text."""
        self._tokenizer.add_special_tokens(list(controls))
        self._tokenizer.encode_special_tokens = True

    def encode(self, text: str, follows: AddedToken | None) -> list[int]:
        lead = self._stand_ins[follows.normalized] if follows else ""
        return list(self._tokenizer.encode(lead + text, add_special_tokens=False).ids[bool(lead) :])

    def spell_out(self, token: int) -> list[int]:
        """The same text, letter by letter."""
        model = self._tokenizer.model
        return [
            found.id for letter in self.find_text(token) or "" for found in model.tokenize(letter)
        ]

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=False))


class SentencePiece:
    """The same for a tokenizer.model. Its added tokens may rename pieces, or lie past them."""

    # No vocabulary joins this private character to its neighbours.
    _STAND_IN = "\U0010fffd"

    def __init__(self, file: Path, added: dict[int, AddedToken], settings: dict[str, Any]) -> None:
        import sentencepiece  # Few checkpoints need it.

        self._model = model = sentencepiece.SentencePieceProcessor(model_proto=file.read_bytes())
        own = filter(model.is_control, range(len(model)))
        self.added = {token: AddedToken(model.id_to_piece(token), special=True) for token in own}
        self.added |= added
        self.unknown: int | None = model.unk_id()
        self.before = [model.bos_id()] * (settings.get("add_bos_token") is not False)
        self.after = [model.eos_id()] * bool(settings.get("add_eos_token"))
        self._ids = {token.content: index for index, token in self.added.items()}
        self._words = match_any(self._ids)
        self._adds_space = model.normalize("a").startswith("▁")
        self._restarts = settings.get("legacy") is not False

    def find_id(self, text: str) -> int | None:
        token = self._ids.get(text, self._model.piece_to_id(text))
        return token if self.find_text(token) == text else None

    def find_text(self, token: int) -> str | None:
        if token in self.added:
            return str(self.added[token].content)
        return self._model.id_to_piece(token) if token < len(self._model) else None

    def reserve(self, controls: Iterable[AddedToken]) -> None:
        self._words = match_any(self._ids.keys() - {token.content for token in controls})

    def _continue(self, text: str) -> list[int]:
        lead = len(self._model.encode(self._STAND_IN))
        return list(self._model.encode(self._STAND_IN + text)[lead:])

    def encode(self, text: str, follows: AddedToken | None) -> list[int]:
        ids = []
        for index, piece in enumerate(self._words.split(text)):
            if index % 2:
                ids.append(self._ids[piece])
            elif self._restarts or (not follows and index == 0):
                ids += self._model.encode(piece)
            else:
                ids += self._continue(piece)
        return ids

    def spell_out(self, token: int) -> list[int]:
        return [
            found for letter in self._model.id_to_piece(token) for found in self._continue(letter)
        ]

    def decode(self, tokens: Sequence[int]) -> str:
        text = "".join(self.find_text(token) or "" for token in tokens).replace("▁", " ")
        return text.removeprefix(" " * self._adds_space)


def assemble_byte_pairs(
    model: tokenizers.models.BPE, patterns: Sequence[str], is_composed: bool
) -> tokenizers.Tokenizer:
    """Each pattern in turn cuts the text, which is made NFC first if it `is_composed`."""
    tokenizer = tokenizers.Tokenizer(model)
    if is_composed:
        tokenizer.normalizer = normalizers.NFC()
    cuts = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated") for pattern in patterns]
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*cuts, spell])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _assemble_qwen(folder: Path, added: dict[int, AddedToken]) -> tokenizers.Tokenizer:
    words, merges = tokenizers.models.BPE.read_file(
        str(folder / "vocab.json"), str(folder / "merges.txt")
    )
    words |= {token.content: index for index, token in added.items()}
    model = tokenizers.models.BPE(words, merges)
    tokenizer = assemble_byte_pairs(model, [match_words()], is_composed=True)
    tokenizer.add_tokens(list(added.values()))
    return tokenizer


def read_vocabulary(folder: Path, settings: dict[str, Any]) -> Tokenizers | SentencePiece:
    """`settings` are those of tokenizer_config.json."""
    is_qwen = str(settings.get("tokenizer_class")).startswith("Qwen2Tokenizer")
    try:
        if (file := folder / "tokenizer.json").exists():
            return Tokenizers(tokenizers.Tokenizer.from_str(read_text(file)))
        if (file := folder / "tokenizer.model").exists():
            return SentencePiece(file, _list_added(folder, settings), settings)
        if (file := folder / "vocab.json").exists() and is_qwen:
            return Tokenizers(_assemble_qwen(folder, _list_added(folder, settings)))
    except Error:
        raise
    except Exception as error:  # The libraries raise nothing narrower.
        raise Error(f"{file} cannot be read as a tokenizer: {error}") from error
    raise Error(f"{folder / 'tokenizer.json'} is missing; transformers' save_pretrained writes one")
