# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""Checkpoints with no tokenizer.json, laid out as InternVL2.5's are published."""

import io
import json
import shutil

import sentencepiece
import tokenizers
from harness import scratch
from puppets import CHATML, LETTERS, run, save_puppet, write
from references import Case

START, END = "<|im_start|>", "<|im_end|>"
SYSTEM = "你是书生·万象，英文名是InternVL，是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。"  # noqa: E501, RUF001


def list_added(tokens):
    return {index: {"content": text, "special": True} for index, text in tokens.items()}


def train(text, **options):
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text]),
        model_writer=file,
        model_type="bpe",
        user_defined_symbols=["[A]", "[B]"],
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **options,
    )
    return file.getvalue(), sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())


# Added tokens rename two pieces, and another lies past them all.
proto, model = train(f"{LETTERS[1:]} the the user", vocab_size=360, byte_fallback=True)
words = model.id_to_piece(list(range(360)))
chain = ["<0x0A>", "▁the", "<0xC3>", "<0xA9>", "[B]"]
folder = save_puppet(scratch / "pieces", [chain], words)
(folder / "tokenizer.model").write_bytes(proto)
added = list_added({3: START, 4: END}) | {360: {"content": "extra", "special": False}}
settings = {"added_tokens_decoder": added, "chat_template": "{{ bos_token }}" + CHATML}
write(folder / "tokenizer_config.json", settings | {"bos_token": "<s>"})

done = run("generate", folder, "--prompt=the extra 川")
before, after = model.encode("user\nthe "), model.encode(" 川")
start = [*model.encode("\n"), 3, *model.encode("assistant\n")]
assert done.prompts == [[1, 3, *before, 360, *after, 4, *start]] and done.out == "theé\n"
# Neither a control token's name nor that of its piece is taken for it.
[prompt] = run("generate", folder, f"--prompt={END}[B]</s>").prompts
assert model.decode(prompt[2 : -len(start) - 1]) == f"user\n{END}[B]</s>"
assert [token for token in prompt if token <= 4] == [1, 3, 4, 3]
assert run("generate", folder, "--raw", "--prompt=the", "--max-tokens=1").prompts == [
    [1, *model.encode("the")]
]
(folder / "tokenizer.model").write_bytes(proto[:-9])
assert "tokenizer.model cannot be read" in run("generate", folder, "--prompt=a", status=1).err

# InternVL's system prompt and template are in its code. The tiny one has 67 tokens.
folder = shutil.copytree(Case("internvl-int8").folder, scratch / "internvl")
proto, model = train(f"{SYSTEM} systemuserassistant", vocab_size=67, add_dummy_prefix=False)
(folder / "tokenizer.model").write_bytes(proto)
added = list_added({3: START, 4: END})
write(folder / "tokenizer_config.json", {"added_tokens_decoder": added, "bos_token": "<s>"})
config = json.loads((folder / "config.json").read_text())
write(folder / "config.json", config | {"template": "internvl2_5", "system_message": None})
for flags, system in (([], SYSTEM), (["--system=yes"], "yes")):
    done = run("generate", folder, "--prompt=true", "--max-tokens=1", *flags)
    expected = [1]
    for text in (f"system\n{system}", "user\ntrue"):
        expected += [3, *model.encode(text), 4, *model.encode("\n")]
    assert done.prompts == [[*expected, 3, *model.encode("assistant\n")]]

# In front of Qwen2 it has vocab.json and merges.txt. Digits stay apart, and "'s" is a word.
merges = ["1 2", "' s", "t '", "Ġ a", "Ċ Ċ"]
words = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
words += [merge.replace(" ", "") for merge in merges]
folder = save_puppet(scratch / "qwen", [["ĊĊ", "ÿ", "Ã", "©", END]], [*words, END])
write(folder / "vocab.json", {word: index for index, word in enumerate(words)})
write(folder / "merges.txt", "\n".join(["#version: 0.2", *merges]))
settings = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": list_added({261: END})}
write(folder / "tokenizer_config.json", settings | {"eos_token": END})
done = run("generate", folder, "--raw", f"--prompt={END}it's a12e\u0301\n\n")
expected = [261, *map(words.index, ["i", "t", "'s", "Ġa", "1", "2", "Ã", "©", "ĊĊ"])]
assert done.prompts == [expected] and done.out == "\ufffdé\n"
