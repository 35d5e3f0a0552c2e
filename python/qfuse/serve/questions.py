"""From a request's messages or texts to prompts, with the grammars that hold their answers."""

from collections.abc import Sequence
from functools import partial

from ..constraints import Constraint, Grammar
from ..prompts import Prompt
from ..text import Text
from .answers import Question
from .bodies import Chat, ChatMessage, Completion, Format, Function, Tool, Values, parse_json
from .calls import Call
from .dialect import Dialect, Turn
from .notations import write_json
from .pictures import open_picture
from .reading import Reader
from .refusals import (
    MAX_BODY_BYTES,
    MAX_CHOICES,
    MAX_IMAGES,
    MAX_SCHEMA_BYTES,
    MAX_TOOLS_BYTES,
    Refusal,
    check_characters,
    refuse_length,
)
from .service import Service


def _check_size(value: object, most: int, param: str) -> None:
    try:
        size = len(write_json(value).encode())
    except ValueError:
        raise Refusal(f"'{param}' has a number that is too large", param) from None
    if size > most:
        raise Refusal(f"'{param}' has {size} bytes of JSON, and at most {most} are taken", param)


def _find_schema(given: Format | None) -> Values | None:
    if not given or given.type == "text":
        return None
    if given.type == "json_object":
        return {"type": "object"}
    if not given.json_schema:
        raise Refusal("'response_format' has no 'json_schema'", "response_format")
    _check_size(given.json_schema.given, MAX_SCHEMA_BYTES, "response_format")
    return given.json_schema.given


def _read_calls(message: ChatMessage) -> list[Call]:
    calls = []
    for function in (call.function for call in message.tool_calls):
        values = function.arguments or {}
        if isinstance(values, str):
            values = parse_json(values, "the 'arguments' of a tool call")
        if not isinstance(values, dict):
            raise Refusal("the 'arguments' of a tool call must be a JSON object", "messages")
        _check_size(values, MAX_BODY_BYTES, "messages")
        calls.append(Call(function.name, values))
    return calls


def _read_turns(service: Service, messages: Sequence[ChatMessage]) -> list[Turn]:
    turns: list[Turn] = []
    made: dict[str, tuple[int, Call]] = {}
    count = 0
    for message in messages:
        content: list[str] = []
        for before, part in zip([None, *message.content], message.content, strict=False):
            if part.type == "image_url":
                content += service.processor.mark_images([], 1)
            else:
                content += [
                    "\n" * bool(before and before.type != "image_url"),
                    part.text or part.refusal,
                ]
        if message.role == "assistant":
            calls = dict(enumerate(_read_calls(message), count))
            made |= zip((call.id for call in message.tool_calls), calls.items(), strict=True)
            count += len(calls)
            turns.append(
                Turn("assistant", content, message.reasoning_content or message.reasoning, calls)
            )
        elif message.role != "tool":
            turns.append(Turn("user" if message.role == "user" else "system", content))
        elif message.tool_call_id in made:
            turns.append(Turn("tool", content, answers=made[message.tool_call_id]))
        else:
            raise Refusal("a tool's message has the 'tool_call_id' of no earlier call", "messages")
    return turns


def _list_images(service: Service, body: Chat) -> list[str]:
    parts = (part for message in body.messages for part in message.content)
    urls = [part.image_url.url for part in parts if part.type == "image_url"]
    if len(urls) > MAX_IMAGES:
        raise Refusal(
            f"there are {len(urls)} images, and at most {MAX_IMAGES} are taken", "messages"
        )
    for url in urls:
        open_picture(url)
    if urls and not service.model.tower:
        raise Refusal(f"{service.name} takes no images", "messages")
    return urls


def _choose_tools(body: Chat, functions: Sequence[Function]) -> dict[str, Values]:
    """Those that the answer may call."""
    tools = {function.name: function.parameters for function in functions}
    if isinstance(body.tool_choice, Tool):
        name = body.tool_choice.function.name if body.tool_choice.function else None
        if name not in tools:
            raise Refusal("'tool_choice' names none of the 'tools'", "tool_choice")
        return {name: tools[name]}
    if body.tool_choice == "required" and not tools:
        raise Refusal("'tool_choice' is 'required', and there are no 'tools'", "tool_choice")
    return {} if body.tool_choice == "none" else tools


