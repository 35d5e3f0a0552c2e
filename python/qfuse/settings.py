"""A checkpoint's small files."""

import json
from pathlib import Path
from typing import Any

from .errors import Error


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise Error(f"{path} is not UTF-8: {error}") from error


def read_settings(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(read_text(path))) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise Error(f"{path} is not a JSON object: {error}") from error
