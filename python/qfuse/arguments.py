"""The flags of the commands that the Python package adds."""

import argparse
import json
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .defaults import CHECKS
from .errors import Error, Status

JOBS = {
    "cache": "List or clear the compiled models and calibrations that are kept",
    "chat": "Answer each line of standard input",
    "generate": "Answer one prompt",
    "perplexity": "Score a text",
    "serve": "Answer requests of OpenAI's API over HTTP",
}
LOOPBACK = "127.0.0.1"
RANK_TIMEOUT_SECONDS = 60


def describe_error(error: Exception) -> str:
    """With the flag that helps, if one does."""
    is_full = isinstance(error, Error) and error.status == Status.CONTEXT_FULL
    return f"error: {error}" + "\nnote: --context sets its size" * is_full


def _like(key: str, convert: Callable[[str], object]) -> Callable[[str], object]:
    """Takes the values that this key of generation_config.json does."""
    expected, check = CHECKS[key]

    def parse(text: str) -> object:
        try:
            if check(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"'{text}' is not {expected}")

    return parse


_count = _like("max_length", int)


def _index(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not an integer of 0 or more")
    return int(text)


def _variable(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if name in ("messages", "add_generation_prompt"):
        raise argparse.ArgumentTypeError(f"'{name}' is for qfuse to set")
    try:
        if name.isidentifier():
            return name, json.loads(value)
    except ValueError:
        pass
    examples = """enable_thinking=false or 'effort="low"'"""
    raise argparse.ArgumentTypeError(f"'{text}' is not NAME=JSON, such as {examples}")


def _schema(text: str) -> Any:
    try:
        return json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"expected JSON, or a file of it: {error}") from error


def _port(text: str) -> int:
    if _index(text) > 65535:
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 0 to 65535")
    return int(text)


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)([MG])B", text)) or not float(match[1]):
        raise argparse.ArgumentTypeError(f"'{text}' is not a size such as 24GB or 900MB")
    return math.ceil(float(match[1]) * {"M": 1e6, "G": 1e9}[match[2]])


def _add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a folder, a GGUF file, or an id on the Hugging Face Hub")
    add("--lora", action="append", metavar="PATH", help="an adapter of PEFT, mlx-lm or GGUF")
    add("--threads", type=_count, default=0, help="default: one for each performance core")
    add("--target", help="host (default), vulkan, cuda-sm80 or cuda-sm90")
    add("--device", type=_index, help="the GPU's number; default: a discrete one")
    add("--tuning", type=Path, metavar="FILE", help="the tiles that qfuse tune chose")
    add("--activations", choices=["int8", "f32", "f16", "bf16"], help="default: int8; a GPU's f16")
    add("--cache-type", choices=["f16", "int8"], help="of keys and values; default: f16")
    add("--budget", metavar="4.5bpw|900MB", help="quantize a float checkpoint to this size")
    add("--config", help="or by this quantization config")
    add("--set", action="append", metavar="PATTERN=...", help="override either")
    add("--calibrate", type=Path, metavar="FILE", help="round on this text")
    add("--rounding", choices=["nearest", "search", "weighted", "feedback"])


def _add_talking(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--template-var", type=_variable, action="append", default=[], metavar="NAME=JSON")
    add("--max-tokens", type=_count, help="of each answer")
    add("--context", type=_count, help="default: the model's limit")
    add("--mmproj", metavar="FILE", help="a GGUF model's vision tower")
    add("--max-pixels", type=_count, help="shrink larger images to this area")
    add("--draft", metavar="ngram|mtp|MODEL", help="guess tokens, and check several at once")
    group = parser.add_argument_group("sampling", "by default, as generation_config.json says")
    for key, convert, hint in (
        ("temperature", float, "0 takes the likeliest token"),
        ("top_k", int, "0 is off"),
        ("top_p", float, "1 is off"),
        ("min_p", float, "0 is off"),
        ("repetition_penalty", float, "1 is off"),
    ):
        group.add_argument("--" + key.replace("_", "-"), type=_like(key, convert), help=hint)
    group.add_argument("--seed", type=_index)
    add = parser.add_argument_group("ranks", "under mpirun").add_argument
    add(
        "--memory", type=_bytes, metavar="24GB", help="default: the GPU's, or a share of the host's"
    )
    add("--rank-timeout", type=_count, default=RANK_TIMEOUT_SECONDS, metavar="SECONDS")


def _add_serving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("serving").add_argument
    add("--port", type=_port, default=8000, help="default: 8000; 0 takes a free one")
    add("--host", default=LOOPBACK, help=f"default: {LOOPBACK}; any other needs an API key")
    add("--api-key", default=os.environ.get("QFUSE_API_KEY"), help="default: $QFUSE_API_KEY")
    add("--allow-host", action="append", default=[], metavar="NAME", help="in the Host header")
    add("--allow-origin", action="append", default=[], metavar="URL", help="of a web page")
    add("--name", help="of the model in requests; default: as it was given")
    add("--cache-tokens", type=_count, help="of all sequences; default: what 4 GiB hold")
    add("--max-sequences", type=_count, default=32, help="answers under way; default: 32")
    add("--max-queue", type=_index, default=256, help="requests beyond those; default: 256")


def _check_serving(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.host != LOOPBACK and not options.api_key:
        parser.error(f"a --host other than {LOOPBACK} needs --api-key or QFUSE_API_KEY")
    if options.context and options.context > (options.cache_tokens or options.context):
        parser.error("--cache-tokens must hold one --context")


def parse_arguments(command: str, arguments: list[str]) -> argparse.Namespace:
    """Bad usage ends the process with the status 2."""
    parser = argparse.ArgumentParser(f"qfuse {command}", None, JOBS[command], allow_abbrev=False)
    parser.set_defaults(
        command=command, raw=False, image=[], max_pixels=None, draft=None, mmproj=None
    )
    parser.set_defaults(system=None, json_schema=None)
    add = parser.add_argument
    if command == "cache":
        add("action", choices=["list", "clear"])
    elif command == "perplexity":
        _add_model(parser)
        add("--text", type=Path, required=True, help="a UTF-8 file")
        add("--context", type=_count, help="tokens in each window")
        add("--max-tokens", type=_count, help="score only so many")
        add("--json", action="store_true")
    else:
        _add_model(parser)
        _add_talking(parser)
    if command in ("chat", "generate"):
        add("--system", help="the system prompt")
        add("--image", type=Path, action="append", default=[], metavar="FILE", help="repeatable")
    if command == "serve":
        _add_serving(parser)
    if command == "generate":
        add("--json-schema", type=_schema, metavar="JSON|FILE", help="of the answer")
        add("--prompt", required=True)
        add("--raw", action="store_true", help="no chat template; spell control tokens yourself")
    options = parser.parse_args(arguments)
    if command == "serve":
        _check_serving(parser, options)
    elif command != "cache" and len(options.lora or []) > 1:
        parser.error("one sequence takes one --lora")
    if options.raw and (options.system or options.template_var):
        parser.error("--system and --template-var need the chat template, which --raw turns off")
    return options
