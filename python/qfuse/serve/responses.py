"""/v1/responses, as a chat whose answer is a list of items. Nothing is stored."""

import itertools
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, closing
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from starlette.responses import JSONResponse, Response

from .answers import Answers, Piece
from .bodies import Body, Chat, Count, Many, Rivals, Values, parse_json
from .notations import write_json
from .questions import ask_chat
from .refusals import MAX_MESSAGES, Refusal
from .replies import describe_token, make_id, stream, write_event
from .service import Service

_STATEFUL = ("previous_response_id", "conversation", "background", "prompt")


class _Part(Body):
    type: Literal[
        "input_text", "output_text", "reasoning_text", "summary_text", "refusal", "input_image"
    ]
    text: str = ""
    refusal: str = ""
    image_url: str = ""

    def translate(self) -> Values:
        if self.type == "input_image":
            return {"type": "image_url", "image_url": self.image_url}
        return {"type": "text", "text": self.text or self.refusal}


_Parts = Annotated[
    Many[_Part],
    BeforeValidator(lambda own: [{"type": "input_text", "text": own}] if type(own) is str else own),
]


class _Item(Body):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: _Parts = Field([])
    summary: _Parts = Field([])
    output: _Parts = Field([])
    call_id: str = ""
    name: str = ""
    arguments: str = ""


class _Request(Body):
    """What a chat's request has under the same name is checked there."""

    input: Annotated[
        Many[_Item],
        Field(max_length=MAX_MESSAGES),
        BeforeValidator(lambda own: [{"content": own}] if type(own) is str else own),
    ]
    instructions: str | None = None
    max_output_tokens: Count | None = None
    tools: Many[Values] = Field([])
    tool_choice: str | Values = "auto"
    text: Values = Field({})
    reasoning: Values = Field({})
    include: Many[str] = Field([])
    top_logprobs: Rivals = 0
    metadata: Values = Field({})


def _list_messages(request: _Request) -> list[Values]:
    """The items of one answer join into one message."""
    messages: list[Values] = []
    if request.instructions:
        messages.append({"role": "system", "content": request.instructions})
    for item in request.input:
        parts = [part.translate() for part in item.content or item.output or item.summary]
        if item.type == "function_call_output":
            messages.append({"role": "tool", "content": parts, "tool_call_id": item.call_id})
            continue
        if item.type == "message" and item.role != "assistant":
            messages.append({"role": item.role, "content": parts})
            continue
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": [], "reasoning": "", "tool_calls": []})
        if item.type == "message":
            messages[-1]["content"] += parts
        elif item.type == "reasoning":
            messages[-1]["reasoning"] += "".join(part.get("text", "") for part in parts)
        else:
            function = {"name": item.name, "arguments": item.arguments}
            messages[-1]["tool_calls"].append({"id": item.call_id, "function": function})
    return messages


def _translate(data: bytes) -> tuple[_Request, Chat]:
    request = _Request.convert(given := parse_json(data, "the body"))
    if name := next(filter(given.get, _STATEFUL), None):
        raise Refusal(
            f"nothing is stored for '{name}'; send the whole conversation as 'input'", name
        )
    choice, wanted = request.tool_choice, request.text.get("format")
    changes = {
        "messages": _list_messages(request),
        "max_tokens": request.max_output_tokens,
        "tools": [{"function": tool} for tool in request.tools if tool.get("type") == "function"],
        "tool_choice": choice if isinstance(choice, str) else {"function": choice},
        "response_format": wanted | {"json_schema": wanted} if isinstance(wanted, dict) else wanted,
        "reasoning_effort": request.reasoning.get("effort"),
        "logprobs": bool(request.top_logprobs) or "message.output_text.logprobs" in request.include,
        "n": 1,
    }
    return request, Chat.convert(given | changes)