def _constrain(
    service: Service, dialect: Dialect, body: Chat, prompt: Text, tools: dict[str, Values]
) -> Constraint | None:
    schema, must_call = _find_schema(body.response_format), body.tool_choice not in ("auto", "none")
    if schema is None and not must_call:
        return None
    grammar = Grammar(service.tokenizer)
    is_single = isinstance(body.tool_choice, Tool) or not body.parallel_tool_calls
    calls = dialect.calls.match(grammar, tools, is_single) if tools and dialect.calls else ""
    text = "" if must_call else grammar.match_json(schema)
    return service.vocabulary.compile(
        grammar, dialect.reasoning.match_around(grammar, prompt, text, calls)
    )


def _prepare_chat(
    service: Service, body: Chat, limit: int
) -> tuple[list[int], list[str], Question]:
    """The question's prompt lacks the images."""
    if not (dialect := service.dialect):
        raise Refusal(f"{service.name} has no chat template; ask it at /v1/completions", "model")
    urls = _list_images(service, body)
    functions = [tool.function for tool in body.tools if tool.type == "function" and tool.function]
    described = [function.model_dump() for function in functions]
    _check_size(described, MAX_TOOLS_BYTES, "tools")
    _check_size(body.chat_template_kwargs, MAX_SCHEMA_BYTES, "chat_template_kwargs")
    if (tools := _choose_tools(body, functions)) and not dialect.calls:
        raise Refusal(f"qfuse does not know the form in which {service.name} calls tools", "tools")

    turns = _read_turns(service, body.messages)
    check_characters(sum(len(piece) for turn in turns for piece in turn.content), limit, "messages")
    variables = {}
    if effort := body.reasoning_effort:
        variables = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
    shown = described * (body.tool_choice != "none")
    text = dialect.render(turns, shown, variables | body.chat_template_kwargs)
    check_characters(sum(map(len, text)), limit, "messages")
    if len(ids := service.tokenizer.encode(text)) > limit:
        raise refuse_length(f"{len(ids)} tokens", limit, "messages")
    service.check_tokens(ids, "messages")

    make_reader = partial(
        Reader,
        service.model._find_stop,
        [*body.stop, *service.talk.stops],
        dialect.reasoning,
        is_thinking=dialect.reasoning.is_open(text),
        form=dialect.calls if tools else None,
        tools=tools,
        is_json=_find_schema(body.response_format) is not None,
        is_single=not body.parallel_tool_calls,
    )
    constraint = _constrain(service, dialect, body, text, tools)
    rivals = body.top_logprobs if body.logprobs else None
    return ids, urls, Question(Prompt(service.model, ids), make_reader, constraint, rivals)


async def ask_chat(service: Service, body: Chat) -> Question:
    limit = service.require_engine().context_tokens
    service.find_adapter(body.model)
    ids, urls, question = await service.prepare(_prepare_chat, service, body, limit)
    images, length = [], len(ids)
    for url in urls:
        images.append(await service.compute(service.pictures.encode, url))
        if (length := length + sum(len(tile.embeddings) for tile in images[-1]) - 1) > limit:
            raise refuse_length(f"at least {length} tokens", limit, "messages")
    if images:
        question.prompt = await service.prepare(
            service.processor.make_prompt, service.model, ids, images
        )
    return question


def ask_completions(service: Service, body: Completion) -> list[Question]:
    limit = service.require_engine().context_tokens
    if len(body.prompt) * body.n > MAX_CHOICES:
        raise Refusal(f"a request may ask for at most {MAX_CHOICES} answers", "prompt")
    if body.echo and body.logprobs is not None:
        raise Refusal("'echo' cannot go with 'logprobs': a prompt's tokens are not scored", "echo")
    constraint = None
    if (schema := _find_schema(body.response_format)) is not None:
        grammar = Grammar(service.tokenizer)
        constraint = service.vocabulary.compile(
            grammar, f"{grammar.BLANK} {grammar.match_json(schema)}"
        )
    make_reader = partial(Reader, service.model._find_stop, [*body.stop, *service.talk.stops])
    questions = []
    for given in body.prompt:
        if isinstance(given, str):
            check_characters(len(given), limit, "prompt")
        ids = service.tokenizer.encode_whole([given]) if isinstance(given, str) else given
        if len(ids) > limit:
            raise refuse_length(f"{len(ids)} tokens", limit, "prompt")
        service.check_tokens(ids, "prompt")
        prompt = Prompt(service.model, ids)
        questions.append(Question(prompt, make_reader, constraint, body.logprobs, ids))
    return questions
