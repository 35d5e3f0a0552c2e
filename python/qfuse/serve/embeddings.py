"""/v1/embeddings."""

import base64
import functools
import threading
from contextlib import ExitStack
from typing import Any

import numpy as np
from starlette.responses import JSONResponse, Response

from ..capi import Cancel, Model
from ..passages import Request
from .bodies import Embeddings
from .refusals import MAX_PASSAGES, Refusal, check_characters, refuse_length
from .service import Service


@functools.cache
def _count_added(model: Model) -> int:
    """The tokens that the model puts around each text, with those of any default prompt."""
    assert model.embedding
    request = Request(["a"], None, model.embedding.width)
    model._run_passages("qfuse_embed", request, None, None)
    return int(request.token_counts[0]) - len(model.tokenize("a"))


def _check_length(service: Service, passage: str | list[int], limit: int) -> None:
    """The model would cut a text that is too long, and tell nobody."""
    if isinstance(passage, str):
        check_characters(len(passage), limit, "input")
        count = len(service.model.tokenize(passage)) + _count_added(service.model)
    else:
        service.check_tokens(passage, "input")
        count = len(passage)
    if count > limit:
        raise refuse_length(f"{count} tokens", limit, "input")


def _check(service: Service, data: bytes) -> tuple[Embeddings, Request]:
    body, info = Embeddings.parse(data), service.model.embedding
    service.find_adapter(body.model)
    if not info or not info.width:
        message = f"{service.name} gives no embeddings: its checkpoint names no pooling"
        raise Refusal(message, "model")
    if len(body.input) > MAX_PASSAGES:
        raise Refusal(f"'input' may have at most {MAX_PASSAGES} passages", "input")
    if len(set(map(type, body.input))) > 1:
        raise Refusal("'input' must be all texts or all lists of tokens", "input")
    if (body.dimensions or 0) > info.width:
        raise Refusal(f"'dimensions' may be at most {info.width}", "dimensions")
    passages: list[Any] = body.input
    for passage in passages:
        _check_length(service, passage, info.max_tokens)
    return body, Request(passages, None, info.width)


def _embed(service: Service, body: Embeddings, request: Request, cancel: Cancel) -> Response:
    model, info = service.model, service.model.embedding
    rows = model._run_passages("qfuse_embed", request, service.find_adapter(body.model), cancel)
    rows = rows[:, : body.dimensions]
    if info and info.is_normalized and rows.shape[1] < info.width:
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    data = [{"object": "embedding", "index": index} for index in range(len(rows))]
    for item, row in zip(data, rows, strict=True):
        is_packed = body.encoding_format == "base64"
        item["embedding"] = base64.b64encode(row.tobytes()).decode() if is_packed else row.tolist()
    count = int(request.token_counts.sum())
    service.metrics.tokens.labels("prompt").inc(count)
    head = {"object": "list", "model": body.model or service.name, "data": data}
    return JSONResponse(head | {"usage": {"prompt_tokens": count, "total_tokens": count}})


async def embed(service: Service, data: bytes, stack: ExitStack) -> Response:
    body, request = await service.prepare(_check, service, data)
    has_left = threading.Event()
    stack.callback(has_left.set)
    return await service.compute(_embed, service, body, request, has_left.is_set)
