"""The bodies of requests. A null counts as a missing field, and unknown fields are ignored."""

from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic_core
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from .refusals import MAX_CHOICES, MAX_MESSAGES, MAX_STOP_CHARACTERS, MAX_STOPS, Refusal

Item = TypeVar("Item")
Values = dict[str, Any]
# Just the first fault of a list is sought, or a long one could take minutes.
Many = Annotated[list[Item], Field(fail_fast=True)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Rivals = Annotated[int, Field(ge=0, le=20)]
Stop = Annotated[str, Field(min_length=1, max_length=MAX_STOP_CHARACTERS, pattern=r"^[^\x00]*$")]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        return {k: v for k, v in given.items() if v is not None} if type(given) is dict else given

    @classmethod
    def parse(cls, data: bytes) -> Self:
        return cls.convert(parse_json(data, "the body"))

    @classmethod
    def convert(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors(include_input=False)[0]
            # The path also names the member of each union that was tried.
            steps = map(str, fault["loc"])
            param = ".".join(own for own in steps if own not in ("str", "Tool") and "[" not in own)
            message = fault["msg"][0].lower() + fault["msg"][1:]
            raise Refusal(f"'{param or 'body'}': {message}", param or None) from None


def parse_json(data: bytes | str, name: str) -> Any:
    try:
        return pydantic_core.from_json(data, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise Refusal(f"{name} is not JSON: {error}") from None


class StreamOptions(Body):
    include_usage: bool = False


class Schema(Body):
    given: Values = Field({}, alias="schema")


class Format(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema | None = None


class Sampled(Body):
    """What every request for text has."""

    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    max_tokens: Count | None = None
    min_tokens: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    ignore_eos: bool = False
    stop: Annotated[
        list[Stop],
        Field(max_length=MAX_STOPS),
        BeforeValidator(lambda own: [own] * bool(own) if isinstance(own, str) else own),
    ] = []
    temperature: Annotated[float, Field(ge=0, le=100)] | None = None
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    top_p: Share | None = None
    min_p: Share | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    logit_bias: Annotated[
        dict[str, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=4096)
    ] = {}
    response_format: Format | None = None


class Link(Body):
    url: str


class Part(Body):
    type: Literal["text", "refusal", "image_url"]
    text: str = ""
    refusal: str = ""
    image_url: Annotated[
        Link, BeforeValidator(lambda own: {"url": own} if isinstance(own, str) else own)
    ] = Link(url="")


class Invocation(Body):
    name: str
    arguments: str | Values = ""


class ToolCall(Body):
    id: str = ""
    function: Invocation


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        Many[Part],
        BeforeValidator(lambda own: [{"type": "text", "text": own}] if type(own) is str else own),
    ] = []
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: Many[ToolCall] = []
    tool_call_id: str = ""


class Function(Body):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
    description: str = ""
    parameters: Values = {"type": "object", "properties": {}}


class Tool(Body):
    type: str = "function"
    function: Function | None = None


class Chat(Sampled):
    messages: Annotated[Many[ChatMessage], Field(min_length=1, max_length=MAX_MESSAGES)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Rivals = 0
    tools: Many[Tool] = []
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    chat_template_kwargs: Values = {}


def _list_passages(given: Any) -> Any:
    """A text or a list of token ids may stand alone."""
    is_tokens = isinstance(given, list) and given and type(given[0]) is int
    return [given] if isinstance(given, str) or is_tokens else given


Passages = Annotated[Many[str | Many[int]], Field(min_length=1), BeforeValidator(_list_passages)]


class Completion(Sampled):
    prompt: Passages
    logprobs: Rivals | None = None
    echo: bool = False
    suffix: Literal[""] = ""
    best_of: Literal[1] = 1


class Embeddings(Body):
    model: str | None = None
    input: Passages
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
