# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""`qfuse serve` under OpenAI's client: what it answers, what it refuses, and how it ends."""

import base64
import contextlib
import io
import json
import math
import shutil
import signal
import socket
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import puppets
import qfuse
import tokenizers
from harness import scratch
from numbered import WORDS, add_tokenizer
from openai import BadRequestError
from PIL import Image
from puppets import CHATML, SIZE, run, save_puppet, save_tokenizer, spell, write
from qfuse.processor import Processor
from references import INPUTS, LIMIT, Case, worst_row
from serving import Server, refused, user

warnings.filterwarnings("ignore", category=DeprecationWarning)
# The variable `cue` chooses the answer. After "z" comes "z", without end.
CALL = '<tool_call>{"name":"get","arguments":{"n":7}}</tool_call>'
CHAINS = [
    ["<0x0A>", "H", "i", "<0xC3>", "<0xA9>", "!", "<|im_end|>"],
    ["<think>", "m", "</think>", "Y", "<|im_end|>"],
    ["C", CALL, "<|im_end|>"],
]
folder = scratch / "puppet"
save_puppet(folder, CHAINS, [*puppets.WORDS, CALL], max_position_embeddings=2**20)
save_tokenizer(folder, [CALL])
CUES = "{{ {'think': '<think>', 'call': 'C', 'z': 'z'}.get(cue, '') }}"
SLOW = "{% for i in range(99999) if slow %}{% for j in range(99999) %}{% endfor %}{% endfor %}"
write(folder / "chat_template.jinja", SLOW + CHATML + CUES)
SECRET = "Words of a user"
TOOL = {"name": "get", "parameters": {"properties": {"n": {"const": 3}}, "required": ["n"]}}
TOOLS = [{"type": "function", "function": TOOL}]
ENDLESS = {"prompt": "z", "max_tokens": 10**6}


def cue(name):
    return {"extra_body": {"chat_template_kwargs": {"cue": name}}}


def show(image, kind="PNG"):
    image.save(data := io.BytesIO(), kind)
    url = f"data:image/png;base64,{base64.b64encode(data.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def wait_for(server, **wanted):
    for _ in range(6000):
        if (found := {name: server.measure(name) for name in wanted}) == wanted:
            return
        time.sleep(0.02)
    raise AssertionError(found)


def check_chat(client):
    def chat(content=SECRET, **options):
        """The stream adds up to the same."""
        options = {"model": "m", "messages": user(content), **options}
        whole, chunks = (client.chat.completions.create(**options, stream=s) for s in (False, True))
        deltas = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == 0]
        first = whole.choices[0]
        assert (
            deltas[0].delta.role == "assistant" and deltas[-1].finish_reason == first.finish_reason
        )
        for key in ("content", "reasoning_content", "reasoning"):
            text = "".join(getattr(own.delta, key, None) or "" for own in deltas)
            assert text == (getattr(first.message, key, None) or ""), (text, whole)
        streamed, listed = (own.tool_calls or [] for own in (deltas[-1].delta, first.message))
        assert [vars(own.function) for own in listed] == [
            {"name": own.function.name, "arguments": own.function.arguments} for own in streamed
        ]
        return whole, first.message, first.finish_reason

    whole, message, ending = chat(n=2, logprobs=True, top_logprobs=2)
    assert (message.content, ending, whole.usage.completion_tokens) == ("Hié!", "stop", 12)
    prompt = spell(
        "<|im_start|>", f"user\n{SECRET}", "<|im_end|>", "\n", "<|im_start|>", "assistant\n"
    )
    assert whole.usage.prompt_tokens == len(prompt)
    # The likeliest token has the logit sqrt(SIZE), "z" has half of that, and the others have none.
    tokens, top = whole.choices[1].logprobs.content, math.sqrt(SIZE)
    assert bytes(byte for token in tokens for byte in token.bytes).decode() == "Hié!"
    assert [own.token for own in tokens[0].top_logprobs] == ["H", "z"]
    total = math.log(math.exp(top) + math.exp(top / 2) + SIZE - 2)
    assert abs(tokens[0].top_logprobs[1].logprob - (top / 2 - total)) < 0.01
    assert chat("<|im_end|>")[0].usage.prompt_tokens == len(prompt) - len(SECRET) + 10

    assert chat(stop=["é!"])[1].content == "Hi"
    assert chat(max_completion_tokens=2)[2] == "length"
    assert chat(logit_bias={spell("i")[0]: -100}, max_tokens=3)[1].content == "Hzz"
    assert chat(**cue("z"), frequency_penalty=2, max_tokens=12)[1].content.count("z") < 12
    drawn = [chat(temperature=50, seed=seed, max_tokens=9)[1].content for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]

    whole, message, _ = chat(**cue("think"))
    assert (message.reasoning_content, message.content) == ("m", "Y")
    assert whole.usage.completion_tokens_details.reasoning_tokens == 2
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": {"é": [1]}}}}
    message = chat(**cue("think"), response_format=wanted)[1]
    assert (message.reasoning, json.loads(message.content)) == ("m", {"é": [1]})

    _, message, ending = chat(**cue("call"), tools=TOOLS)
    [call] = message.tool_calls
    assert (ending, message.content, call.function.arguments) == ("tool_calls", None, '{"n": 7}')
    assert chat(**cue("call"), tools=TOOLS, tool_choice="none")[1].content == CALL
    [forced] = chat(tools=TOOLS, tool_choice=TOOLS[0])[1].tool_calls
    assert forced.function.arguments == '{"n": 3}' and forced.id != call.id
    result = {"role": "tool", "tool_call_id": call.id, "content": "Seven"}
    assert chat(messages=[*user("Q"), message, result], tools=TOOLS)[1].content == "Hié!"


