# REQUIRES: hub
# RUN: %full-python %s %t
"""OpenAI's own client talks to SmolLM2 at every endpoint."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import openai
import pydantic
from harness import scratch
from references import INPUTS
from serving import Server, refused, user

# Lit passes the settings for the Hub under other names, so that other tests cannot reach it.
os.environ |= {name.removeprefix("QFUSE_TEST_"): value for name, value in os.environ.items()}
os.environ["QFUSE_CACHE"] = str(scratch / "cache")
from huggingface_hub import snapshot_download

source = snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
)
# With a pooling, a decoder embeds too.
folder = scratch / "model"
(folder / "1_Pooling").mkdir(parents=True)
for file in filter(Path.is_file, Path(source).iterdir()):
    (folder / file.name).symlink_to(file)
shutil.copy(INPUTS / "encoders" / "qwen3" / "modules.json", folder)
(folder / "1_Pooling" / "config.json").write_text('{"pooling_mode": "mean"}')
(scratch / "policy.json").write_text('{"quantization": {"bits": 8, "group_size": 64}}')

QUESTION = "What is the capital of France?"
SCHEMA = {"properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "The weather in a city.", "parameters": SCHEMA}


class Capital(pydantic.BaseModel):
    capital: str


flags = ["--config", scratch / "policy.json", "--rounding=nearest"]
with Server(folder, *flags, "--max-sequences=1", "--max-queue=1", key="key") as server:
    client, short = server.client, {"model": "m", "max_tokens": 24}
    chat = client.chat.completions
    assert [model.id for model in client.models.list()] == ["m"]

    whole = chat.create(messages=user(QUESTION), **short)
    text = whole.choices[0].message.content
    assert "Paris" in text and whole.choices[0].finish_reason == "stop", whole
    with chat.stream(messages=user(QUESTION), stream_options={"include_usage": True}, **short) as s:
        streamed = s.get_final_completion()
    assert streamed.choices[0].message.content == text
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    with client.responses.stream(model="m", input=QUESTION) as events:
        assert events.get_final_response().output_text == text

    chunks = client.completions.create(prompt="1, 2, 3, 4,", stop=" 7", stream=True, **short)
    assert "".join(chunk.choices[0].text for chunk in chunks) == " 5, 6,"

    parsed = chat.parse(messages=user(QUESTION), response_format=Capital, **short)
    assert parsed.choices[0].message.parsed == Capital(capital="Paris"), parsed
    parsed = client.responses.parse(model="m", input=QUESTION, text_format=Capital)
    assert parsed.output_parsed == Capital(capital="Paris")

    messages, tools = user("How is the weather in Paris?"), [{"type": "function", "function": TOOL}]
    [choice] = chat.create(
        model="m", messages=messages, tools=tools, tool_choice="required", parallel_tool_calls=False
    ).choices
    [call] = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls" and call.function.name == "get_weather"
    assert json.loads(call.function.arguments) == {"city": "Paris"}, call

    found = client.embeddings.create(model="m", input=["A cat.", "A kitten.", "Tax law is dull"])
    cat, kitten, law = (np.array(item.embedding) for item in found.data)
    assert len(cat) == 576 and abs(cat @ cat - 1) < 1e-5 and cat @ kitten > cat @ law

    refused(openai.NotFoundError, "'gpt'", chat.create, model="gpt", messages=user("Hi"))
    long = user("word " * 9000)
    error = refused(openai.BadRequestError, "room for 8192", chat.create, messages=long, **short)
    assert error.code == "context_length_exceeded"
    refused(openai.AuthenticationError, "API key", client.with_options(api_key="no").models.list)
    page = {"Origin": "http://page.example"}
    refused(openai.PermissionDeniedError, "origin", client.models.list, extra_headers=page)
    error = refused(
        openai.APIStatusError, "at most", chat.create, model="m", messages=user(" " * 2**25)
    )
    assert error.status_code == 413
    endless = {"model": "m", "messages": user("Hi"), "extra_body": {"ignore_eos": True}}
    with chat.create(**endless, stream=True), chat.create(**endless, stream=True):
        refused(openai.RateLimitError, "limit of 2", chat.create, **endless)
