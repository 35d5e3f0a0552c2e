"""Troublesome text, Jinja as transformers sets it up, and objects that hold a tokenizer."""

import functools
import itertools
import json
import random
import re
from datetime import datetime

import jinja2.sandbox
from decoders import save_decoder
from harness import qfuse, scratch
from qfuse import Model

EVERY_CHARACTER = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
BLOCKS = [
    (0x00, 0x7F),
    (0x80, 0x24F),
    (0x300, 0x36F),  # Combining marks.
    (0x370, 0x6FF),
    (0x900, 0xEFF),
    (0x1100, 0x11FF),  # Hangul's letters.
    (0x1E00, 0x218F),
    (0x3000, 0x33FF),
    (0x4E00, 0x4EFF),
    (0xAC00, 0xAC40),
    (0xFB00, 0xFFFF),
    (0x1F1E6, 0x1F1FF),  # Flags.
    (0x1F300, 0x1FAFF),
    (0x10000, 0x1FFFF),
    (0xE000, 0x10FFFF),
]
SCRAPS = [
    *("the", "quick", "Brown", "fox", "IT'S", "it's", "we'LL", "I'\u017f", "don't"),
    *("1", "22", "333", "4444", "3.14", "...", "##", "_", "\u2581"),
    *(" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\0", "\u00a0", "\u2028"),
    *("\u200d", "\ufe0f", "\ufeff", "\ufffd", "\u00ad", "\u0130", "\u00df", "\u212a", "\u03a3"),
    *("e\u0301", "a\u0323\u0307", "a\u0307\u0323", "\u212b", "\u1100\u1161\u11a8", "\uac00\u11a8"),
    *("\u0915\u094d\u0937", "\u0600", "\uff76\uff9e", "\U00011935\U00011930", "\u0344", "\ufb01"),
    "\U0001f468\u200d\U0001f469\u200d\U0001f467",
    "\u00a9\u200d\u00ae",
]


def make_strings(count, more=(), seed=0):
    """`more` are other scraps, such as the spellings of added tokens."""
    draw = random.Random(seed)

    def make_scrap():
        if draw.random() < 0.5:
            return draw.choice(more if more and draw.random() < 0.15 else SCRAPS)
        low, high = draw.choice(BLOCKS)
        return "".join(chr(draw.randint(low, high)) for _ in range(draw.randint(1, 4)))

    return ["".join(make_scrap() for _ in range(draw.randint(0, 14))) for _ in range(count)]


def sweep(around="a{}1 "):
    """Every character, among others."""
    for start in range(0, len(EVERY_CHARACTER), 4096):
        yield "".join(map(around.format, EVERY_CHARACTER[start : start + 4096]))


@functools.cache
def compile_jinja(source):
    def refuse(message):
        raise jinja2.TemplateError(message)

    def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
        return json.dumps(value, ensure_ascii=ensure_ascii, **options)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = to_json
    environment.globals["raise_exception"] = refuse
    environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return environment.from_string(re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source))


_numbers = itertools.count()


@functools.cache
def _compile_host():
    folder = save_decoder(scratch / "host", "llama")
    qfuse("compile", folder, "-o", scratch / "host.so")
    return folder


def open_text(files):
    """A tiny model whose weights were packed beside these files. `log` has the warnings."""
    host, folder = _compile_host(), scratch / f"text{next(_numbers)}"
    folder.mkdir()
    for file in host.iterdir():
        (folder / file.name).symlink_to(file)
    for name, contents in files.items():
        (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    (library := folder / "host.so").hardlink_to(scratch / "host.so")
    log = qfuse("pack", folder, "--for", library).stderr
    model = Model(library, 1)
    model.log, model.path = log, library
    return model
