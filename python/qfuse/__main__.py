"""The `qfuse` command: the compiler's subcommands with Hub ids, and those that need a tokenizer."""

import os
import signal
import subprocess
import sys
import warnings
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from .capi import Error, Status
from .compiler import find_tool
from .hub import WANTED, locate

_OWN = {
    "chat": "Answer each line of standard input",
    "generate": "Answer one prompt",
    "perplexity": "Score a text",
}
# Of the flags whose values may look like Hub ids, what to download; nothing for those that are not.
_DOWNLOADS: dict[str, list[str]] = {
    "config": WANTED,
    "model-config": ["config.json"],
    "reference": WANTED,
    **{flag: [] for flag in ("depfile", "for", "layer", "name", "o", "only", "set")},
}


def _locate_arguments(arguments: list[str]) -> list[str]:
    located = []
    for before, argument in pairwise(["", *arguments]):
        flag, value = before if before.startswith("-") else "", argument
        if argument.startswith("-"):
            flag, _, value = argument.partition("=")
        wanted = _DOWNLOADS.get(flag.lstrip("-"), [] if argument.startswith("-") else WANTED)
        if wanted and value and (path := locate(value, wanted)) != Path(value):
            argument = argument.removesuffix(value) + str(path)
        located.append(argument)
    return located


def _print_help() -> None:
    text = subprocess.run([find_tool(), "--help"], capture_output=True, text=True).stdout
    own = "".join(f"  {name:10} - {job}\n" for name, job in _OWN.items())
    print(text.replace("SUBCOMMANDS:\n\n", f"SUBCOMMANDS:\n\n{own}"), end="")
    print(f"  --prefix{'':4}- Display where the compiler and its CMake package are")
    print("\nA checkpoint may be a Hub id: OWNER/NAME[/FOLDER][@REVISION]")


def _run(tool: str) -> None:
    arguments = sys.argv[1:]
    first = arguments[0] if arguments and tool == "qfuse" else ""
    if first in _OWN:
        from . import commands  # The tokenizers take a while to import.

        commands.run(arguments)
    elif first in ("-h", "--help"):
        _print_help()
    elif first == "--prefix":
        print(find_tool().parent.parent)
    else:
        located = arguments if tool == "qfuse-opt" else _locate_arguments(arguments)
        os.execv(find_tool(tool), [tool, *located])


def main(tool: str = "qfuse") -> NoReturn:
    # Python would hold an interrupt back until a long prompt is done.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        _run(tool)
    except (Error, OSError) as error:
        is_full = isinstance(error, Error) and error.status == Status.CONTEXT_FULL
        sys.exit(f"error: {error}" + ("\nnote: --context sets its size" if is_full else ""))
    sys.exit()


def run_opt() -> NoReturn:
    main("qfuse-opt")


def run_translate() -> NoReturn:
    main("qfuse-translate")


if __name__ == "__main__":
    main()
