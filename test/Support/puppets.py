"""A model whose next token depends on the last alone, and the `qfuse` command run on it.

So a test chooses the answer by the prompt's last token, and sees the tokens that the model gets.
"""

import io
import itertools
import json
import os
import string
import sys
import warnings
from types import SimpleNamespace
from unittest import mock

import numpy as np
import qfuse
import tokenizers
from checkpoints import save
from decoders import config_of
from harness import scratch
from qfuse.__main__ import main
from tokenizers import decoders

os.environ["QFUSE_CACHE"] = str(scratch / "cache")
SIZE = 384
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
LETTERS = "▁" + string.ascii_letters + string.digits + string.punctuation
WORDS = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *LETTERS]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write(file, value):
    file.write_text(value if isinstance(value, str) else json.dumps(value))


def save_puppet(folder, chains, words=WORDS, **changes):
    """After a chain's word comes its next. Otherwise, and as a second choice, comes "z"."""
    head = np.full((SIZE, SIZE), 2.0**-20)  # Zeros would look like an unfinished download.
    head[words.index("z")] = 0.5
    for chain in chains:
        for word, following in itertools.pairwise(chain):
            head[words.index(following), words.index(word)] = 1
    block = {"input_layernorm": (SIZE,), "post_attention_layernorm": (SIZE,)}
    block |= {f"self_attn.{name}_proj": (16, SIZE) for name in "qkv"}
    block |= {"self_attn.o_proj": (SIZE, 16), "mlp.down_proj": (SIZE, 16)}
    block |= {"mlp.gate_proj": (16, SIZE), "mlp.up_proj": (16, SIZE)}
    numbers = range(changes.get("num_hidden_layers", 1))
    floats = {
        f"model.layers.{n}.{k}": np.zeros(shape) for k, shape in block.items() for n in numbers
    }
    floats |= {"model.embed_tokens": np.eye(SIZE), "model.norm": np.ones(SIZE), "lm_head": head}
    config = config_of("llama", (1, 1, 16), vocab_size=SIZE, hidden_size=SIZE, rms_norm_eps=1e-6)
    config |= {"intermediate_size": 16, "num_hidden_layers": 1} | changes
    return save(folder, config, {f"{name}.weight": ("BF16", x) for name, x in floats.items()})


def save_tokenizer(folder, added=()):
    """Like Mistral's, it puts a BOS and a space before a text, and falls back to bytes."""
    model = tokenizers.models.BPE({w: i for i, w in enumerate(WORDS)}, [], byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(left=1)])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 1)]
    )
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(list(added))
    tokenizer.save(str(folder / "tokenizer.json"))
    write(folder / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": "</s>"})
    return tokenizer


def spell(*pieces):
    """The ids of words of the vocabulary, and else of text, letter by letter."""
    words = []
    for piece in pieces:
        for word in [piece] if piece in WORDS else piece.replace(" ", "▁"):
            words += [word] if word in WORDS else [f"<0x{byte:02X}>" for byte in word.encode()]
    return list(map(WORDS.index, words))


def run(*arguments, typed="", status=0):
    """In this process. `prompts` has what the context held after each call of several tokens."""
    out, err, held, prompts, evaluate = io.StringIO(), io.StringIO(), [], [], qfuse.Context.eval

    def record(context, tokens, **options):
        held[len(context) :] = map(int, tokens)
        if len(tokens) > 1:
            prompts.append(held.copy())
        return evaluate(context, tokens, **options)

    stdin = io.TextIOWrapper(io.BytesIO(typed.encode(errors="surrogateescape")))
    argv = ["qfuse", *map(str, arguments)]
    with (
        mock.patch.multiple(sys, argv=argv, stdin=stdin, stdout=out, stderr=err),
        mock.patch.object(qfuse.Context, "eval", record),
        warnings.catch_warnings(),
    ):
        try:
            main()
        except SystemExit as end:
            code = end.code or 0
    if isinstance(code, str):
        code, _ = 1, err.write(code)
    assert code == status, (arguments, code, err.getvalue())
    return SimpleNamespace(out=out.getvalue(), err=err.getvalue(), prompts=prompts)
