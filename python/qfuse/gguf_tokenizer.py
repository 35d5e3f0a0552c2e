"""The tokenizer that a GGUF file holds."""

from dataclasses import dataclass
from pathlib import Path

import tokenizers
from tokenizers import AddedToken, decoders, models, normalizers, processors

from .errors import Error
from .gguf import Keys, read_keys
from .vocabularies import Tokenizers, assemble_byte_pairs, match_words

_NORMAL, _UNKNOWN, _CONTROL, _ADDED = 1, 2, 3, 4  # In `token_type`.
_NAMED = {"bos": "bos", "eos": "eos", "pad": "padding", "unk": "unknown"}


@dataclass(frozen=True)
class _Cut:
    """How text is cut into words: by each pattern in turn."""

    patterns: list[str]
    is_composed: bool = False  # Whether the text is made NFC first.
    takes_whole_words: bool = False  # Whether a word that is a token skips the merges.
    has_bos: bool = False  # Unless the file says.


_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2 = r"'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_LLAMA3 = match_words(digits=3)
_CLITIC = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"


def _match_cased(ending: str, digits: int, breaks: str, limit: str = "") -> str:
    """Words that a capital starts anew. `limit` narrows their letters."""
    lead, caseless = r"[^\r\n\p{L}\p{N}]?", r"\p{Lm}\p{Lo}\p{M}" + limit
    upper, lower = rf"[\p{{Lu}}\p{{Lt}}{caseless}]", rf"[\p{{Ll}}{caseless}]"
    words = f"{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}"
    return rf"{words}|\p{{N}}{{1,{digits}}}| ?[^\s\p{{L}}\p{{N}}]+[{breaks}]*|{_SPACES}"


_TEKKEN, _GPT4O = _match_cased("", 1, r"\r\n/"), _match_cased(_CLITIC, 3, r"\r\n/")
_KIMI = r"\p{Han}+|" + _match_cased(_CLITIC, 3, r"\r\n", r"&&[^\p{Han}]")
_DEEPSEEK = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES,
]
# A file only names its cut, in `tokenizer.ggml.pre`.
_CUTS = {
    name: cut
    for names, cut in {
        "gpt-2 olmo": _Cut([_GPT2]),
        "smollm starcoder refact command-r exaone minerva-7b": _Cut([r"\p{N}", _GPT2]),
        "llama-bpe llama3 llama-v3 falcon3 lfm2": _Cut([_LLAMA3], False, True, has_bos=True),
        "glm4": _Cut([_LLAMA3], takes_whole_words=True),
        "gpt-4o": _Cut([_GPT4O], takes_whole_words=True),
        "kimi-k2": _Cut([_KIMI], takes_whole_words=True),
        "dbrx smaug-bpe": _Cut([_LLAMA3]),
        "qwen2 deepseek-r1-qwen": _Cut([match_words()], is_composed=True),
        "qwen35": _Cut([match_words(letters=r"\p{L}\p{M}")], is_composed=True),
        "tekken pixtral": _Cut([_TEKKEN], takes_whole_words=True, has_bos=True),
        "deepseek-v3": _Cut(_DEEPSEEK),
    }.items()
    for name in names.split()
}


def _assemble_pieces(keys: Keys, ids: dict[str, int]) -> tokenizers.Tokenizer:
    """SentencePiece joins any two neighbours that make a token, the best score first. Runs of
    spaces have equal scores, and grow from the left, as here when the longest comes first."""
    joinable = [text for text, token in ids.items() if keys["token_type"][token] == _NORMAL]
    merges = [
        (text[:cut], text[cut:])
        for text in sorted(joinable, key=lambda text: (-keys["scores"][ids[text]], -len(text)))
        for cut in range(len(text) - 1, 0, -1)
        if text[:cut] in ids and text[cut:] in ids
    ]
    return _assemble_spaced(keys, ids, merges, int(keys.get("add_space_prefix", True)))


def _assemble_spaced(
    keys: Keys, ids: dict[str, int], merges: list[tuple[str, str]], lead: int
) -> tokenizers.Tokenizer:
    """The text is one word, with marks for its spaces, and `lead` more before it."""
    unknown = keys["tokens"][keys.get("unknown_token_id", 0)]
    tokenizer = tokenizers.Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    steps = [normalizers.Prepend("▁")] * lead + [normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    back = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*back, decoders.Strip(" ", left=lead)])
    return tokenizer


def _assemble(path: Path, keys: Keys) -> tokenizers.Tokenizer:
    texts, kind = keys["tokens"], keys["model"]
    ids = {text: token for token, text in enumerate(texts)}
    if kind == "llama":
        tokenizer, has_bos = _assemble_pieces(keys, ids), True
    elif kind == "gemma4":
        pairs = [merge.partition(" ")[::2] for merge in keys["merges"]]
        tokenizer, has_bos = _assemble_spaced(keys, ids, pairs, 0), True
    elif kind != "gpt2":
        expected = "'gpt2', 'llama' or 'gemma4'"
        raise Error(f"{path}: 'tokenizer.ggml.model' is '{kind}', expected {expected}")
    elif cut := _CUTS.get(keys.get("pre", "")):
        merges = [tuple(merge.split(" ")) for merge in keys["merges"]]
        model = models.BPE(ids, merges, ignore_merges=cut.takes_whole_words)
        tokenizer, has_bos = assemble_byte_pairs(model, cut.patterns, cut.is_composed), cut.has_bos
    else:
        found = f"'{keys['pre']}'" if "pre" in keys else "missing"
        raise Error(
            f"{path}: 'tokenizer.ggml.pre' is {found}, so qfuse cannot tell how text is cut into "
            f"words\nnote: it knows {', '.join(sorted(_CUTS))}"
        )
    tokenizer.add_tokens(
        [
            AddedToken(text, normalized=False, special=own != _ADDED)
            for text, own in zip(texts, keys.get("token_type", []), strict=False)
            if own in (_UNKNOWN, _CONTROL, _ADDED)
        ]
    )
    ends = {
        name: keys[f"{name}_token_id"]
        for name, default in (("bos", has_bos), ("eos", False))
        if keys.get(f"add_{name}_token", default)
    }
    single = [name for name in ("bos", "$A", "eos") if name in ends or name == "$A"]
    tokenizer.post_processor = processors.TemplateProcessing(single, None, list(ends.items()))
    return tokenizer


def read_tokenizer(path: Path) -> tuple[Tokenizers, Keys]:
    """The vocabulary, and the settings as tokenizer_config.json has them."""
    keys = read_keys(path, "tokenizer.ggml.")
    if "tokens" not in keys:
        raise Error(f"{path} holds no tokenizer")
    settings = {}
    for name, own in _NAMED.items():
        if (token := keys.get(f"{own}_token_id")) in range(len(keys["tokens"])):
            settings[f"{name}_token"] = keys["tokens"][token]
        elif token is not None:
            raise Error(f"{path}: 'tokenizer.ggml.{own}_token_id' is {token}, which is no token")
    try:
        vocabulary = Tokenizers(_assemble(path, keys))
    except Error:
        raise
    except KeyError as error:
        raise Error(f"{path}: 'tokenizer.ggml.{error.args[0]}' is missing") from error
    except Exception as error:  # The library raises nothing narrower.
        raise Error(f"{path}: its tokenizer cannot be read: {error}") from error
    template = read_keys(path, "tokenizer.").get("chat_template")
    return vocabulary, settings | {"chat_template": template}
