"""From a checkpoint to an open model, compiling it only once."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Unpack

from .capi import Error, Model, Status
from .compiler import Options, Source, compile, find_tool, locate_options, spell
from .hub import locate


def _list_inputs(source: Path, options: Options) -> list[Path]:
    """More files than the compiler reads: shards may lie deeper, and configs beside a file."""
    named = [source, options.get("config"), options.get("model_config")]
    paths = [Path(path) for path in named if path]
    files = [*paths, find_tool()]
    for folder in filter(Path.is_dir, paths):
        files += [*folder.glob("*.json"), *folder.rglob("*.safetensors*")]
    if source.suffix == ".safetensors":
        files += source.parent.glob("*.json")
    return sorted(filter(Path.is_file, files))


def _fingerprint(source: Path, options: Options) -> str:
    """Of all that decides the result. Machines may share a home, so the CPU counts too."""
    # A copy can keep a file's size and its time of modification, but not its time of change.
    stamps = [
        (file.name, file.resolve(), (status := file.stat()).st_size, status.st_ctime_ns)
        for file in _list_inputs(source, options)
    ]
    cpu = re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    key = (source.resolve(), stamps, sorted(spell(**options)), options.get("set"), cpu[:1])
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


def _find_seal(library: Path) -> Path:
    """An empty file named by the library's digest, since loading a damaged one would crash."""
    return library.with_name(hashlib.sha256(library.read_bytes()).hexdigest())


def _fill(entry: Path, source: Path, options: Options) -> None:
    print(f"compiling {source} into {entry}", file=sys.stderr)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        compiled = compile(source, Path(scratch, "entry", "model.so"), **options)
        if not compiled.weights:
            raise Error(f"{source} has no safetensors weights")
        _find_seal(compiled.object).touch()
        try:
            compiled.object.parent.rename(entry)
        except OSError:
            if not entry.is_dir():  # Else another process was faster.
                raise


def load(source: Source, *, threads: int = 0, **options: Unpack[Options]) -> Model:
    """Opens a checkpoint or a Hub id, or a library that `compile` wrote."""
    if Path(source).suffix == ".so":
        if options:
            raise Error(f"{source} is compiled already, too late for '{min(options)}'")
        return Model(source, threads)
    if Path(source).suffix in (".mlir", ".mlirbc"):
        # The cache would not notice a change to the checkpoint that it names.
        raise Error(f"{source} is MLIR: compile it to a .so, and load that")
    path, options = locate(source), locate_options(options)
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qfuse"
    entry = Path(os.environ.get("QFUSE_CACHE") or root) / _fingerprint(path, options)
    library = entry / "model.so"
    if entry.is_dir():
        try:
            if library.is_file() and _find_seal(library).exists():
                return Model(library, threads)
        except Error as error:
            if error.status not in (Status.CANNOT_READ, Status.BAD_WEIGHTS):
                raise
        shutil.rmtree(entry, ignore_errors=True)
    _fill(entry, path, options)
    return Model(library, threads)
