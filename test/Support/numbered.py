"""A tokenizer for the tiny models, which spells the token N as wN."""

import tokenizers
from puppets import write

WORDS = ["<user>", "<assistant>", "<end>", *(f"w{index}" for index in range(3, 67))]
# It starts an answer in a way that it leaves out of the history.
TEMPLATE = (
    "{% for m in messages %}{{ '<%s>' % m.role if m.role != 'system' }} {{ m.content }} <end> "
    "{% endfor %}{% if add_generation_prompt %}<assistant> w7{% endif %}"
)


def add_tokenizer(folder, words=WORDS):
    vocabulary = tokenizers.models.WordLevel({word: index for index, word in enumerate(words)})
    tokenizer = tokenizers.Tokenizer(vocabulary)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    write(folder / "tokenizer_config.json", {"chat_template": TEMPLATE})
    return folder
