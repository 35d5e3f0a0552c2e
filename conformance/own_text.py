"""Holds the object's tokenizer and template to real ones.

usage: PYTHONPATH=python:test/Support own_text.py OUT_DIR LLAMA_CPP_DIR [PART...]

The parts are `hub`, `vocabularies` and `templates`. The last two read llama.cpp's source.
"""

import json
import sys
import unicodedata
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
from harness import compile_decoder, scratch  # type: ignore[attr-defined]  # It is the tests' own.
from huggingface_hub import hf_hub_download
from qfuse import Error
from references import Case
from texts import make_strings, open_text, sweep
from tokenizers import Tokenizer

Json = dict[str, Any]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# With the name of any SentencePiece model.
HUB = {
    SMOL: None,
    "openai-community/gpt2": None,
    "google-t5/t5-small": "spiece.model",
    "FacebookAI/xlm-roberta-base": "sentencepiece.bpe.model",
    "google-bert/bert-base-uncased": None,
}


def count_misses(name: str, pairs: Iterator[tuple[str, object, object]]) -> int:
    results = [(text, found == expected) for text, found, expected in pairs]
    misses = sorted((text for text, is_same in results if not is_same), key=len)
    print(f"{name}: {len(misses)} of {len(results)} differ", *map(ascii, misses[:3]), flush=True)
    return len(misses)


def check_hub() -> Iterator[int]:
    for name, pieces in HUB.items():
        saved = Path(hf_hub_download(name, "tokenizer.json")).read_text()
        theirs, ours = Tokenizer.from_str(saved), open_text({"tokenizer.json": saved})
        added = [token.content for token in theirs.get_added_tokens_decoder().values()]
        texts = [*make_strings(100_000, added), *sweep(), *sweep("\u00aa{0} {0}\u00aa ")]
        ids = [own.ids for own in theirs.encode_batch_fast(texts, add_special_tokens=False)]
        found = (ours.tokenize(text, special=True) for text in texts)
        yield count_misses(name, zip(texts, found, ids, strict=True))
        decoded = zip(
            texts, map(ours.detokenize, ids), theirs.decode_batch(ids, False), strict=True
        )
        yield count_misses(f"{name}, decoded", decoded)
        if pieces:
            proto = Path(hf_hub_download(name, pieces)).read_bytes()
            library = sentencepiece.SentencePieceProcessor(model_proto=proto)
            ours, texts = open_text({"tokenizer.model": proto}), make_strings(100_000)
            encoded = zip(texts, map(ours.tokenize, texts), library.encode(texts), strict=True)
            yield count_misses(f"{name}, {pieces}", encoded)


def graft(vocabulary: Path) -> Path:
    """A tiny model with that file's tokenizer."""
    host = gguf.GGUFReader(Case("gguf-llama").inputs[0])
    writer = gguf.GGUFWriter(path := scratch / "grafted.gguf", "llama")
    for reader, prefix in ((host, "llama."), (gguf.GGUFReader(vocabulary), "tokenizer.")):
        for key, field in reader.fields.items():
            if key.startswith(prefix):
                writer.add_key_value(key, field.contents(), *field.types)
    for tensor in host.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


def check_vocabularies() -> Iterator[int]:
    for inputs in sorted(Path(sys.argv[2]).glob("models/*.gguf.inp")):
        texts = inputs.read_bytes().decode().split("\n__ggml_vocab_test__\n")
        lines = inputs.with_suffix(".out").read_text().splitlines()
        del texts[len(lines) :]
        cases = [
            (text, list(map(int, line.split()))) for text, line in zip(texts, lines, strict=True)
        ]
        if "qwen" in inputs.name:  # Qwen's own tokenizer composes accents, and llama.cpp does not.
            cases = [case for case in cases if unicodedata.is_normalized("NFC", case[0])]
        model = compile_decoder(graft(inputs.with_suffix("")))
        yield count_misses(inputs.stem, ((text, model.tokenize(text), ids) for text, ids in cases))


