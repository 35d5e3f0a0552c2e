"""Telling whether the files of a compilation are as they were, mostly without reading them."""

import hashlib
import os
import re
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

# The names in a folder that may change what the compiler makes of it.
_TELLING = re.compile(r"[^.].*\.(bin|jinja|json|safetensors)\b.*")


class Stamp(TypedDict):
    """While a file's `status` stays, so does its digest."""

    status: list[int]
    digest: str


def _read_status(path: Path) -> list[int]:
    # A copy can keep a file's size and its time of modification, but not its time of change.
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_ctime_ns]


def digest(path: Path) -> str:
    """Of a file's bytes, or of a folder's names."""
    if path.is_dir():
        names = sorted(filter(_TELLING.fullmatch, os.listdir(path)))
        return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def take_stamps(
    paths: Iterable[Path], read_at_ns: int | None = None, reads: bool = True
) -> dict[str, Stamp]:
    """The stamp of a file that has changed since `read_at_ns` will match nothing. Unless it `reads`
    the files, so will that of a file that is only touched or copied."""

    def take(path: Path) -> tuple[str, Stamp]:
        found = digest(path) if reads or path.is_dir() else ""
        stamp = Stamp(digest=found, status=_read_status(path))
        if read_at_ns and path.is_file() and read_at_ns < stamp["status"][-1] <= time.time_ns():
            stamp = Stamp(digest="", status=[])
        return str(path), stamp

    with ThreadPoolExecutor(4) as pool:
        return dict(pool.map(take, paths))


def renew_stamps(stamps: dict[str, Stamp]) -> dict[str, Stamp] | None:
    """With each file's present status, or None if any now has other contents."""
    renewed = {}
    for name, stamp in stamps.items():
        status = _read_status(path := Path(name))
        is_suspect = path.is_dir() or status != stamp["status"]
        if is_suspect and (not stamp["digest"] or digest(path) != stamp["digest"]):
            return None
        renewed[name] = Stamp(digest=stamp["digest"], status=status)
    return renewed
