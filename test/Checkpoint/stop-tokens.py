# REQUIRES: numpy
# RUN: %python %s %t
"""An object's stop tokens are those of every file that has some."""

import itertools
import json
import re

from decoders import save_decoder
from harness import compile_decoder, qfuse, scratch
from references import INPUTS

folders = (scratch / f"case{index}" for index in itertools.count())
CHATML = "{{ message.content }}<|im_end|>"
ADDED = {"added_tokens": [{"id": 5, "content": "<|im_end|>"}, {"id": 6, "content": "<stop>"}]}
DECODER = {"added_tokens_decoder": {"5": {"content": "<|im_end|>"}, "6": {"content": "<stop>"}}}


def write(folder, files):
    for name, contents in files.items():
        (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return folder


def save(files):
    return write(save_decoder(next(folders), "llama"), files)


def stops(*arguments):
    text = qfuse("compile", *arguments, "--stop-after=import").stdout
    return json.loads(re.search(r"stop_tokens = (\[.*?\])", text)[1])


OWN = {"tokenizer_config.json": {"eos_token": "<stop>"}}
for files, expected in (
    (OWN | {"tokenizer.json": ADDED}, [2, 6]),
    (OWN | {"tokenizer.json": {"model": {"vocab": {"<stop>": 8}}}}, [2, 8]),
    (OWN | {"vocab.json": {"<stop>": 8}}, [2, 8]),
    (OWN | {"added_tokens.json": {"<stop>": 9}}, [2, 9]),
    ({"tokenizer_config.json": DECODER | {"eos_token": {"content": "<stop>"}}}, [2, 6]),
    ({"special_tokens_map.json": {"eos_token": "<stop>"}, "tokenizer.json": ADDED}, [2, 6]),
    ({"tokenizer_config.json": DECODER | {"eos_token": None}}, [2]),
    ({"tokenizer_config.json": DECODER | {"chat_template": CHATML}}, [2, 5]),
    ({"chat_template.json": {"chat_template": CHATML}, "tokenizer.json": ADDED}, [2, 5]),
):
    assert stops(save(files)) == expected, files

generation = {"generation_config.json": {"eos_token_id": [7, 6]}, "chat_template.jinja": CHATML}
folder = save(OWN | generation | {"tokenizer.json": ADDED})
assert compile_decoder(folder, "--target=x86-64-baseline").stop_tokens == [7, 6, 2, 5]
assert stops(folder / "config.json") == [7, 6, 2, 5]

log = qfuse("compile", save(OWN | {"tokenizer.json": "{"}), "--stop-after=import").stderr
assert "tokenizer.json: not valid JSON" in log and "stop tokens may be missing" in log

# InternVL's template is in its Python code, and a multimodal config may have its own eos.
config = json.loads((INPUTS / "internvl-int8" / "config.json").read_text())
folder = next(folders)
folder.mkdir()
config |= {"template": "internvl2_5", "eos_token_id": 3}
write(folder, {"config.json": config, "tokenizer_config.json": DECODER})
assert stops(INPUTS / "internvl-int8", "--model-config", folder) == [3, 2, 5]

policy = write(folder, {"policy.json": {"quantization": {"bits": 4, "group_size": 64}}})
for preset, expected in (("step-3.5-flash", [1, 2, 128007]), ("internvl2.5-2b", [2, 92542])):
    assert stops(policy / "policy.json", "--model", preset, "--outputs=hidden:1") == expected
