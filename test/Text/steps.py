# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Each normalizer, pre-tokenizer and pattern against `tokenizers`.

The vocabulary has a token for each byte at the start of a word, and another within one. So the ids
show every byte and every cut.
"""

import io
import unicodedata

from harness import failure
from sentencepiece import SentencePieceTrainer
from texts import make_strings, open_text, sweep
from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

ALPHABET = sorted(p.ByteLevel.alphabet())
WORDS = {word: i for i, word in enumerate([*ALPHABET, *(f"##{c}" for c in ALPHABET), "?!"])}
STRINGS = make_strings(1500, ["<a>", "<b>", "cat", "Dog", " <c> "])


def build(normalizer=None, splitter=None, added=()):
    tokenizer = Tokenizer(models.WordPiece(WORDS, unk_token="?!", max_input_chars_per_word=10**6))
    tokenizer.normalizer = normalizer
    spell = p.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = p.Sequence([splitter, spell] if splitter else [spell])
    tokenizer.add_tokens(list(added))
    return tokenizer, open_text({"tokenizer.json": tokenizer.to_str()})


def check(*parts, strings=STRINGS, **named):
    tokenizer, model = build(*parts, **named)
    for text, expected in zip(strings, tokenizer.encode_batch_fast(strings), strict=True):
        found = model.tokenize(text, special=True)
        assert found == expected.ids, (parts, named, ascii(text), expected.tokens)


def read_character_map():
    """SentencePiece's usual rules: the first long field of its normalizer."""
    file = io.BytesIO()
    options = {"vocab_size": 6, "model_type": "char", "minloglevel": 2}
    SentencePieceTrainer.train(sentence_iterator=iter(["a b"]), model_writer=file, **options)
    rest = file.getvalue().partition(b"nmt_nfkc\x12")[2]
    size = sum((byte & 127) << 7 * place for place, byte in enumerate(rest[:3]))
    return rest[3 : 3 + size]


precompiled = n.Precompiled(read_character_map())
llama = n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")])
for normalizer in (
    *(n.NFC(), n.NFD(), n.NFKC(), n.NFKD(), n.Lowercase(), n.StripAccents(), precompiled, llama),
    *(n.Strip(), n.Strip(left=False), n.Replace(Regex(" {2,}"), " "), n.Replace("it", "")),
    *(n.BertNormalizer(), n.BertNormalizer(lowercase=False), n.BertNormalizer(False, False, True)),
):
    check(normalizer)

PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[\p{Han}]+|[\p{Lu}\p{Lt}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lo}&&[^\p{Han}]]+(?i:'[sdmt])?",
    r"[^\r\n\p{L}]?+\p{L}++e| ?[^\s\p{L}\p{N}]++[\r\n]*|\d{1,2}+\.|\s+$",
    r"t|th|q(u|ui)c?k|\w+?\d|\W{2}|[\w-]\P{L}|\p{^N}(?=\d)|.\x20\x{20}|[(|)\u3000-\u303f]|\p{C}",
]
BEHAVIOURS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
for splitter in (
    *(p.Split(Regex(pattern), "isolated") for pattern in PATTERNS),
    *(p.Split(Regex(r"\s|\d+"), way, invert) for way in BEHAVIOURS for invert in (False, True)),
    *(p.Split(".", "removed"), p.Punctuation(), p.Digits(), p.Digits(individual_digits=True)),
    *(p.Whitespace(), p.WhitespaceSplit(), p.BertPreTokenizer(), p.ByteLevel()),
    *(p.Metaspace(), p.Metaspace(prepend_scheme="never", split=False)),
):
    check(None, splitter)

ADDED = [
    AddedToken("<a>", special=True),
    AddedToken("<a><b>", normalized=False),
    AddedToken("<b>", lstrip=True, normalized=False),
    AddedToken("<c>", rstrip=True, normalized=False),
    AddedToken("cat", single_word=True, normalized=False),
    AddedToken("DOG", normalized=True),
]
first = p.Metaspace(prepend_scheme="first")
for parts in ((), (n.Lowercase(),), (llama,), (None, first), (n.Strip(), first)):
    check(*parts, added=ADDED)

# Unicode.json is what the library says of single characters, so Python's own data checks it too.
known = [c for c in "".join(sweep("{}")) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Co")]
for form in ("NFC", "NFKD"):
    tokenizer, model = build(getattr(n, form)())
    text = "".join(known[:20000]) + "".join(reversed(known[:4000]))
    plain = build()[1].tokenize(unicodedata.normalize(form, text))
    assert [token % 256 for token in model.tokenize(text)] == [token % 256 for token in plain]

for pattern, named in {
    r"(?<=a)b": "a group that starts with (?<",
    r"a(?!bc)": "a lookahead of more than one character",
    r"(a)\1": r"the escape \1",
    r"a*": "a match that may be empty",
    r"\p{Greek}": "the property 'Greek'",
    r"(?i:ss)": "(?i) around 'ss'",
    r"[ab]*a[ab]{16}": "too many states",
}.items():
    _, model = build(None, p.Split(Regex(pattern), "isolated"))
    assert named in model.log and named in failure(model.tokenize, "a"), model.log
_, model = build(n.Nmt())
assert "'normalizer.type' is 'Nmt'" in model.log and "'Nmt'" in failure(model.detokenize, [1])

# A search that would take quadratic time ends with an error.
_, model = build(None, p.Split(Regex("a+b"), "isolated"))
assert "too many steps" in failure(model.tokenize, "a" * 100_000)
