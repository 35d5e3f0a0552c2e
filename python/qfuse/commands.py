"""Generates text with a checkpoint, chats with it, or measures its perplexity."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from .cache import load
from .capi import Context, Error, Model
from .generation import Generator, Speed, measure_perplexity
from .hub import find_checkpoint
from .images import read_image
from .processor import Processor
from .sampling import Sampler
from .settings import read_settings, read_text
from .text import Message

_DEFAULT_CONTEXT = 16384


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")
    return int(text)


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", help="a folder, or an id on the Hugging Face Hub")
    common.add_argument("--threads", type=_count, default=0, help="default: one for each CPU")
    common.add_argument("--activations", choices=["int8", "f32"], default="int8")
    common.add_argument("--config", help="a quantization config, for a float checkpoint")
    common.add_argument("--set", action="append", metavar="PATTERN=...", help="override it")

    talking = argparse.ArgumentParser(add_help=False, parents=[common])
    talking.add_argument("--system", help="the system prompt")
    talking.add_argument("--max-tokens", type=_count, default=1024, help="of each answer")
    talking.add_argument("--context", type=_count, help=f"default: at most {_DEFAULT_CONTEXT}")
    talking.add_argument(
        "--image", type=read_image, action="append", default=[], metavar="FILE", help="repeatable"
    )
    talking.add_argument("--max-pixels", type=_count, help="shrink larger images to this area")
    sampling = talking.add_argument_group("sampling", "by default, as generation_config.json says")
    sampling.add_argument("--temperature", type=float, help="0 takes the likeliest token")
    sampling.add_argument("--top-k", type=int, help="0 is off")
    sampling.add_argument("--top-p", type=float, help="1 is off")
    sampling.add_argument("--repetition-penalty", type=float, help="1 is off")
    sampling.add_argument("--seed", type=int)

    parser = argparse.ArgumentParser(prog="qfuse", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    generate = commands.add_parser("generate", parents=[talking], help="answer one prompt")
    generate.add_argument("--prompt", required=True)
    generate.add_argument("--raw", action="store_true", help="continue it, with no chat template")
    commands.add_parser("chat", parents=[talking], help="answer each line of standard input")
    perplexity = commands.add_parser("perplexity", parents=[common], help="score a text")
    perplexity.add_argument("--text", type=Path, required=True, help="a UTF-8 file")
    perplexity.add_argument("--context", type=_count, default=1024, help="tokens in each window")
    perplexity.add_argument("--max-tokens", type=_count, help="score only so many")
    perplexity.add_argument("--json", action="store_true")
    return parser.parse_args(arguments)


def _make_sampler(options: argparse.Namespace, folder: Path) -> Sampler:
    given = {
        name: value
        for name in ("temperature", "top_k", "top_p")
        if (value := getattr(options, name)) is not None
    }
    stored = read_settings(folder / "generation_config.json")
    penalty = options.repetition_penalty
    if penalty is None:
        penalty = stored.get("repetition_penalty") or 1
    if not given and not stored.get("do_sample"):
        return Sampler(repetition_penalty=penalty)
    defaults = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}  # As in transformers.
    defaults |= {name: stored[name] for name in defaults if stored.get(name) is not None}
    return Sampler(**(defaults | given), seed=options.seed, repetition_penalty=penalty)


def _show(pieces: Iterable[str], generator: Generator) -> str:
    text = ""
    for piece in pieces:
        print(piece, end="", flush=True)
        text += piece
    print(flush=True)
    speeds = f"prompt: {generator.prefill}; generation: {generator.decoding}"
    print(f"[{speeds}; ended by {generator.ended_by}]", file=sys.stderr)
    return text


def _talk(
    options: argparse.Namespace, model: Model, processor: Processor, sampler: Sampler
) -> None:
    tokenizer = processor.tokenizer
    context = Context(model, options.context or min(model.max_positions, _DEFAULT_CONTEXT))
    ends = [] if tokenizer.end_token is None else [tokenizer.end_token]
    generator = Generator(context, sampler, {*model.stop_tokens, *ends})
    messages: list[Message] = []
    if options.system:
        messages.append({"role": "system", "content": options.system})
    start = time.perf_counter()
    if images := processor.encode_images(model, options.image):
        count = sum(len(tile.embeddings) for image in images for tile in image)
        print(f"[images: {Speed(count, time.perf_counter() - start)}]", file=sys.stderr)

    def answer(question: str) -> None:
        if not any(message["role"] == "user" for message in messages):
            question = processor.mark_images(question, len(images))
        messages.append({"role": "user", "content": question})
        ids, unshared = tokenizer.encode_chat(messages), None
        if options.command == "chat":
            # Templates may start an answer in another way once it is history.
            history = tokenizer.encode_chat(messages, start_answer=False)
            unshared = len(ids) - len(os.path.commonprefix([ids, history]))
        prompt = processor.make_prompt(model, ids, images)
        tokens = generator.generate(prompt, options.max_tokens, unshared)
        text = _show(tokenizer.decode_stream(tokens), generator)
        messages.append({"role": "assistant", "content": text})

    if options.command == "chat":
        while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.readline()):
            if line.strip():
                answer(line.strip())
    elif options.system or (tokenizer.chat_template and not options.raw):
        answer(options.prompt)
    else:
        ids = tokenizer.encode(processor.mark_images(options.prompt, len(images)))
        tokens = generator.generate(processor.make_prompt(model, ids, images), options.max_tokens)
        _show(tokenizer.decode_stream(tokens, after=ids), generator)


def _score(options: argparse.Namespace, model: Model, tokens: list[int]) -> None:
    start = time.perf_counter()
    perplexity, count = measure_perplexity(model, tokens[: options.max_tokens], options.context)
    if options.json:
        print(json.dumps({"perplexity": perplexity, "tokens": count}))
    else:
        print(f"perplexity {perplexity:.4f}")
    print(f"[{Speed(count, time.perf_counter() - start)}]", file=sys.stderr)


def run(arguments: list[str]) -> None:
    options = _parse_arguments(arguments)
    folder = find_checkpoint(options.model)
    processor = Processor(folder, getattr(options, "max_pixels", None))
    tokenizer = processor.tokenizer

    def open_model(outputs: str = "logits") -> Model:
        flags = {
            name: getattr(options, name) for name in ("threads", "activations", "config", "set")
        }
        # With outputs, a model that has no forward pass fails before its weights are packed.
        return load(folder, outputs=outputs, **flags)

    # Compiling takes a while, so other mistakes come to light first.
    if options.command == "perplexity":
        tokens = tokenizer.encode(read_text(options.text))
        _score(options, open_model(), tokens)
    elif getattr(options, "raw", False) and options.system:
        raise Error("--system needs the chat template, which --raw turns off")
    else:
        sampler = _make_sampler(options, folder)
        _talk(
            options, open_model("logits,image" if options.image else "logits"), processor, sampler
        )