def list_conversations() -> Iterator[tuple[list[Json], Json]]:
    properties: Json = {"city": {"type": "string", "description": 'It\'s <a> "name", é'}}
    properties["unit"] = {"type": "string", "enum": ["c", "f"], "default": "c"}
    properties["days"] = {"type": "array", "items": {"type": "number", "minimum": 0.5}}
    properties["near"] = {"type": "object", "properties": {"x": {"type": ["integer", "null"]}}}
    properties["unit"]["description"] = properties["days"]["description"] = "Which."
    properties["near"]["description"] = ""
    schema = {"type": "object", "properties": properties, "required": ["city"]}
    tool = {"name": "weather", "description": "Looks\nit up.", "parameters": schema}
    arguments = {"city": "Köln", "days": [1, 2.5], "near": {"x": None, "y": True}}
    call = {"id": "abcdefghi", "type": "function"}
    calls = [call | {"function": {"name": "weather", "arguments": arguments}}]
    ask, again = ({"role": "user", "content": text} for text in (" Hi <b> 山 ", "And\r\nnow?"))
    thought = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "Hm.")
    result = {"role": "tool", "name": "weather", "tool_call_id": "abcdefghi", "content": '{"t": 3}'}
    languages = {"source_lang_code": "en", "target_lang_code": "de"}
    chats: list[list[Json]] = [
        [ask],
        [{"role": "user", "content": [{"type": "text", "text": "Parts", **languages}]}],
        [ask, {"role": "assistant", "content": "Yes."}],
        [ask, {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}, again],
        [ask, {"role": "assistant", "content": "Yes.", **thought}, again],
        [ask, {"role": "assistant", "content": "", "tool_calls": calls, **thought}, result],
        [
            ask,
            {"role": "assistant", "content": None, "tool_calls": calls * 2},
            result,
            result,
            again,
        ],
    ]
    systems: list[list[Json]] = [[], [{"role": "system", "content": "Be brief."}]]
    tools = [None, [], [{"type": "function", "function": tool}]]
    thinking: list[Json] = [
        {},
        {"enable_thinking": False},
        {"enable_thinking": True, "thinking": True},
    ]
    for chat, system, own, more in product(chats, systems, tools, thinking):
        starts = chat[-1]["role"] != "assistant"
        yield (
            system + chat,
            {
                "tools": own,
                "functions": "[]",
                "datetime": "now",
                "add_generation_prompt": starts,
                **more,
            },
        )


def check_templates() -> Iterator[int]:
    from transformers import PreTrainedTokenizerFast  # It takes seconds to import.

    file = hf_hub_download(SMOL, "tokenizer.json")
    named = {"bos_token": "<repo_name>", "eos_token": "<reponame>"}
    theirs = PreTrainedTokenizerFast(tokenizer_file=file, **named)
    words = {"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
    exact, files = 0, sorted(Path(sys.argv[2]).glob("models/templates/*.jinja"))
    for path in files:
        source = path.read_text()
        ours = open_text({"tokenizer.json": json.dumps(words), "chat_template.jinja": source})
        if "no chat template" in ours.log:
            print(f"{path.stem}: refused: {ours.log.partition('template: ')[2].splitlines()[0]}")
            continue
        results = []
        for messages, variables in list_conversations():
            try:
                expected = theirs.apply_chat_template(
                    messages, chat_template=source, tokenize=False, **variables
                )
            except Exception:
                expected = None
            try:
                found, reason = ours.render(messages, **named, **variables), ""
            except Error as error:
                found, reason = None, str(error)
            results.append((reason or str(found), found, expected))
        rendered = sum(expected is not None for *_, expected in results)
        yield (misses := count_misses(f"{path.stem} ({rendered} render)", iter(results)))
        exact += not misses
    print(f"{exact} of {len(files)} templates give transformers' text, or fail where it fails")


if __name__ == "__main__":
    parts = {"hub": check_hub, "vocabularies": check_vocabularies, "templates": check_templates}
    sys.exit(sum(sum(parts[name]()) for name in sys.argv[3:] or parts) > 0)
