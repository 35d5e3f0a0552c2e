"""/v1/chat/completions and /v1/completions."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, closing

from starlette.responses import JSONResponse, Response

from .answers import Answers, Piece, Usage
from .bodies import Chat, Completion, Sampled, Values
from .notations import write_json
from .questions import ask_chat, ask_completions
from .refusals import Refusal
from .replies import describe_token, make_id, stream, write_event
from .service import Service

# It gives the fields of a choice for some of its pieces, and is told whether they are its first.
_Describe = Callable[[list[Piece], bool], Values]


def _describe_usage(usage: Usage) -> Values:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.answer,
        "total_tokens": usage.prompt + usage.answer,
        "prompt_tokens_details": {"cached_tokens": usage.reused},
        "completion_tokens_details": {"reasoning_tokens": usage.thought},
    }


def _make_choice(describe: _Describe, pieces: list[Piece], is_first: bool) -> Values:
    last = pieces[-1]
    return {"index": last.index, **describe(pieces, is_first), "finish_reason": last.ending}


async def _stream(
    body: Sampled, answers: Answers, head: Values, describe: _Describe, has_logprobs: bool
) -> AsyncIterator[str]:
    started: set[int] = set()
    try:
        async for piece in answers:
            if piece.parts.text or piece.parts.thought or piece.ending or has_logprobs:
                choice = _make_choice(describe, [piece], piece.index not in started)
                started.add(piece.index)
                yield write_event(head | {"choices": [choice]})
        if body.stream_options.include_usage:
            yield write_event(head | {"choices": [], "usage": _describe_usage(answers.usage)})
    except Refusal as refusal:
        yield write_event(refusal.describe())
    yield "data: [DONE]\n\n"


async def _reply(
    body: Sampled, answers: Answers, head: Values, describe: _Describe, has_logprobs: bool
) -> Response:
    head["created"] = int(time.time())
    if body.stream:
        return stream(_stream(body, answers, head, describe, has_logprobs))
    pieces: list[list[Piece]] = [[] for _ in range(len(answers))]
    async for piece in answers:
        pieces[piece.index].append(piece)
    choices = [_make_choice(describe, own, True) for own in pieces]
    return JSONResponse(head | {"choices": choices, "usage": _describe_usage(answers.usage)})


async def chat(service: Service, data: bytes, stack: ExitStack) -> Response:
    body = await service.prepare(Chat.parse, data)
    body.max_tokens = body.max_completion_tokens or body.max_tokens

    def describe(pieces: list[Piece], is_first: bool) -> Values:
        message: Values = {"role": "assistant"} if is_first else {}
        text, calls = "".join(piece.parts.text for piece in pieces), pieces[-1].parts.calls
        if text or not body.stream:
            message["content"] = text or (None if calls else "")
        if thought := "".join(piece.parts.thought for piece in pieces):
            message |= {"reasoning_content": thought, "reasoning": thought}
        for index, call in enumerate(calls):
            function = {"name": call.name, "arguments": write_json(call.arguments)}
            described = {"id": make_id("call_"), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(
                described | ({"index": index} if body.stream else {})
            )
        logprobs = None
        if body.logprobs:
            tokens = [describe_token(service.tokenizer, own.token) for own in pieces if own.token]
            logprobs = {"content": tokens, "refusal": None}
        return {"delta" if body.stream else "message": message, "logprobs": logprobs}

    answers = stack.enter_context(closing(Answers(service, body, [await ask_chat(service, body)])))
    kind = "chat.completion" + ".chunk" * body.stream
    head = {"id": make_id("chatcmpl-"), "object": kind, "model": body.model or service.name}
    return await _reply(body, answers, head, describe, body.logprobs)


async def complete(service: Service, data: bytes, stack: ExitStack) -> Response:
    body = await service.prepare(Completion.parse, data)
    service.find_adapter(body.model)
    questions = await service.prepare(ask_completions, service, body)
    offsets = [0] * (len(questions) * body.n)

    def list_logprobs(pieces: list[Piece]) -> Values:
        found: Values = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
        for own in (describe_token(service.tokenizer, p.token) for p in pieces if p.token):
            found["tokens"].append(own["token"])
            found["token_logprobs"].append(own["logprob"])
            rivals = [*own["top_logprobs"], own]
            found["top_logprobs"].append({rival["token"]: rival["logprob"] for rival in rivals})
            found["text_offset"].append(offsets[pieces[0].index])
            offsets[pieces[0].index] += len(own["token"])
        return found

    def describe(pieces: list[Piece], is_first: bool) -> Values:
        text = "".join(piece.parts.text for piece in pieces)
        if body.echo and is_first:
            own = body.prompt[pieces[0].index // body.n]
            text = (
                "".join(own if isinstance(own, str) else service.tokenizer.decode_stream(own))
                + text
            )
        return {"text": text, "logprobs": None if body.logprobs is None else list_logprobs(pieces)}

    answers = stack.enter_context(closing(Answers(service, body, questions)))
    head = {
        "id": make_id("cmpl-"),
        "object": "text_completion",
        "model": body.model or service.name,
    }
    return await _reply(body, answers, head, describe, body.logprobs is not None)
