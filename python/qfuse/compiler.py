"""Runs the compiler. It is a process of its own, so the GIL is free meanwhile."""

import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict, Unpack

from .errors import Error
from .hub import locate, locate_adapter

Source = str | os.PathLike[str]
# Where the wheel has the programs, and where `./dev build` leaves them.
_PREFIXES = [Path(__file__).parent / "native", Path(__file__).resolve().parents[2] / "build"]


class CompilerWarning(UserWarning):
    """What the command line prints after "warning:"."""


class Options(TypedDict, total=False):
    """The flags of these names. None leaves one out, and a sequence repeats it."""

    budget: str | None
    calibrate: Source | None
    rounding: Literal["nearest", "search", "weighted", "feedback"] | None
    config: Source | None
    format: str | None
    model: str | None
    model_config: Source | None
    mmproj: Source | None
    lora: Source | Sequence[Source] | Mapping[str, Source] | None
    checkpoint: Source | None
    layer: str | Sequence[str] | None
    set: str | Sequence[str] | None
    only: str | Sequence[str] | None
    outputs: str | None
    blocks: str | None
    mtp: int | None
    layers_only: bool
    scale_type: Literal["f16", "bf16", "f32"] | None
    dense_type: Literal["f16", "bf16", "f32"] | None
    target: str | None
    cpu: str | None
    triple: str | None
    activations: Literal["int8", "f32", "f16", "bf16"] | None
    cache_type: Literal["f16", "int8"] | None
    int8_tiles: str | None
    f32_tiles: str | None
    tuning: Source | None


def find_tool(name: str = "qfuse") -> Path:
    """Beside the compiler that QFUSE names, or else this package's own."""
    if named := os.environ.get("QFUSE"):
        if not (found := shutil.which(named)):
            raise Error(f"QFUSE names {named}, which is no program")
        return Path(found if name == "qfuse" else Path(found).with_name(name)).absolute()
    for prefix in _PREFIXES:
        if (path := prefix / "bin" / name).exists():
            return path
    raise Error(f"{name} is missing: install the wheel, or name the compiler in QFUSE")


def make_environment() -> dict[str, str]:
    """The compiler shows its progress on this terminal."""
    terminal = {"QFUSE_TERMINAL": os.ttyname(2)} if os.isatty(2) else {}
    return {**os.environ, **terminal}


def locate_options(options: Options) -> Options:
    """With a path for each Hub id."""
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{min(unknown)}'")
    if (only := options.get("only")) is not None and not only:
        raise Error("'only' is empty; None selects all layers")
    located = options.copy()
    if config := options.get("config"):
        located["config"] = locate(config)
    if model_config := options.get("model_config"):
        located["model_config"] = locate(model_config, ["config.json"])
    if mmproj := options.get("mmproj"):
        located["mmproj"] = locate(mmproj)
    if isinstance(lora := options.get("lora"), Mapping):
        paths = {name: locate(path).absolute() for name, path in lora.items()}
        located["lora"] = [f"{name}={path}" for name, path in paths.items()]
    elif lora is not None:
        several = [lora] if isinstance(lora, str | os.PathLike) else lora
        located["lora"] = list(map(locate_adapter, several))
    if checkpoint := options.get("checkpoint"):
        located["checkpoint"] = locate(checkpoint)
    return located


def spell(**options: object) -> list[str]:
    flags = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None and value is not False:
                flags.append(flag if value is True else f"{flag}={value}")
    return flags


@dataclass(frozen=True)
class Printed:
    output: str
    warnings: tuple[str, ...]


def run(tool: str, arguments: Sequence[Source], text: str = "") -> Printed:
    """Errors are raised, and warnings issued."""
    done = subprocess.run(
        [find_tool(tool), *arguments],
        input=text,
        env=make_environment(),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    messages = tuple(re.findall(r"^warning: (.*)", done.stderr, re.MULTILINE))
    for message in messages:
        warnings.warn(message, CompilerWarning, stacklevel=4)
    if done.returncode != 0:
        message = re.split(r"^error: ", done.stderr, maxsplit=1, flags=re.MULTILINE)[-1].strip()
        raise Error(message or f"{tool} ended with the status {done.returncode}")
    return Printed(done.stdout, messages)


def run_on(command: str, source: Source, options: Options, *flags: Source) -> Printed:
    """Runs a subcommand on a path or a Hub id."""
    options = locate_options(options)
    return run("qfuse", [command, *spell(**options), *flags, "--", locate(source)])


@dataclass(frozen=True)
class Compiled:
    """`weights` is None if the input had no tensors."""

    object: Path
    header: Path
    weights: Path | None


def compile(
    source: Source,
    output: Source,
    *,
    name: str | None = None,
    random_weights: int | None = None,
    force: bool = False,
    **options: Unpack[Options],
) -> Compiled:
    """As `qfuse compile SOURCE -o OUTPUT`. `load` opens an output that ends in .so."""
    path = Path(output)
    weights = path.with_suffix(".qfw")
    # An earlier compilation may have left weights there.
    older = weights.stat().st_ino if weights.exists() else None
    flags = spell(name=name, random_weights=random_weights, force=force)
    run_on("compile", source, options, *flags, "-o", path)
    is_new = weights.exists() and weights.stat().st_ino != older
    header = path.with_suffix(".js" if path.suffix == ".wasm" else ".h")
    return Compiled(path, header, weights if is_new else None)


def opt(ir: str, pipeline: str) -> str:
    """Runs passes or stages on MLIR text: "qfuse-resolve,qfuse-legalize{target=aarch64},cse"."""
    if not pipeline.lstrip().startswith("builtin.module("):
        pipeline = f"builtin.module({pipeline})"
    return run("qfuse-opt", [f"--pass-pipeline={pipeline}"], ir).output
