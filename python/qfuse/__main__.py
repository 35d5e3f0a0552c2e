"""The `qfuse` command: the compiler's subcommands with Hub ids, and those that need a tokenizer."""

import argparse
import io
import os
import shlex
import signal
import subprocess
import sys
import time
import warnings
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from . import cache, ranks
from .arguments import JOBS, RANK_TIMEOUT_SECONDS, describe_error, parse_arguments
from .compiler import find_tool, make_environment
from .errors import Error
from .hub import WANTED, locate, locate_adapter
from .loading import Record

# Of the flags whose values may look like Hub ids, what to download; nothing for those that are not.
_DOWNLOADS: dict[str, list[str]] = {
    "config": WANTED,
    "model-config": ["config.json"],
    "mmproj": WANTED,
    "checkpoint": WANTED,
    "reference": WANTED,
    **{flag: [] for flag in ("calibrate", "depfile", "for", "o", "policy-out", "text", "tuning")},
    **{flag: [] for flag in ("layer", "name", "only", "set")},
}


def _locate_arguments(arguments: list[str]) -> list[str]:
    located = []
    for before, argument in pairwise(["", *arguments]):
        flag, value = before if before.startswith("-") else "", argument
        if argument.startswith("-"):
            flag, _, value = argument.partition("=")
        wanted = _DOWNLOADS.get(flag.lstrip("-"), [] if argument.startswith("-") else WANTED)
        if flag.lstrip("-") == "lora" and value:
            argument = argument.removesuffix(value) + locate_adapter(value)
        elif wanted and value and (path := locate(value, wanted)) != Path(value):
            argument = argument.removesuffix(value) + str(path)
        located.append(argument)
    return located


def _print_help() -> None:
    text = subprocess.run([find_tool(), "--help"], capture_output=True, text=True).stdout
    own = "".join(f"  {name:10} - {job}\n" for name, job in JOBS.items())
    print(text.replace("SUBCOMMANDS:\n\n", f"SUBCOMMANDS:\n\n{own}"), end="")
    print(f"  --prefix{'':4}- Display where the compiler and its CMake package are")
    print("\nA checkpoint may be a Hub id: OWNER/NAME[/FOLDER][@REVISION]")


def _manage_cache(action: str) -> None:
    with cache.hold():
        sizes = {entry: cache.measure_bytes(entry) for entry in cache.list_entries()}
        for entry, size in sizes.items():
            if action == "clear":
                cache.remove(entry)
                continue
            used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.stat().st_mtime))
            record = Record.read(entry)
            made_from = shlex.join(record.arguments) if record else cache.name_calibration(entry)
            print(f"{entry.name}  {size / 1e6:9.1f} MB  {used}  {made_from}")
    total = f"{sum(sizes.values()) / 1e9:.2f} GB"
    most = f"{cache.find_limit_bytes() / 1e9:g} GB"
    summary = f"removed {total} from" if action == "clear" else f"{total} of at most {most} in"
    print(f"{summary} {cache.find_root()}", file=sys.stderr)


def _parse_job(command: str, arguments: list[str]) -> argparse.Namespace:
    try:
        return parse_arguments(command, arguments)
    except SystemExit as end:
        # Under mpirun, ranks with better arguments would wait for this one.
        with ranks.join(RANK_TIMEOUT_SECONDS) as world:
            if world:
                world.abort(int(end.code or 0))
        raise


def _run(tool: str) -> None:
    arguments = sys.argv[1:]
    first = arguments[0] if arguments and tool == "qfuse" else ""
    if first == "cache":
        _manage_cache(parse_arguments(first, arguments[1:]).action)
    elif first in JOBS:
        options = _parse_job(first, arguments[1:])
        from . import commands  # The tokenizers take a while to import.

        commands.run(options)
    elif first in ("-h", "--help"):
        _print_help()
    elif first == "--prefix" and len(arguments) == 1:
        print(find_tool().parent.parent)
    else:
        located = arguments if tool == "qfuse-opt" else _locate_arguments(arguments)
        os.execve(find_tool(tool), [tool, *located], make_environment())


def main(tool: str = "qfuse") -> NoReturn:
    # Python would hold an interrupt back until a long prompt is done.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A terminal's encoding may lack a character.
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        _run(tool)
    except (Error, OSError) as error:
        sys.exit(describe_error(error))
    sys.exit()


def run_opt() -> NoReturn:
    main("qfuse-opt")


def run_translate() -> NoReturn:
    main("qfuse-translate")


if __name__ == "__main__":
    main()
