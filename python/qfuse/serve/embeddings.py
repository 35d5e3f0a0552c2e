"""/v1/embeddings."""

import base64
import threading
from contextlib import ExitStack
from typing import Any

import numpy as np
from starlette.responses import JSONResponse, Response

from ..capi import Cancel
from .bodies import Embeddings
from .refusals import MAX_PASSAGES, Refusal, check_characters, refuse_length
from .service import Service


def _count_tokens(service: Service, passage: str | list[int], limit: int) -> int:
    """The model would cut a text that is too long, and tell nobody."""
    if isinstance(passage, str):
        check_characters(len(passage), limit, "input")
        passage = service.tokenizer.encode_whole([passage]) if passage else []
    if len(passage) > limit:
        raise refuse_length(f"{len(passage)} tokens", limit, "input")
    service.check_tokens(passage, "input")
    return len(passage)


def _embed(service: Service, given: Any, cancel: Cancel) -> Response:
    body, info = Embeddings.convert(given), service.model.embedding
    adapter = service.find_adapter(body.model)
    if not info or not info.width:
        raise Refusal(
            f"{service.name} gives no embeddings: its checkpoint names no pooling", "model"
        )
    if len(body.input) > MAX_PASSAGES:
        raise Refusal(f"'input' may have at most {MAX_PASSAGES} passages", "input")
    if len(set(map(type, body.input))) > 1:
        raise Refusal("'input' must be all texts or all lists of tokens", "input")
    if (body.dimensions or 0) > info.width:
        raise Refusal(f"'dimensions' may be at most {info.width}", "dimensions")
    count = sum(_count_tokens(service, passage, info.max_tokens) for passage in body.input)
    passages: list[Any] = body.input
    rows = service.model.embed(passages, adapter=adapter, cancel=cancel)[:, : body.dimensions]
    if info.is_normalized and rows.shape[1] < info.width:
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    is_packed = body.encoding_format == "base64"
    values = (
        base64.b64encode(row.tobytes()).decode() if is_packed else row.tolist() for row in rows
    )
    data = [{"object": "embedding", "index": i, "embedding": own} for i, own in enumerate(values)]
    service.metrics.tokens.labels("prompt").inc(count)
    usage = {"prompt_tokens": count, "total_tokens": count}
    return JSONResponse(
        {"object": "list", "model": body.model or service.name, "data": data, "usage": usage}
    )


async def embed(service: Service, given: Any, stack: ExitStack) -> Response:
    has_left = threading.Event()
    stack.callback(has_left.set)
    return await service.compute(_embed, service, given, has_left.is_set)
