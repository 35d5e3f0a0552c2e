"""Hub ids in the place of paths: OWNER/NAME, then any /PATH inside it, then any @REVISION."""

import os
import re
from pathlib import Path

from .capi import Error

# Pickles and code are never downloaded.
WANTED = ["*.json", "*.safetensors", "*.jinja"]
_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?P<inside>(/\w[\w.-]*)*)(@(?P<revision>.+))?")
_FILES = (".json", ".md", ".mlir", ".mlirbc", ".qfw", ".safetensors", ".txt")


def _download(match: re.Match[str], wanted: list[str]) -> Path:
    import huggingface_hub  # It takes longer to import than a model takes to open.

    inside = match["inside"].removeprefix("/")
    folder = os.path.dirname(inside) if inside.endswith(_FILES) else inside
    if inside.endswith(_FILES):
        # Tensors have their configs beside them.
        wanted = [os.path.basename(inside), *(["*.json"] * inside.endswith(".safetensors"))]
    try:
        snapshot = huggingface_hub.snapshot_download(
            match["repo"],
            revision=match["revision"],
            allow_patterns=[os.path.join(folder, pattern) for pattern in wanted],
            ignore_patterns=os.path.join(folder, "*/*"),
        )
    except (OSError, ValueError) as error:
        raise Error(f"{match[0]} is no folder, and the Hub does not give it: {error}") from error
    if not os.path.exists(path := Path(snapshot, inside)):
        raise Error(f"{match['repo']} has no config or safetensors file at '{inside}'")
    if wanted == WANTED and not any(path.glob("*.safetensors")):
        raise Error(
            f"{match[0]} has no safetensors files, and qfuse never opens pickles\n"
            "note: name a config file or a folder inside it"
        )
    return path


def locate(name: str | os.PathLike[str], wanted: list[str] = WANTED) -> Path:
    """Downloads a Hub id, and leaves a path as it is, whether or not it exists.

    A `Path` is never an id, and nor is a name that starts with a folder that is here.
    """
    match = _ID.fullmatch(name) if isinstance(name, str) else None
    if not match or match["repo"].endswith(_FILES) or os.path.lexists(match[0].split("/")[0]):
        return Path(name)
    return _download(match, wanted)


def find_checkpoint(model: str | os.PathLike[str]) -> Path:
    """The folder of that path or Hub id."""
    if not (folder := locate(model)).is_dir():
        raise Error(f"{model} is no folder, and no Hub id of the form OWNER/NAME")
    return folder
