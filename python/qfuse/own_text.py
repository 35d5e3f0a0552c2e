"""The object's own tokenizer, template and chat, through the calls that TextApi.h describes."""

import abc
import ctypes
import json
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ctypes import byref, c_char, c_char_p, c_int32, c_int64, c_void_p
from numbers import Integral
from types import EllipsisType
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from . import structs
from .errors import Error, Status

Messages = Sequence[Mapping[str, Any]]
# An adapter's name; None for the model with no adapter, and `...` for its first one, if it has any.
Adapter = str | None | EllipsisType

_ENDINGS = [None, "stop token", "stop string", "max tokens", "no room"]
_PARSE_SPECIAL = 1


class Sampling(TypedDict, total=False):
    """As `qfuse_sampling`. What is left out is as the checkpoint asks; the seed is then random."""

    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    min_tokens: int


class Thought(str):
    """A piece of what the model thinks before it answers."""


def _encode(text: object) -> bytes:
    if not isinstance(text, str):
        raise Error(f"expected a str, and not {type(text).__name__}")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise Error(f"the text is not UTF-8, at character {error.start}") from None


def require_unicode(text: str) -> str:
    _encode(text)
    return text


def _to_json(value: object) -> bytes:
    try:
        return _encode(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise Error(f"messages and variables must be JSON values: {error}") from error


def _list_strings(strings: Iterable[str]) -> "ctypes.Array[c_char_p]":
    encoded = list(map(_encode, strings))
    if any(b"\0" in string for string in encoded):
        raise Error("a stop string cannot hold U+0000")
    return (c_char_p * len(encoded))(*encoded)


def fill(struct: ctypes.Structure, values: Mapping[str, Any]) -> None:
    """ctypes would wrap an integer that does not fit."""
    for name, value in values.items():
        try:
            setattr(struct, name, value)
        except TypeError as error:
            raise Error(f"'{name}' cannot be {value!r}") from error
        if isinstance(stored := getattr(struct, name), int) and stored != value:
            raise Error(f"'{name}' cannot be {value!r}")


class Answer(Iterator[str]):
    """Gives the answer's text in pieces. The fields hold all so far, as in `qfuse_piece`."""

    def __init__(self, model: "OwnText", chat: c_void_p, shows_thought: bool) -> None:
        self.text, self.thought = "", ""
        self.ending: str | None = None
        self.prompt_tokens = self.reused_tokens = self.answer_tokens = self.dropped_turns = 0
        self._model, self._shows_thought = model, shows_thought
        self._chat: c_void_p | None = chat
        self._pending: list[str] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        while not self._pending and self._chat:
            piece = structs.Piece(ctypes.sizeof(structs.Piece))
            try:
                self._model._call("qfuse_chat_next", self._chat, byref(piece))
            except Error:
                self.close()
                raise
            thought = ctypes.string_at(piece.thought, piece.thought_size).decode()
            text = ctypes.string_at(piece.text, piece.text_size).decode()
            self.thought, self.text = self.thought + thought, self.text + text
            self._pending = list(filter(None, [Thought(thought * self._shows_thought), text]))
            self.ending = _ENDINGS[piece.ending]
            for name in ("prompt_tokens", "reused_tokens", "answer_tokens", "dropped_turns"):
                setattr(self, name, getattr(piece, name))
            if self.ending:
                self.close()
        if not self._pending:
            raise StopIteration
        return self._pending.pop(0)

    def close(self) -> None:
        """Ends the answer, and leaves its context to the model's next chat."""
        chat, self._chat = self._chat, None
        if chat:
            self._model._idle_chats.append(chat)

    __del__ = close


class OwnText(abc.ABC):
    """The part of a `Model` that takes and gives text."""

    _library: ctypes.CDLL
    _handle: c_void_p
    # Each keeps its context, so that the next conversation can reuse its start.
    _idle_chats: list[c_void_p]
    adapters: list[str]

    @abc.abstractmethod
    def _call(self, function: str, *arguments: object) -> None: ...

    def _spell_adapter(self, adapter: Adapter) -> bytes:
        if adapter is ...:
            adapter = next(iter(self.adapters), None)
        if adapter is not None and adapter not in self.adapters:
            raise Error(f"no adapter is named {adapter!r}; 'lora' gave this model {self.adapters}")
        return os.fsencode(adapter or "")

    def _collect(self, function: str, kind: Any, guess: int, *arguments: object) -> Any:
        """For the calls that end in a buffer, its capacity and a count."""
        count = c_int64(guess)
        while True:
            values = np.empty(count.value, kind)
            try:
                ends = values.ctypes, c_int64(len(values)), byref(count)
                self._call(function, self._handle, *arguments, *ends)
                return values[: count.value]
            except Error as error:
                if error.status != Status.BUFFER_TOO_SMALL:
                    raise

    def tokenize(self, text: str, *, special: bool = False) -> list[int]:
        """With no BOS. Only with `special` do spellings of control tokens become those tokens."""
        data = _encode(text)
        arguments = data, c_int64(len(data)), _PARSE_SPECIAL * bool(special)
        ids: list[int] = self._collect(
            "qfuse_tokenize", c_int32, len(data) + 8, *arguments
        ).tolist()
        return ids

    def detokenize(self, tokens: Iterable[int]) -> str:
        given = np.array(list(tokens) or np.zeros(0, int))
        if given.ndim != 1 or given.dtype.kind not in "iu" or (given != np.int32(given)).any():
            raise Error("'tokens' must be a list of token ids")
        ids, decoder, text, size = given.astype(np.int32), c_void_p(), c_void_p(), c_int64()
        self._call("qfuse_decoder_create", self._handle, byref(decoder))
        try:
            count = c_int64(len(ids))
            self._call("qfuse_decode", decoder, ids.ctypes, count, 1, byref(text), byref(size))
            return ctypes.string_at(text, size.value).decode()
        finally:
            self._library.qfuse_decoder_destroy(decoder)

    def render(self, messages: Messages, **variables: Any) -> str:
        """The chat template's prompt. `variables` are such as `tools` and `enable_thinking`."""
        given = _to_json(messages), _to_json(variables)
        guess = 4096 + 2 * sum(map(len, given))
        return bytes(self._collect("qfuse_render", c_char, guess, *given))[:-1].decode()

    def render_tokens(self, messages: Messages, **variables: Any) -> list[int]:
        """Its tokens. No text of the messages or the variables becomes a control token."""
        given = _to_json(messages), _to_json(variables)
        guess = 4096 + sum(map(len, given))
        ids: list[int] = self._collect("qfuse_render_tokens", c_int32, guess, *given).tolist()
        return ids

    def _find_stop(self, text: str, stops: Iterable[str]) -> tuple[int, bool]:
        """As `qfuse_find_stop`, but in characters."""
        data, strings, shown, found = _encode(text), _list_strings(stops), c_int64(), c_int32()
        arguments = data, c_int64(len(data)), strings, c_int64(len(strings))
        self._call("qfuse_find_stop", self._handle, *arguments, byref(shown), byref(found))
        return len(data[: shown.value].decode()), bool(found.value)

    def _choose_sampling(self, chosen: Sampling, bias: Mapping[int, float]) -> structs.Sampling:
        if unknown := chosen.keys() - Sampling.__annotations__.keys():
            raise TypeError(f"chat() got an unexpected keyword argument '{min(unknown)}'")
        sampling = structs.Sampling(ctypes.sizeof(structs.Sampling))
        self._call("qfuse_model_sampling", self._handle, byref(sampling))
        biases = sampling.biases[: sampling.bias_count]
        for token, amount in bias.items():
            biases.append(structs.Bias())
            fill(biases[-1], {"token": token, "amount": amount})
        listed = {"biases": (structs.Bias * len(biases))(*biases), "bias_count": len(biases)}
        given = {name: value for name, value in chosen.items() if value is not None}
        fill(sampling, {"seed": secrets.randbits(64)} | given | listed)
        return sampling

    def chat(
        self,
        messages: Messages,
        *,
        max_tokens: int | None = None,
        context: int | None = None,
        stop: str | Sequence[str] = (),
        bias: Mapping[int, float] | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
        thoughts: bool = False,
        adapter: Adapter = ...,
        **sampling: Unpack[Sampling],
    ) -> Answer:
        """With `thoughts`, the pieces of the thought come too, each as a `Thought`."""
        for name, count in (("max_tokens", max_tokens), ("context", context)):
            if count is not None and not (isinstance(count, Integral) and count > 0):
                raise Error(f"'{name}' is {count!r}, expected a positive integer")
        if not isinstance(bias or {}, Mapping):
            raise Error("'bias' must map tokens to amounts")
        adapter_name = self._spell_adapter(adapter)
        stops = _list_strings([stop] if isinstance(stop, str) else stop)
        options = structs.ChatOptions(ctypes.sizeof(structs.ChatOptions))
        fill(options, {"context_tokens": context or 0, "max_tokens": max_tokens or 0})
        options.sampling = ctypes.pointer(self._choose_sampling(sampling, bias or {}))
        options.stop_strings, options.stop_string_count = stops, len(stops)
        options.variables = _to_json({"tools": tools, **(variables or {})})
        try:
            chat = self._idle_chats.pop()
        except IndexError:
            self._call("qfuse_chat_create", self._handle, byref(options), byref(chat := c_void_p()))
        answer = Answer(self, chat, thoughts)
        self._call("qfuse_chat_configure", chat, byref(options))
        if self.adapters:
            self._call("qfuse_chat_set_adapter", chat, adapter_name)
        self._call("qfuse_chat_set", chat, _to_json(messages))
        return answer
