"""From a folder or a Hub id to a compiled model, compiling it only once."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .capi import Error, Model

_WANTED = ["*.json", "*.safetensors", "*.jinja"]


def find_checkpoint(model: str | Path) -> Path:
    """A folder as it is; anything else is downloaded from the Hub."""
    if Path(model).is_dir():
        return Path(model)
    import huggingface_hub  # It takes longer to import than a model takes to open.

    try:
        return Path(
            huggingface_hub.snapshot_download(
                str(model), allow_patterns=_WANTED, ignore_patterns="*/*"
            )
        )
    except (OSError, ValueError) as error:
        raise Error(f"{model} is no folder, and the Hub does not give it: {error}") from error


def _find_compiler() -> Path:
    built = Path(__file__).resolve().parents[2] / "build" / "bin" / "qfuse"
    found = shutil.which(os.environ.get("QFUSE", "qfuse"))
    if not found and ("QFUSE" in os.environ or not built.exists()):
        raise Error("the qfuse compiler is missing: put it on PATH, or name it in QFUSE")
    return Path(found or built)


def _fingerprint(files: Sequence[Path], flags: Sequence[str]) -> str:
    """Of all that decides the result. Machines may share a home, so the CPU counts too."""
    stamps = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    cpu = re.findall(r"^(?:flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return hashlib.sha256(repr((stamps, flags, cpu[:1])).encode()).hexdigest()[:16]


def compile_cached(folder: Path, flags: Sequence[str] = ()) -> Path:
    """Returns the library. Any flag that names a file, such as a config, depends on that file."""
    compiler = _find_compiler()
    files = sorted(file for pattern in _WANTED for file in folder.glob(pattern))
    files += [compiler, *(Path(flag) for flag in flags if os.path.isfile(flag))]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qfuse"
    entry = Path(os.environ.get("QFUSE_CACHE") or root) / _fingerprint(files, flags)
    if entry.is_dir():
        return entry / "model.so"

    print(f"compiling {folder} into {entry}", file=sys.stderr)
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
        output = Path(scratch, "entry", "model.so")
        # With --outputs, a model that has no forward pass fails before its weights are packed.
        outputs = [] if "--outputs" in flags else ["--outputs", "logits"]
        command = [str(compiler), "compile", str(folder.resolve()), *outputs, *flags]
        done = subprocess.run([*command, "-o", str(output)], capture_output=True, text=True)
        if done.returncode != 0:
            raise Error(done.stderr.strip().removeprefix("error: "))
        sys.stderr.writelines(re.findall(r"^warning: .*\n", done.stderr, re.MULTILINE))
        if not output.with_suffix(".qfw").exists():
            raise Error(f"{folder} has no safetensors weights")
        try:
            output.parent.rename(entry)
        except OSError:
            if not entry.is_dir():  # Else another process was faster.
                raise
    return entry / "model.so"


def load(
    model: str | Path,
    *,
    threads: int = 0,
    activations: str = "int8",
    config: str | Path | None = None,
    outputs: str = "logits",
) -> Model:
    """Opens a folder or a Hub id. The last three options are those of `qfuse compile`."""
    flags = ["--activations", activations, "--outputs", outputs]
    flags += ["--config", str(config)] if config else []
    return Model(compile_cached(find_checkpoint(model), flags), threads)
