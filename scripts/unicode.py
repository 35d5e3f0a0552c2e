"""Writes lib/Text/Unicode.json: what `tokenizers` and Python know of each character.

usage: unicode.py OUTPUT

No one version of Unicode gives the ids of `tokenizers`: its patterns have version 16, its normal
forms 9, and its rules for BERT 8. So this asks the library, a character at a time.
"""

import json
import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

import regex
from tokenizers import Regex, normalizers, pre_tokenizers

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
CATEGORIES = "Cc Cf Co Ll Lm Lo Lt Lu Mc Me Mn Nd Nl No Pc Pd Pe Pf Pi Po Ps Sc Sk Sm So Zl Zp Zs"
SCRIPTS = "Han Hangul Hiragana Katakana"
CLUSTER_BREAKS = "Control Extend L LV LVT Prepend Regional_Indicator SpacingMark T V"
SYLLABLES = range(0xAC00, 0xD7A4)  # A formula decomposes them.
CREDIT = "From the Unicode Character Database, (c) Unicode, Inc., under the Unicode License v3."


def select(test: Callable[[str], object]) -> list[str]:
    return list(filter(test, CHARACTERS))


def match(pattern: str) -> list[str]:
    others = normalizers.Replace(Regex(pattern), "").normalize_str("".join(CHARACTERS))
    return sorted(set(CHARACTERS).difference(others))


def list_sets() -> dict[str, list[str]]:
    def count_words(splitter: pre_tokenizers.PreTokenizer, wanted: int) -> list[str]:
        return select(lambda c: len(splitter.pre_tokenize_str(f"a{c}a")) == wanted)

    def removed_by(normalizer: normalizers.Normalizer) -> list[str]:
        return select(lambda c: not normalizer.normalize_str(c))

    sets = {name: match(rf"\p{{{name}}}") for name in f"{CATEGORIES} {SCRIPTS}".split()}
    sets |= {"space": match(r"\s"), "word": match(r"\w"), "word in class": match(r"[\w]")}
    sets["rust word"] = count_words(pre_tokenizers.Whitespace(), 1)
    sets["rust numeric"] = count_words(pre_tokenizers.Digits(), 3)
    sets["bert punctuation"] = count_words(pre_tokenizers.BertPreTokenizer(), 3)
    sets["bert control"] = removed_by(normalizers.BertNormalizer(True, False, False, False))
    sets["bert accent"] = removed_by(normalizers.BertNormalizer(False, False, True, False))
    sets["accent"] = removed_by(normalizers.StripAccents())
    properties = {f"cluster {name}": f"GCB={name}" for name in CLUSTER_BREAKS.split()}
    properties |= {f"conjunct {name}": f"InCB={name}" for name in ("Consonant", "Extend", "Linker")}
    properties["pictograph"] = "Extended_Pictographic"
    sets |= {name: select(regex.compile(rf"\p{{{own}}}").match) for name, own in properties.items()}
    sets["printable"] = select(str.isprintable)
    sets["cased"] = select(lambda c: c.islower() or c.isupper() or c.istitle())
    # A sigma is final unless a cased letter follows, and the search for one skips these.
    sets["case ignorable"] = select(lambda c: f"aΣ{c}a".lower()[1] != f"aΣ{c}".lower()[1])
    return sets


def list_maps() -> dict[str, dict[str, str]]:
    def changes(change: Callable[[str], str], base: Callable[[str], str] = str) -> dict[str, str]:
        changed = select(lambda c: ord(c) not in SYLLABLES and change(c) != base(c))
        return {c: change(c) for c in changed}

    def is_reordered(mark: str) -> bool:
        return any(decompose(pair) != pair for pair in ("\u0345" + mark, mark + "\u0334"))

    decompose, compose = normalizers.NFD().normalize_str, normalizers.NFC().normalize_str
    maps = {"canonical": changes(decompose)}
    maps["compatible"] = changes(normalizers.NFKD().normalize_str, decompose)
    pairs = {
        c: "".join(chr(int(code, 16)) for code in unicodedata.decomposition(c).split())
        for c in maps["canonical"]
    }
    maps["composed"] = {c: two for c, two in pairs.items() if len(two) == 2 and compose(two) == c}
    marks = select(lambda c: unicodedata.combining(c) and decompose(c) == c and is_reordered(c))
    maps["combining"] = {c: chr(unicodedata.combining(c)) for c in marks}
    maps["lower"] = changes(normalizers.Lowercase().normalize_str)
    return maps | {"upper": changes(str.upper), "title": changes(str.title, str.upper)}


def spell_set(members: Iterable[str]) -> list[int]:
    """The lengths of the gaps and of the runs, in turn."""
    lengths: list[int] = []
    end = 0
    for code in map(ord, members):
        if code > end or not lengths:
            lengths += [code - end, 0]
        lengths[-1] += 1
        end = code + 1
    return lengths


def spell_map(entries: dict[str, str]) -> list[int]:
    """For each key: its distance from the one before, a count, and so many code points."""
    numbers, last = [], 0
    for key, value in entries.items():
        numbers += [ord(key) - last, len(value), *map(ord, value)]
        last = ord(key)
    return numbers


def main(output: str) -> None:
    lists = {name: spell_set(members) for name, members in list_sets().items()}
    lists |= {name: spell_map(entries) for name, entries in list_maps().items()}
    lines = [f'"about": "scripts/unicode.py writes this. {CREDIT}"']
    for name, numbers in lists.items():
        wrapped = textwrap.fill(" ".join(f"{number}," for number in numbers), 120)
        lines.append(f"{json.dumps(name)}: [\n{wrapped.replace(' ', '').rstrip(',')}]")
    Path(output).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
