"""What the endpoints share: a model, its text, and the threads that work with them."""

import asyncio
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from ..capi import Model
from ..constraints import Vocabulary
from ..errors import Error
from ..processor import Processor
from ..templates import ChatTemplate
from ..text import Tokenizer
from .dialect import Dialect
from .engine import Engine
from .metrics import Metrics
from .pictures import Pictures
from .refusals import Refusal

Result = TypeVar("Result")


@dataclass(frozen=True)
class Talk:
    """How the checkpoint answers. `defaults` are as `read_defaults` gives them."""

    template: ChatTemplate | None
    defaults: Mapping[str, Any]
    stop_tokens: set[int]
    stops: list[str]


class Worker:
    """A thread that takes calls in turn. One whose caller has left before its turn is dropped."""

    def __init__(self, name: str) -> None:
        self._pool = ThreadPoolExecutor(1, name)

    async def __call__(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._pool.submit(function, *arguments))


class Service:
    """A model that gives no text has no `engine`."""

    def __init__(
        self, name: str, processor: Processor, model: Model, talk: Talk, engine: Engine | None
    ) -> None:
        if name in model.adapters:
            raise Error(f"an adapter has the model's name, '{name}'\nnote: --name gives another")
        self.processor, self.model = processor, model
        self.talk, self.engine, self.metrics = talk, engine, Metrics(engine)
        self.name = name
        self.adapters = {name: None} | {adapter: adapter for adapter in model.adapters}
        self.dialect = Dialect(self.tokenizer, talk.template) if talk.template and engine else None
        self.stop_tokens = set(talk.stop_tokens)
        if (form := self.dialect and self.dialect.calls) and form.stop in self.tokenizer.spellings:
            self.stop_tokens.add(self.tokenizer.find_id(form.stop))
        self.pictures = Pictures(processor, model)
        # One has the template and the grammars. The other waits for the model between passes.
        self.prepare, self.compute = Worker("prepare"), Worker("compute")

    @property
    def tokenizer(self) -> Tokenizer:
        return self.processor.tokenizer

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.tokenizer, self.model.vocabulary_size, self.stop_tokens)

    def find_adapter(self, name: str | None) -> str | None:
        """For the `model` of a request."""
        if name and name not in self.adapters:
            message = f"no model is named {name[:200]!r}; this server has {list(self.adapters)}"
            raise Refusal(message, "model", "model_not_found", 404)
        return self.adapters[name or self.name]

    def require_engine(self) -> Engine:
        if not self.engine:
            raise Refusal(f"{self.name} gives no text; ask it at /v1/embeddings", "model")
        return self.engine

    def check_tokens(self, tokens: list[int], param: str) -> None:
        if not tokens:
            raise Refusal(f"'{param}' has no tokens", param)
        if not 0 <= min(tokens) <= max(tokens) < (size := self.model.vocabulary_size):
            raise Refusal(f"'{param}' has a token that is not from 0 to {size - 1}", param)
