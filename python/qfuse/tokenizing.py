"""Tokenizes a text file for the compiler, which runs this for --calibrate and --text."""

import json
import sys
from pathlib import Path

from .capi import Error
from .settings import read_text
from .text import Tokenizer


def tokenize(model: Path, file: Path) -> dict[str, object]:
    try:
        tokenizer = Tokenizer(model)
        return {"before": tokenizer.before, "tokens": tokenizer.encode([read_text(file)])}
    except (Error, OSError) as error:
        return {"error": str(error)}


if __name__ == "__main__":
    json.dump(tokenize(Path(sys.argv[1]), Path(sys.argv[2])), sys.stdout)
