# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Trained vocabularies of each kind, against `tokenizers` and SentencePiece."""

import io
import json

import sentencepiece
from harness import failure, qfuse, scratch
from qfuse import Model
from texts import make_strings, open_text
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
CORPUS = make_strings(1500, seed=1)
STRINGS = [*make_strings(3000, SPECIAL), "the" * 3000, " " * 5000]


def train(model, trainer, splitter, decoder, changes=None, **options):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoder
    options |= {"special_tokens": SPECIAL, "show_progress": False}
    tokenizer.train_from_iterator(CORPUS, trainer(**options))
    saved = json.loads(tokenizer.to_str())
    saved["model"] |= changes or {}
    if saved["model"].get("byte_fallback"):
        words = saved["model"]["vocab"]
        if isinstance(words, dict):
            words |= {word: len(words) + index for index, word in enumerate(BYTES[:240])}
        else:
            words += [[word, -20.0] for word in BYTES[:240]]
    return json.dumps(saved)


spell = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
bert = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
marks = pre_tokenizers.Metaspace(), decoders.Metaspace()
steps = [decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(left=1)]
whole = pre_tokenizers.Metaspace(split=False), decoders.Sequence(steps)
few = {"vocab_size": 1500, "limit_alphabet": 400}
fallback = {"byte_fallback": True, "fuse_unk": True}
for saved in (
    train(models.BPE(), trainers.BpeTrainer, *spell, vocab_size=2000),
    train(models.BPE(), trainers.BpeTrainer, *spell, {"ignore_merges": True, "merges": []}),
    train(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, *whole, **few),
    train(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, *whole, fallback, **few),
    train(models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer, *bert, **few),
    train(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer, bert[0], None),
    train(models.Unigram(), trainers.UnigramTrainer, *marks, unk_token="<unk>"),
    train(models.Unigram(), trainers.UnigramTrainer, *marks, fallback, unk_token="<unk>"),
):
    tokenizer, model = Tokenizer.from_str(saved), open_text({"tokenizer.json": saved})
    for text, expected in zip(STRINGS, tokenizer.encode_batch_fast(STRINGS), strict=True):
        assert model.tokenize(text, special=True) == expected.ids, (ascii(text), saved[-200:])
        # A cut through a character leaves bytes that are none.
        for ids in (expected.ids, expected.ids[1::2]):
            assert model.detokenize(ids) == tokenizer.decode(ids, False), (ascii(text), ids)
        assert not {1, 2} & set(model.tokenize(text))

# A control token may be a piece of the model too, and the normalizer may lead to its spelling.
pieces = [("<unk>", 0), ("<s>", 0), *((letter, -5) for letter in "<s>")]
tokenizer = Tokenizer(models.Unigram(pieces, 0))
tokenizer.normalizer = normalizers.NFKC()
tokenizer.add_special_tokens(["<s>"])
model = open_text({"tokenizer.json": "\ufeff" + tokenizer.to_str()})
assert model.tokenize("<s>", special=True) == [1]
assert model.tokenize("s<s>s\uff1cs>") == [3, 2, 3, 4, 3, 2, 3, 4]
assert "not UTF-8" in failure(model.tokenize, "\ud800")
assert "outside the vocabulary" in failure(model.detokenize, [67])

identity = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
for options in (
    {"model_type": "unigram"},
    {"model_type": "bpe", "add_dummy_prefix": False},
    {"model_type": "bpe", "byte_fallback": True, "user_defined_symbols": ["fox", "1"], **identity},
    {"model_type": "unigram", "byte_fallback": True, "user_defined_symbols": ["fox"], **identity},
):
    file = io.BytesIO()
    options |= {"vocab_size": 1200, "character_coverage": 0.98, "hard_vocab_limit": False}
    lines = [line.encode("latin-1", "ignore").decode("latin-1") for line in CORPUS]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=file, minloglevel=2, **options
    )
    theirs = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    model = open_text({"tokenizer.model": file.getvalue()})
    for text in make_strings(3000):
        assert model.tokenize(text) == theirs.encode(text), (options, ascii(text))
        if options.get("byte_fallback"):
            assert model.detokenize(theirs.encode(text)) == text.replace("▁", " ")
model = open_text({"tokenizer.model": file.getvalue()[:-9]})
assert "tokenizer.model: cut short" in model.log and "cut short" in failure(model.tokenize, "a")
pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
assert "LFS" in open_text({"tokenizer.json": pointer}).log
assert "no tokenizer" in failure(open_text({}).tokenize, "a")
qwen = {"tokenizer_config.json": '{"tokenizer_class": "Qwen2Tokenizer"}', "vocab.json": "{}"}
assert failure(open_text(qwen).render, []).startswith("merges.txt: ")  # With no folder's name.

# The tables are checked at their first use, and packing a weights file keeps them.
model = open_text({"tokenizer.json": tokenizer.to_str()})
weights, other = model.path.with_suffix(".qfw"), scratch / "other.so"
other.hardlink_to(model.path)
qfuse("pack", weights, "--for", other)
stored = weights.read_bytes()
assert other.with_suffix(".qfw").read_bytes() == stored
other.with_suffix(".qfw").write_bytes(stored[:-40] + bytes([stored[-40] ^ 1]) + stored[-39:])
assert "is damaged" in failure(Model(other, name="host").tokenize, "s")
assert "the tokenizer" in qfuse("verify", other.with_suffix(".qfw"), status=1).stderr
other.with_suffix(".qfw").write_bytes(stored[:-1])
assert "truncated" in failure(Model, other, name="host")
