# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Images and text encoders, from files and words to what transformers gives."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import qfuse
import tokenizers
from harness import scratch
from PIL import Image
from qfuse.generation import Generator
from qfuse.processor import Processor
from qfuse.sampling import Sampler
from references import LIMIT, PADDED, Case, check_fails, worst_row

os.environ |= {"QFUSE_CACHE": str(scratch / "cache"), "HF_HUB_OFFLINE": "1"}
# Like Qwen3.5's, it starts an answer in a way that it leaves out of the history.
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> w7{% endif %}"
)
QWEN = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
INTERN = ["<img>", "</img>", "<IMG_CONTEXT>"]
WORDS = ["<user>", "<assistant>", "<end>", *(f"w{index}" for index in range(3, 64))]


def prepare(name, markers):
    """A copy with a tokenizer, and its images as files."""
    case, folder = Case(name), shutil.copytree(Case(name).folder, scratch / name)
    vocabulary = {word: index for index, word in enumerate(WORDS + markers)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(markers)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"pad_token": "<end>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "min_pixels": 64}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    for image in case.images:
        Image.fromarray(case.expected[image]).save(folder / f"{image}.png")
    return case, folder


def spell(tokens, markers=QWEN):
    """With one token for each run of an image's."""
    is_repeat = (tokens < 0) & (np.roll(tokens, 1) < 0)
    return " ".join((WORDS + markers)[token] for token in tokens[~is_repeat])


def run(command, folder, *arguments, status=0, typed=""):
    line = [sys.executable, "-m", "qfuse", command, folder, "--activations=f32", *arguments]
    done = subprocess.run(list(map(str, line)), input=typed, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done


def encode(processor, text):
    return tokenizers.Tokenizer.from_file(str(processor.path / "tokenizer.json")).encode(text).ids


def check_prompt(case, model, folder, text, files):
    processor, expected = Processor(folder), case.expected
    images = processor.encode_images(model, files)
    inputs = processor.make_prompt(model, encode(processor, text), images).inputs
    for name in ("tokens", "coordinates"):
        assert np.array_equal(inputs.get(name), expected.get(name)), name
    return inputs


def check_raw(case, folder, files, markers=QWEN):
    """The command continues the reference's prompt with the reference's likeliest token."""
    expected, row = case.expected, np.searchsorted(case.expected["rows"], case.expected["prompt"])
    text = spell(expected["tokens"][: expected["rows"][row] + 1], markers)
    images = [f"--image={file}" for file in files]
    done = run("generate", folder, "--raw", "--max-tokens=1", "--prompt", text, *images)
    assert done.stdout.split() == [WORDS[expected["logits"][row].argmax()]], done.stdout


# Qwen3-VL as a text encoder.
case, folder = prepare("qwen3-vl-sdnq", QWEN)
expected, files = case.expected, [folder / f"{image}.png" for image in case.shown()]
model = qfuse.load(folder, activations="f32", outputs="image,logits,hidden:1,hidden:-2,hidden:-1")
case.check(model)
encoder = qfuse.Encoder(model, folder)
for name in PADDED:
    mask, images = expected[f"{name}.mask"], files[1:] * name.endswith("image")
    tokens = expected[f"{name}.tokens"][mask == 1]
    for prompt in (spell(tokens), np.where(tokens < 0, 66, tokens)):
        found = encoder.encode(
            prompt, images=images, length=len(mask), padding_side=name.split("-")[0]
        )
        hidden = np.stack([found.hidden[state][mask.argmax() :] for state in expected["states"]])
        assert np.array_equal(found.mask, mask)
        assert worst_row(hidden, expected[f"{name}.hidden"]) <= LIMIT, name
marked = encoder.encode(f"{QWEN[0]}{QWEN[2]}{QWEN[1]} w5", images=files[1:])
assert np.array_equal(encoder.encode("w5", images=files[1:]).hidden[3], marked.hidden[3])

check_fails("has 2 tokens, more than the length of 1", encoder.encode, "w5 w6", length=1)
check_fails("has no tokens", encoder.encode, "")
check_fails("'padding_side' is 'top'", encoder.encode, "w5", padding_side="top")
check_fails("has 2 image tokens, expected 1", encoder.encode, [66, 5, 66], images=files[1:])

# Two images in a prompt. A generator tells images apart, and decodes on from their coordinates.
inputs = check_prompt(case, model, folder, spell(expected["tokens"]), files)
logits = qfuse.Context(model, 99).eval(**inputs, all_logits=True).logits
assert worst_row(logits[expected["rows"]], expected["logits"]) <= LIMIT


class Recorder(Sampler):
    def __call__(self, logits, *_):
        seen.append(logits)
        return 9


processor, seen = Processor(folder), []
generator = Generator(qfuse.Context(model, 99), Recorder(), [])
flipped = Image.fromarray(expected["image1"][::-1])
for image, tail, evaluated in ((files[1], [6] * 9, 18), (files[1], [7], 1), (flipped, [7], 8)):
    images, tokens = processor.encode_images(model, [image]), [5, 64, 66, 65, *tail]
    assert list(generator.generate(processor.make_prompt(model, tokens, images), 2)) == [9, 9]
    whole = processor.make_prompt(model, [*tokens, 9], images).inputs
    assert worst_row(seen[-1][None], qfuse.Context(model, 99).eval(**whole).logits) <= 1e-3
    assert generator.prefill.tokens == evaluated

# Qwen3.5 in a chat, which must not read the image again although the history is rewritten.
case, folder = prepare("qwen3.5-vision", QWEN)
files = [folder / f"{image}.png" for image in case.shown()]
check_raw(case, folder, files)
model, processor = qfuse.load(folder, activations="f32", outputs="logits,image"), Processor(folder)
check_fails("gives no hidden states", qfuse.Encoder, model, folder)
chat = run("chat", folder, "--image", files[0], "--max-tokens=3", typed="w5 w6\nw9\n")
history, images = f"<user> {QWEN[0]}{QWEN[2]}{QWEN[1]} ", processor.encode_images(model, files[:1])
for question, answer in zip(("w5 w6", "w9"), chat.stdout.splitlines(), strict=True):
    history += f"{question} <end> <assistant> "
    tokens = encode(processor, f"{history} w7 {answer}")
    inputs = processor.make_prompt(model, tokens, images).inputs
    likeliest = qfuse.Context(model, 99).eval(**inputs, all_logits=True).logits.argmax(axis=1)
    assert list(likeliest[-4:-1]) == tokens[-3:]
    history += f"{answer} <end> <user> "
assert "prompt: 43 tokens" in chat.stderr and "prompt: 9 tokens" in chat.stderr, chat.stderr
small = run(
    "generate", folder, "--prompt=w5", "--image", files[0], "--max-pixels=640", "--max-tokens=1"
)
assert "images: 6 tokens" in small.stderr, small.stderr

bad = run("generate", folder, "--prompt=w5", "--image", folder / "config.json", status=1)
assert bad.stderr.startswith("error: cannot read the image") and "config.json" in bad.stderr

# InternVL cuts this into the reference's two tiles.
case, folder = prepare("internvl-int8", INTERN)
config = json.loads((folder / "config.json").read_text())
(folder / "config.json").write_text(json.dumps(config | {"use_thumbnail": False}))
Image.fromarray(np.hstack([case.expected[image] for image in case.shown()])).save(
    folder / "wide.png"
)
check_raw(case, folder, [folder / "wide.png"], INTERN)
assert "".join(Processor(folder).mark_images(["w5"], 2)) == "<img><IMG_CONTEXT></img>\n" * 2 + "w5"

# Gemma's images, whose tokens see each other.
for name, markers in (
    ("gemma3", ["<start_of_image>", "<end_of_image>", "<image_soft_token>"]),
    ("gemma4-large", ["<|image>", "<image|>", "<|image|>"]),
):
    case, folder = prepare(name, markers)
    settings = {"image_mean": 0.5, "image_std": 0.5, "do_normalize": True, "max_soft_tokens": 20}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    check_raw(case, folder, [folder / "image0.png"] * 2, markers)