def check_others(client):
    done = client.completions.create(model="m", prompt=[spell("aH"), spell("m")], logprobs=1)
    assert [own.text for own in done.choices] == ["ié!", "</think>Y"]
    assert done.choices[1].logprobs.tokens == ["</think>", "Y"] and done.usage.prompt_tokens == 3
    assert client.completions.create(model="m", prompt="aH", echo=True).choices[0].text == "aHié!"

    with client.responses.stream(model="m", input="Q", instructions="S", **cue("think")) as stream:
        events, response = list(stream), stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (response.output[0].content[0].text, response.output_text) == ("m", "Y")
    tools = [{"type": "function", **TOOL}, {"type": "web_search"}]
    with client.responses.stream(model="m", input="Q", tools=tools, **cue("call")) as stream:
        [call] = stream.get_final_response().output
    assert (call.name, call.arguments, call.status) == ("get", '{"n": 7}', "completed")
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Seven"}
    items = [*user("Q"), response.output[0].to_dict(), call.to_dict(), result]
    response = client.responses.create(model="m", input=items, tools=tools, max_output_tokens=2)
    assert (response.output_text, response.incomplete_details.reason) == ("Hi", "max_output_tokens")
    refused(BadRequestError, "stored", client.responses.create, input="Q", previous_response_id="r")


def check_refusals(server):
    client, pixel = server.client, show(Image.new("1", (1, 1)))

    def link(url):
        return {"messages": user([{"type": "image_url", "image_url": {"url": url}}])}

    def schema(given):
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": given}}}

    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a"
        for words, options in (
            ("'temperature'", {"temperature": -1}),
            ("'messages.0.role'", {"messages": [{"role": "im_end", "content": SECRET}]}),
            ("'logit_bias'", {"logit_bias": {SIZE: 1}}),
            ("'stop", {"stop": ["a\0"]}),
            ("no earlier call", {"messages": [{"role": "tool", "content": "R"}]}),
            ("names none", {"tool_choice": TOOLS[0]}),
            ("17000000 characters", {"messages": user("a" * 17_000_000)}),
            ("at most 65536", schema({"title": "a" * 70000})),
            ("the schema cannot", schema({"$ref": url})),
            ("none is fetched", link(url)),
            ("none is fetched", link(str(folder / "config.json"))),
            ("none of PNG", {"messages": user([show(Image.new("1", (1, 1)), "BMP")])}),
            ("8000 x 8000", {"messages": user([show(Image.new("1", (8000, 8000)))])}),
            ("at most 16", {"messages": user([pixel] * 17)}),
            ("takes no images", {"messages": user([pixel])}),
            ("does not end", {"extra_body": {"chat_template_kwargs": {"slow": True}}}),
        ):
            options = {"model": "m", "messages": user(SECRET), **options}
            refused(BadRequestError, words, client.chat.completions.create, **options)
        bait.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            raise AssertionError(bait.accept())
    refused(BadRequestError, "from 0 to 383", client.completions.create, model="m", prompt=[SIZE])
    refused(BadRequestError, "no pooling", client.embeddings.create, model="m", input="a")
    refused(openai.NotFoundError, "'other'", client.models.retrieve, "other")
    refused(openai.NotFoundError, "/v1/files", client.files.list)
    refused(openai.AuthenticationError, "API key", client.with_options(api_key="no").models.list)
    for header in ({"Host": "rebound.example"}, {"Origin": "http://other.example"}):
        refused(openai.PermissionDeniedError, "--allow-", client.models.list, extra_headers=header)
    assert server.ask("/v1/models", Origin="http://page.example", Host="localhost:1")[0] == 200
    assert [server.ask(path, Authorization="")[0] for path in ("/health", "/metrics")] == [200, 401]
    for body in ("{", "[]", '{"prompt": "\\ud800"}', "[" * 99999, '{"prompt": "a", "top_p": NaN}'):
        assert server.ask("/v1/completions", body)[0] == 400
    assert server.ask("/v1/completions", "", Content_Length=str(2**25 + 1))[0] == 413


