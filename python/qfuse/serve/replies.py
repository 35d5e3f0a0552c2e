"""What an endpoint gives back: one JSON value, or a stream of events."""

import json
import secrets
from collections.abc import AsyncIterator

from starlette.responses import StreamingResponse

from ..text import Tokenizer
from .bodies import Values
from .jobs import Token


def make_id(start: str) -> str:
    return start + secrets.token_hex(12)


def write_event(value: Values, name: str = "") -> str:
    return f"event: {name}\n" * bool(name) + f"data: {json.dumps(value, separators=(',', ':'))}\n\n"


def describe_token(tokenizer: Tokenizer, token: Token) -> Values:
    def describe(own: int, logprob: float) -> Values:
        data = tokenizer.find_bytes(own)
        return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

    rivals = [describe(*rival) for rival in token.rivals]
    return describe(token.id, token.logprob) | {"top_logprobs": rivals}


def stream(events: AsyncIterator[str]) -> StreamingResponse:
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, headers=headers, media_type="text/event-stream")
