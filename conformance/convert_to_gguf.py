"""Runs llama.cpp's converter on a tiny model, which has no tokenizer that it knows.

usage: convert_to_gguf.py LLAMA_CPP_DIR ARGUMENT...
"""

import importlib
import sys
from typing import Any

sys.path[:0] = [folder := sys.argv.pop(1), f"{folder}/gguf-py"]
converter: Any = importlib.import_module("convert_hf_to_gguf")
find_class = converter.get_model_class


def find_without_vocabulary(*arguments: Any, **options: Any) -> Any:
    found = find_class(*arguments, **options)
    # Some classes hand their work to one that is nested in them.
    for kind in (found, *(inner for inner in vars(found).values() if isinstance(inner, type))):
        kind.set_vocab = lambda model: model.gguf_writer.add_tokenizer_model("none")
    return found


converter.get_model_class = find_without_vocabulary
converter.main()
