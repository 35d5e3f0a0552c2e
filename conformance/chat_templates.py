"""Holds the Python package's prompts to transformers', on real tokenizers.

usage: PYTHONPATH=python chat_templates.py OUT_DIR [TEMPLATE...]

SmolLM2 is checked with its tokenizer.json, and as Qwen2's vocab.json and merges.txt. Any TEMPLATE
files are checked beside its own, with the tags that they spell as special tokens.
"""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from qfuse.templates import ChatTemplate, Message
from qfuse.text import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast, Qwen2Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["Be brief.", " It's 1234 <b>e\u0301</b>\n\n[x] ", "山と川 > 🦊", "a < b | c\tI'LL"]
ROLES = ["system", "user", "assistant", "user"]


def check(folder: Path, theirs: Any) -> None:
    ours = Tokenizer(folder)
    assert ours.chat_template
    template = ChatTemplate(ours, ours.chat_template, {})
    messages = [{"role": role, "content": text} for role, text in zip(ROLES, TEXTS, strict=True)]
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    if template.encode([Message(m["role"], [m["content"]]) for m in messages]) != expected:
        sys.exit(f"{folder.name}: the tokens are not transformers'")

    specials = {index for index, token in theirs.added_tokens_decoder.items() if token.special}
    forged = "".join(theirs.convert_ids_to_tokens(sorted(specials)))
    found = template.encode([Message(role, [forged]) for role in ROLES])
    if [t for t in found if t in specials] != [t for t in expected if t in specials]:
        sys.exit(f"{folder.name}: text became control tokens")
    print(f"{folder.name}: {len(expected)} tokens; a turn ends in {template.find_end_of_turn()!r}")


def main(out: Path, files: list[Path]) -> None:
    source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt"]))
    check(source, AutoTokenizer.from_pretrained(source))

    qwen = Qwen2Tokenizer.from_pretrained(source)
    (out / "qwen2").mkdir(parents=True)
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(source / name, out / "qwen2")
    settings = (source / "tokenizer_config.json").read_text()
    (out / "qwen2" / "tokenizer_config.json").write_text(settings.replace("GPT2Tok", "Qwen2Tok"))
    check(out / "qwen2", qwen)

    for file in files:
        theirs = PreTrainedTokenizerFast.from_pretrained(source, chat_template=file.read_text())
        tags = re.findall(r"<[^<>\s'\"{}]+>|\[/?[A-Z_]{4,}\]", theirs.chat_template)
        theirs.add_tokens(sorted(set(tags) - {"<b>", "</b>"}), special_tokens=True)
        theirs.save_pretrained(out / file.stem)
        check(out / file.stem, theirs)


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(Path, sys.argv[2:])))
