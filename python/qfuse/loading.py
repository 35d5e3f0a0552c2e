"""From a checkpoint to an open model, compiling it only once."""

import contextlib
import hashlib
import json
import os
import re
import sys
import time
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Unpack

from . import cache
from .capi import Model
from .compiler import CompilerWarning, Options, Source, find_tool, locate_options, run_on, spell
from .errors import Error, Status
from .hub import locate
from .stamps import Stamp, digest, renew_stamps, take_stamps

_LIBRARY, _WEIGHTS, _RECORD = "model.so", "model.qfw", "record.json"


@dataclass(frozen=True)
class Record:
    """What an entry of the cache was made from. `stamps` covers its inputs and its weights."""

    arguments: list[str]
    stamps: dict[str, Stamp]
    library_digest: str
    warnings: list[str]

    @staticmethod
    def read(entry: Path) -> "Record | None":
        try:
            return Record(**json.loads((entry / _RECORD).read_bytes()))
        except (OSError, TypeError, ValueError):
            return None

    def write(self, entry: Path) -> None:
        (entry / _RECORD).write_text(json.dumps(asdict(self)))


class CachedModel(Model):
    """`shards` are the safetensors files that the compiler read."""

    def __init__(self, entry: Path, record: Record, threads: int, device: int | None) -> None:
        self._entry = entry
        self.shards = [Path(name) for name in record.stamps if name.endswith(".safetensors")]
        super().__init__(entry / _LIBRARY, threads, device=device)

    def _check(self, status: int) -> None:
        try:
            super()._check(status)
        except Error as error:
            if status != Status.BAD_WEIGHTS:
                raise
            # The runtime checks a layer at its first use, which may be long after `load`.
            with contextlib.suppress(OSError):
                (self._entry / _RECORD).unlink()
            note = "note: the next load of this model compiles it again"
            raise Error(f"{error}\n{note}", status) from None


def _settle(source: Source) -> Path:
    """One spelling for each input. A file's link stays, since its configs lie beside the link."""
    path = Path(source)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _name_entry(arguments: list[str]) -> str:
    """The files' contents play no part, so that a changed checkpoint replaces its old entry.
    Machines may share a home, so the CPU does."""
    cpu = re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return hashlib.sha256(ascii((arguments, find_tool(), cpu[:1])).encode()).hexdigest()[:16]


def _read_depfile(file: Path) -> list[Path]:
    _target, *names = os.fsdecode(file.read_bytes()).removesuffix("\n").split(" \\\n  ")
    return [Path(re.sub(r"\\([ #])|\$(\$)", r"\1\2", name)) for name in names]


def _reuse(entry: Path, threads: int, device: int | None) -> CachedModel | None:
    """None if the entry is missing, stale or damaged."""
    if not (record := Record.read(entry)):
        return None
    try:
        # Loading a damaged library would crash, so it is always read.
        stamps = digest(entry / _LIBRARY) == record.library_digest and renew_stamps(record.stamps)
    except OSError:
        return None
    if not stamps:
        return None
    with cache.hold():
        if Record.read(entry) != record:  # Another process has changed it meanwhile.
            return None
        with contextlib.suppress(OSError):  # A cache may be read-only.
            os.utime(entry)
            if stamps != record.stamps:
                replace(record, stamps=stamps).write(entry)
        try:
            model = CachedModel(entry, record, threads, device)
        except Error as error:
            if error.status in (Status.CANNOT_READ, Status.BAD_WEIGHTS):
                return None
            raise
    for message in record.warnings:
        warnings.warn(message, CompilerWarning, stacklevel=4)
    return model


def load_checkpoint(
    source: Source, threads: int, options: Options, device: int | None = None
) -> CachedModel:
    if device is not None and not options.get("target"):
        raise Error("a device needs a GPU's target, such as --target vulkan")
    path, options = _settle(locate(source)), locate_options(options)
    if config := options.get("config"):
        options["config"] = _settle(config)
    if model_config := options.get("model_config"):
        options["model_config"] = _settle(model_config)
    if mmproj := options.get("mmproj"):
        options["mmproj"] = _settle(mmproj)
    if calibrate := options.get("calibrate"):
        options["calibrate"] = _settle(calibrate)
    if tuning := options.get("tuning"):
        options["tuning"] = _settle(tuning)
    arguments = [str(path), *spell(**dict(sorted(options.items())))]
    entry, limit_bytes = cache.find_root() / _name_entry(arguments), cache.find_limit_bytes()
    if model := _reuse(entry, threads, device):
        return model

    sys.stderr.write(f"compiling {path} into {entry}\n")  # At once, since ranks share a terminal.
    with cache.make_partial() as partial:
        made, depfile, start_ns = partial / "entry", partial / "inputs.d", time.time_ns()
        printed = run_on("compile", path, options, *spell(depfile=depfile), "-o", made / _LIBRARY)
        if not (made / _WEIGHTS).exists():
            raise Error(f"{path} has no safetensors weights")
        # A config that appears beside a single file counts too.
        inputs = [*_read_depfile(depfile), path if path.is_dir() else path.parent, find_tool()]
        # A range of blocks is a small part of files that may lie on another machine's disk.
        stamps = take_stamps(inputs, start_ns, reads=not options.get("blocks"))
        [stamps[str(entry / _WEIGHTS)]] = take_stamps([made / _WEIGHTS]).values()
        record = Record(arguments, stamps, digest(made / _LIBRARY), list(printed.warnings))
        record.write(made)
        with cache.hold():
            cache.remove(entry)
            made.rename(entry)
            cache.trim(limit_bytes, kept=entry)
            return CachedModel(entry, record, threads, device)


def load(
    source: Source, *, threads: int = 0, device: int | None = None, **options: Unpack[Options]
) -> Model:
    """Opens a checkpoint or a Hub id, or a library that `compile` wrote."""
    if Path(source).suffix == ".so":
        if options:
            raise Error(f"{source} is compiled already, too late for '{min(options)}'")
        return Model(source, threads, device=device)
    if Path(source).suffix in (".mlir", ".mlirbc"):
        raise Error(f"{source} is MLIR: compile it to a .so, and load that")
    return load_checkpoint(source, threads, options, device)
