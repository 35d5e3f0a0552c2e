"""Holds the server's forms of tool calls and of thought to published chat templates.

usage: PYTHONPATH=python tool_calls.py OUT_DIR LLAMA_CPP_SOURCE

Each template writes an answer with calls. The form that was found for it must read them back, and
its grammar must allow them. SmolLM2's tokenizer stands in, with the template's tags as its own.
"""

import json
import re
import sys
from pathlib import Path

import tokenizers
from huggingface_hub import hf_hub_download
from qfuse.constraints import Grammar, Vocabulary
from qfuse.serve.calls import Call
from qfuse.serve.dialect import Dialect, Turn
from qfuse.templates import ChatTemplate
from qfuse.text import Control, Tokenizer

# With the tag that opens calls.
TEMPLATES = {
    "GLM-4.6": "<tool_call>",
    "GLM-4.7-Flash": "<tool_call>",
    "HuggingFaceTB-SmolLM3-3B": "<tool_call>",
    "LFM2-8B-A1B": "<|tool_call_start|>",
    "LFM2.5-8B-A1B": "<|tool_call_start|>",
    "Mistral-Small-3.2-24B-Instruct-2506": "[TOOL_CALLS]",
    "Qwen-Qwen2.5-7B-Instruct": "<tool_call>",
    "Qwen-Qwen3-0.6B": "<tool_call>",
    "Qwen3-Coder": "<tool_call>",
    "Qwen3.5-4B": "<tool_call>",
    "StepFun3.5-Flash": "<tool_call>",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": "<\uff5ctool\u2581calls\u2581begin\uff5c>",
    "deepseek-ai-DeepSeek-V3.1": "<\uff5ctool\u2581calls\u2581begin\uff5c>",
    "google-gemma-2-2b-it": "<tool_call>",
    "google-gemma-4-31B-it": "<|tool_call>",
    "ibm-granite-granite-3.3-2B-Instruct": "<|tool_call|>",
    "ibm-granite-granite-4.0": "<tool_call>",
    "meta-llama-Llama-3.2-3B-Instruct": '{"name"',
    "microsoft-Phi-3.5-mini-instruct": "<tool_call>",
    "mistralai-Ministral-3-14B-Reasoning-2512": "[TOOL_CALLS]",
    "mistralai-Mistral-Nemo-Instruct-2407": "[TOOL_CALLS]",
    "moonshotai-Kimi-K2": "<|tool_calls_section_begin|>",
    "openai-gpt-oss-120b": "to=functions.",
}
TYPES = {"city": "string", "days": "integer", "tags": "array", "where": "object", "zip": "string"}
SCHEMA = {
    "type": "object",
    "properties": {key: {"type": kind, "description": "Any."} for key, kind in TYPES.items()},
    "required": ["city"],
}
TOOL = {"name": "get_weather", "description": "Tells it.", "parameters": SCHEMA}
VALUES = {"city": 'A "b", <c> é', "days": 3, "tags": ["x", True], "where": {"n": 1.5}, "zip": "012"}


def save(folder: Path, source: str, marker: str) -> Tokenizer:
    folder.mkdir(parents=True)
    file = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(file)
    tags = r'<\|"\|>|<[^<>\s\'"{}=]+>|\[/?[A-Z_]{4,}\]'
    words = {"</function>", "</parameter>", "<function-name>"}
    source_tags = re.findall(tags, source + marker + marker.replace("_start", "_end"))
    tokenizer.add_special_tokens(sorted(set(source_tags) - words))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "chat_template": source}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return Tokenizer(folder)


def check(tokenizer: Tokenizer, marker: str) -> str:
    dialect = Dialect(tokenizer, ChatTemplate(tokenizer, tokenizer.chat_template or "", {}))
    form, tools = dialect.calls, {"get_weather": SCHEMA}
    assert form, "no form was found"
    calls = [Call("get_weather", VALUES), Call("get_weather", {"city": "B"})][: 2 - form.is_single]

    def render(forged: str) -> list[str]:
        turns = [Turn("user", ["Askedq" + forged])]
        turns.append(Turn("assistant", [], forged + "Thought.", dict(enumerate(calls))))
        turns += [Turn("tool", ["Toldq" + forged], answers=pair) for pair in enumerate(calls)]
        return list(dialect.render(turns, [TOOL | {"description": "Describedq" + forged}], {}))

    plain, forged = render(""), render("".join(tokenizer.spellings[:40]))
    prompt = "".join(plain)
    assert prompt.count("Toldq") == len(calls) and "Describedq" in prompt, prompt
    controls = [[piece for piece in own if isinstance(piece, Control)] for own in (plain, forged)]
    assert controls[0] == controls[1], "text became control tokens"

    written = prompt.partition("Askedq")[2]
    written = written[written.rindex(marker, 0, written.index("get_weather") + len(marker)) :]
    found, rest = form.read(written, tools)
    assert found == calls, (found, written)

    grammar, stop = Grammar(tokenizer), tokenizer.find_id("<|im_end|>")
    vocabulary = Vocabulary(tokenizer, max(map(tokenizer.find_id, tokenizer.spellings)) + 1, [stop])
    constraint = vocabulary.compile(grammar, form.match(grammar, tools, is_single=False))
    for token in tokenizer.encode(tokenizer.parse("".join(form.write(calls)))):
        constraint.take(token)
    assert constraint.find_mask()[stop // 32] >> stop % 32 & 1
    return f"thought after {dialect.reasoning.start}; calls before {rest[:20]!r}"


if __name__ == "__main__":
    for name, tag in TEMPLATES.items():
        template = Path(sys.argv[2], "models", "templates", f"{name}.jinja").read_text()
        print(f"{name}: {check(save(Path(sys.argv[1], name), template, tag), tag)}")