class _Writer:
    """It builds `response`, and gives the events that tell of each change."""

    def __init__(self, service: Service, request: _Request, body: Chat) -> None:
        self._tokenizer, self._has_logprobs = service.tokenizer, body.logprobs
        self._numbers = itertools.count()
        self._items: list[Values] = []
        self._open = ""  # The type of the last item's part, until that is done.
        self._logprobs: list[Values] = []  # Of tokens whose text is held back.
        self.response: Values = {
            "id": make_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": body.model or service.name,
            "status": "in_progress",
            "output": self._items,
            "store": False,
            **dict.fromkeys(["error", "incomplete_details", "usage"]),
            **request.model_dump(exclude={"input", "include"}),
            **body.model_dump(include={"temperature", "top_p", "parallel_tool_calls"}),
        }

    def tell(self, kind: str, **fields: Any) -> Values:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _tell_item(self, kind: str) -> Values:
        return self.tell(
            f"output_item.{kind}", output_index=len(self._items) - 1, item=self._items[-1]
        )

    def _tell_within(self, kind: str, **fields: Any) -> Values:
        return self.tell(
            kind, output_index=len(self._items) - 1, item_id=self._items[-1]["id"], **fields
        )

    def _start(self, kind: str) -> Iterator[Values]:
        yield from self._close("completed")
        part: Values = {"type": kind, "text": ""}
        item: Values = {"id": make_id("rs_"), "type": "reasoning", "summary": []}
        if kind == "output_text":
            part |= {"annotations": [], "logprobs": []}
            item = {"id": make_id("msg_"), "type": "message", "role": "assistant"}
        self._items.append(item | {"status": "in_progress", "content": []})
        yield self._tell_item("added")
        self._items[-1]["content"].append(part)
        self._open = kind
        yield self._tell_within("content_part.added", content_index=0, part=part)

    def _add(self, kind: str, text: str) -> Iterator[Values]:
        if self._open != kind:
            yield from self._start(kind)
        [part], logprobs, self._logprobs = self._items[-1]["content"], self._logprobs, []
        part["text"] += text
        more = {"logprobs": logprobs} if "logprobs" in part else {}
        part.get("logprobs", []).extend(logprobs)
        yield self._tell_within(f"{kind}.delta", content_index=0, delta=text, **more)

    def _close(self, status: str) -> Iterator[Values]:
        if self._open:
            [part] = self._items[-1]["content"]
            whole = {key: part[key] for key in ("text", "logprobs") if key in part}
            yield self._tell_within(f"{self._open}.done", content_index=0, **whole)
            yield self._tell_within("content_part.done", content_index=0, part=part)
            self._open, self._items[-1]["status"] = "", status
            yield self._tell_item("done")

    def take(self, piece: Piece) -> Iterator[Values]:
        if self._has_logprobs and piece.token:
            self._logprobs.append(describe_token(self._tokenizer, piece.token))
        if piece.parts.thought:
            yield from self._add("reasoning_text", piece.parts.thought)
        if piece.parts.text:
            yield from self._add("output_text", piece.parts.text)
        if not piece.ending:
            return
        self.response["status"] = "incomplete" if piece.ending == "length" else "completed"
        if piece.ending == "length":
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}
        yield from self._close(self.response["status"])
        for call in piece.parts.calls:
            item = {"id": make_id("fc_"), "type": "function_call", "call_id": make_id("call_")}
            self._items.append(item | {"name": call.name, "arguments": "", "status": "in_progress"})
            yield self._tell_item("added")
            arguments = write_json(call.arguments)
            yield self._tell_within("function_call_arguments.delta", delta=arguments)
            yield self._tell_within(
                "function_call_arguments.done", name=call.name, arguments=arguments
            )
            self._items[-1] |= {"arguments": arguments, "status": "completed"}
            yield self._tell_item("done")

    async def follow(self, answers: Answers) -> AsyncIterator[Values]:
        """An event is valid until the next is asked for."""
        yield self.tell("created", response=self.response)
        yield self.tell("in_progress", response=self.response)
        async for piece in answers:
            for event in self.take(piece):
                yield event
        usage = answers.usage
        self.response["usage"] = {
            "input_tokens": usage.prompt,
            "input_tokens_details": {"cached_tokens": usage.reused},
            "output_tokens": usage.answer,
            "output_tokens_details": {"reasoning_tokens": usage.thought},
            "total_tokens": usage.prompt + usage.answer,
        }
        yield self.tell(self.response["status"], response=self.response)


async def _stream(writer: _Writer, answers: Answers) -> AsyncIterator[str]:
    try:
        async for event in writer.follow(answers):
            yield write_event(event, event["type"])
    except Refusal as refusal:
        failure = {"status": "failed", "error": {"code": "server_error", "message": str(refusal)}}
        event = writer.tell("failed", response=writer.response | failure)
        yield write_event(event, event["type"])


async def respond(service: Service, data: bytes, stack: ExitStack) -> Response:
    request, body = await service.prepare(_translate, data)
    answers = stack.enter_context(closing(Answers(service, body, [await ask_chat(service, body)])))
    writer = _Writer(service, request, body)
    if body.stream:
        return stream(_stream(writer, answers))
    async for _ in writer.follow(answers):
        pass
    return JSONResponse(writer.response)