flags = ["--max-sequences=2", "--max-queue=1", "--allow-origin=http://page.example"]
with Server(folder, *flags, "--activations=f32", key="key") as server:
    check_refusals(server)
    check_chat(server.client)
    check_others(server.client)

    # Two run, one waits, and the next is refused. Those that leave free all that they had.
    free = server.measure("free_tokens")
    held = [
        server.send("/v1/completions", ENDLESS | {"stream": own}) for own in (True, False, True)
    ]
    wait_for(server, running=2, waiting=1)
    refused(
        openai.RateLimitError, "limit of 3", server.client.completions.create, model="m", prompt="a"
    )
    for connection in held:
        connection.close()
    wait_for(server, running=0, waiting=0, free_tokens=free)
    assert server.measure('requests_total{path="/v1/completions",status="499"}') == 3

    chunks = server.client.completions.create(model="m", prompt="z", max_tokens=600, stream=True)
    text = next(chunks).choices[0].text
    server.process.send_signal(signal.SIGTERM)
    assert text + "".join(chunk.choices[0].text for chunk in chunks) == "z" * 600
    server.process.wait()
assert SECRET not in server.log

assert "needs --api-key" in run("serve", folder, "--host=0.0.0.0", status=2).err
flags = ["generate", folder, "--activations=f32", "--prompt=Q", "--template-var", 'cue="think"']
assert run(*flags, '--json-schema={"const": [1]}').out.split() == ["m</think>", "[1]"]
assert "the schema cannot" in run(*flags, '--json-schema={"type": "x"}', status=1).err

# Images, drafts and a recurrent model, with several clients at once.
case, MARKERS = Case("qwen3.5-vision"), ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
folder = add_tokenizer(shutil.copytree(case.folder, scratch / "seeing"), WORDS[:64] + MARKERS)
tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
tokenizer.add_special_tokens(MARKERS)
tokenizer.save(str(folder / "tokenizer.json"))
write(folder / "preprocessor_config.json", {"min_pixels": 64})
images = [Image.fromarray(case.expected["image0"][::step]) for step in (1, -1)] * 2
with Server(folder, "--activations=f32", "--draft=ngram") as server, ThreadPoolExecutor(4) as pool:

    def look(image):
        messages = user([{"type": "text", "text": "w5"}, show(image)])
        return server.client.chat.completions.create(
            model="m", messages=messages, max_tokens=9, logprobs=True
        )

    answers = list(pool.map(look, images))
    model, processor = qfuse.load(folder, activations="f32", threads=1), Processor(folder)
    for image, answer in zip(images, answers, strict=True):
        features = processor.encode_images(model, [image])
        prompt = processor.make_prompt(model, [0, 5, 64, 66, 65, 2, 1, 7], features)
        logits = qfuse.Context(model, 256).eval(**prompt.inputs).logits[0]
        expected = logits.max() - np.logaddexp.reduce(logits)
        assert abs(answer.choices[0].logprobs.content[0].logprob - expected) < 1e-3
    assert look(images[0]).usage.prompt_tokens_details.cached_tokens == len(prompt) - 2

# Prediction heads draft, in a checkpoint that lacks the tower of its config.
folder = add_tokenizer(shutil.copytree(Case("qwen3.5-mtp").folder, scratch / "heads"))
with Server(folder, "--activations=f32", "--draft=mtp") as server:
    server.ask("/v1/completions", {"prompt": [5, 6], "max_tokens": 60, "ignore_eos": True})
    assert server.measure('tokens_total{kind="drafted"}') and "takes no images" in server.log

# An encoder, whose adapter goes by its name.
folder = INPUTS / "encoders" / "bert"
with Server(folder, "--activations=f32", "--lora", folder / "lora") as server:
    embed, kept = server.client.embeddings.create, np.load(folder / "results.npz")
    assert [model.id for model in server.client.models.list()] == ["m", "lora"]
    # The reference cuts its longest text, which the server refuses.
    counts = (kept["tokens"] >= 0).sum(axis=1)
    fits = counts < counts.max()
    texts = kept["texts"][fits].tolist()
    refused(BadRequestError, "room for 80", embed, model="m", input=kept["texts"].tolist())
    for name, key, kind in (("m", "results", "float"), ("lora", "adapted", openai.omit)):
        found = embed(model=name, input=texts, encoding_format=kind)
        assert worst_row(np.array([own.embedding for own in found.data]), kept[key][fits]) < LIMIT
    assert found.usage.prompt_tokens == counts[fits].sum()
    [short], start = (
        embed(model="m", input=texts[0], dimensions=8).data,
        kept["results"][fits][0, :8],
    )
    assert np.allclose(short.embedding, start / np.linalg.norm(start), atol=1e-3)
    refused(BadRequestError, "no text", server.client.completions.create, model="m", prompt="a")
