"""Runs each fuzz target, from the tests' own inputs. What it finds is left in OUT_DIR.

usage: fuzz.py BIN_DIR OUT_DIR [SECONDS [TARGET...]]
"""

import json
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECKPOINTS = sorted(ROOT.glob("test/Conformance/Inputs/*/model.safetensors"))
SCHEMES = ["skip", "bits:3,group:10,offset:zero", "table:nf4,rank:2,gains", "order,rotation:16"]
SEPARATOR = b"\n====\n"
TEXT = "It's 12 <s>e\u0301\u0323 \u1100\u1161 \uff21\u5c71  ab\r\n abab.".encode()
MESSAGES = [{"role": "user", "content": "a <b>\n", "n": [1, -2.5e-7, None, {"k": True}]}]


def make_tokenizers() -> Iterator[bytes]:
    """Each kind of model, with each kind of step."""
    pattern = {"Regex": r"(?i:'s)|[^\r\p{L}&&\S]?+\p{N}{1,3}|\s+(?!\S)|\w+?$"}
    keys = {"pattern": pattern, "content": "\u2581", "prepend": "a", "replacement": "\u2581"}
    flags = "strip_left strip_right lowercase clean_text handle_chinese_chars add_prefix_space"
    own = keys | dict.fromkeys([*flags.split(), "individual_digits"], True)
    words = {"<unk>": 0, "a": 1, "b": 2, "ab": 3, "##b": 4, "<0x20>": 5}
    rest = {"vocab": words, "unk_token": "<unk>", "byte_fallback": True}
    models = [
        rest | {"merges": ["a b"]},
        rest | {"max_input_chars_per_word": 9, "continuing_subword_prefix": "##"},
        {"vocab": [[word, -score] for word, score in words.items()], "unk_id": 0},
    ]
    normalizers = ["NFC", "Strip", "Replace", "Prepend", "Precompiled", "BertNormalizer"]
    splitters = ["Split", "ByteLevel", "Metaspace", "Digits", "Punctuation", "Whitespace"]
    for model, (first, second) in product(models, zip(normalizers, splitters, strict=True)):
        steps = {"normalizer": own | {"type": first}, "pre_tokenizer": own | {"type": second}}
        added = [{"content": "<s>", "special": True, "lstrip": True, "normalized": first == "NFC"}]
        more = {"added_tokens": added, "decoder": own | {"type": "Metaspace"}, "model": model}
        yield json.dumps(steps | more).encode()
    pieces = b"".join(b"\n%c\n%c%s" % (len(w) + 2, len(w), w) for w in (b"a", b"b", b"ab"))
    character_map = struct.pack("<3I", 8, 0x60 << 10, 0x161) + b"x\0"
    for kind in (1, 2):
        yield pieces + b"\x12\x02\x18%c\x1a\x10\x12\x0e" % kind + character_map


def make_seeds(target: str, tools: Path, out: Path) -> Iterator[bytes]:
    if target == "config":
        yield from map(Path.read_bytes, sorted(ROOT.glob("test/*/Inputs/**/*.json")))
    elif target == "safetensors":
        for file in CHECKPOINTS:
            config = json.loads(file.with_name("config.json").read_text())
            # With no architecture, a change to one tensor gets as far as its codec.
            settings = {key: value for key, value in config.items() if "quant" in key}
            yield json.dumps(settings).encode() + b"\0" + file.read_bytes()
    elif target == "tokenizer":
        yield from (file + SEPARATOR + TEXT for file in make_tokenizers())
    elif target == "template":
        start = b"{% set d = messages[0] %}{% set s = d.content %}{% set people = messages %}"
        for line in (ROOT / "test/Text/templates.py").read_bytes().splitlines():
            if line.startswith((b"{{", b"{%")):
                yield start + line + SEPARATOR + json.dumps(MESSAGES).encode()
    elif target == "gguf":
        yield from map(Path.read_bytes, sorted(ROOT.glob("test/*/Inputs/**/*.gguf")))
        for kind in range(44):
            # One layer of each type, whose blocks fit these bytes.
            header = b"GGUF" + struct.pack("<I3Q", 3, 1, 0, 8) + b"a.weight"
            yield header + struct.pack("<I2QIQ", 2, 256, 2, kind, 0) + bytes(range(1, 60)) * 40
    else:
        for machine in ("x86-64-baseline", "aarch64-neon", "cuda-sm80"):
            for scheme in SCHEMES[: 1 if machine.startswith("cuda") else None]:
                flags = ["--layer=a.{0..1}=17x64+bias", "--layer=b=3x64", f"--set=b={scheme}"]
                flags += ["--model=none", "--random-weights=1", f"--target={machine}"]
                config = ROOT / "test/Formats/Inputs/autoround.json"
                command = [f"{tools}/qfuse", "compile", str(config), "-o", f"{out}/seed.o"]
                subprocess.run([*command, "--set=a=bits:4,group:32", *flags], check=True)
                yield (out / "seed.qfw").read_bytes()


def write_words(file: Path) -> None:
    """The short strings of the readers' sources, which hold all keys and most values."""
    folders = ("Checkpoint", "Formats", "Models", "Text", "Weights")
    text = "".join(f.read_text() for name in folders for f in (ROOT / "lib" / name).glob("*.cpp"))
    words = sorted(set(re.findall(r'"([\w.-]{2,40})"', text, re.ASCII)))
    file.write_text("".join(f'"\\"{word}\\""\n' for word in words))


def fuzz(target: str, tools: Path, out: Path, seconds: str) -> bool:
    corpus, log = out / target, out / f"{target}.log"
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(make_seeds(target, tools, corpus.parent)):
        (corpus / f"seed{index}").write_bytes(seed)
    # A GGUF file that is cut short is refused before its keys are read as a model.
    longest = 1 << (18 if target == "gguf" else 15)
    flags = [f"-max_total_time={seconds}", "-timeout=60", "-rss_limit_mb=4096"]
    flags += [f"-max_len={longest}", f"-dict={out / 'words'}", f"-artifact_prefix={out / target}-"]
    with log.open("w") as stream:
        done = subprocess.run([tools / f"qfuse-fuzz-{target}", *flags, corpus], stderr=stream)
    ends = re.findall(r"^(?:#\d+\tDONE|SUMMARY).*", log.read_text(errors="replace"), re.MULTILINE)
    print(f"{target}: {' '.join(ends)}; see {log}", flush=True)
    return done.returncode == 0


def main(tools: str, out: str, seconds: str = "600", *targets: str) -> None:
    Path(out).mkdir(parents=True, exist_ok=True)
    write_words(Path(out, "words"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(
            lambda target: fuzz(target, Path(tools), Path(out), seconds),
            targets or ("config", "gguf", "safetensors", "template", "tokenizer", "weights"),
        )
    sys.exit(not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
