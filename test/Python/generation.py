# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""generation_config.json, a context that fills up, and the windows of perplexity."""

import json

from harness import scratch
from puppets import WORDS, run, save_puppet, save_tokenizer, spell, write

chains = [[":", *"ABCD", "<|im_end|>"], ["z", "y", "</s>"]]
folder = save_puppet(scratch / "model", chains, max_position_embeddings=40)
save_tokenizer(folder)
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' if m.role != 'assistant' }}{{ m.content }}"
    "{{ {'user': ':', 'assistant': '<|im_end|>'}[m.role] }}{% endfor %}"
)
write(folder / "chat_template.jinja", TEMPLATE)


def chat(*lines, status=0):
    typed = "\ufeff" + "\r\n".join(lines)
    return run("chat", folder, "--system=S", typed=typed, status=status)


def history(*questions):
    turns = [["<|im_start|>", question, ":ABCD", "<|im_end|>"] for question in questions]
    return spell("<|im_start|>", "S", *(piece for turn in turns for piece in turn))[:-5]


# The system prompt and the last turns stay. The third answer is under way when room runs out.
done = chat("a" * 8, "bb", "c" * 10, "d", "e" * 20)
assert done.out == "ABCD\n" * 5 and "sees the turns from number 2 on" in done.err
assert done.prompts[2] == history("a" * 8, "bb", "c" * 10)
assert done.prompts[3] == history("bb", "c" * 10) + spell("ABC")
assert done.prompts[-1] == history("e" * 20)
# A line that cannot be answered costs nothing else.
done = chat("a", "x" * 40, "\udcff", "b", status=1)
assert done.out == "ABCD\n" * 2 and done.prompts[-1] == history("a", "b")
assert "has 44 tokens, and the context has room for 40" in done.err and "not UTF-8" in done.err

# Only --context reaches past the model's positions, and not without a word.
assert "--context" in run("generate", folder, "--prompt", "x" * 40, status=1).err
done = run("generate", folder, "--prompt", "x" * 40, "--context=50")
assert done.out == "ABCD\n" and done.err.count("past the 40 positions") == 1
assert "positions" not in run("generate", folder, "--prompt=x", "--context=50").err

# Every window starts with the BOS, and by default fits the model.
write(scratch / "text.txt", "x" * 45 + "</s>")
done = run("perplexity", folder, "--text", scratch / "text.txt", "--json")
assert done.prompts == [spell("<s>", " " + "x" * 37), spell("<s>", "x" * 7 + "</s")]
assert json.loads(done.out)["tokens"] == 50


def generate(settings, *flags, status=0):
    write(folder / "generation_config.json", settings)
    return run("generate", folder, "--prompt=x", *flags, status=status)


# At this temperature the second choice would often be drawn, but for min_p.
settings = {"do_sample": True, "top_k": -1, "temperature": 20, "min_p": 0.9, "max_new_tokens": 3}
settings |= {"num_beams": 1, "bad_words_ids": None, "pad_token_id": 5, "_from_model_config": True}
done = generate(settings | {"no_repeat_ngram_size": 3, "typical_p": 0.5})
reported = [line.split("'")[1] for line in done.err.splitlines() if line.startswith("warning")]
assert done.out == "ABC\n" and reported == ["no_repeat_ngram_size", "typical_p"]
assert run("generate", folder, "--prompt=x", "--min-p=0", "--seed=1").out != "ABC\n"

A, C = WORDS.index("A"), WORDS.index("C")
settings = {"suppress_tokens": [C, 9999], "begin_suppress_tokens": [A], "min_new_tokens": 3}
assert generate(settings).out == "zyzy\n"
write(folder / "chat_template.jinja", TEMPLATE + "A")
assert generate(settings).out == "Bzy\n"
write(folder / "chat_template.jinja", TEMPLATE)
assert generate({"stop_strings": ["BD", "CD"], "max_length": 9}).out == "AB\n"
assert "room for 9" in run("generate", folder, "--prompt", "x" * 9, status=1).err
error = generate({"top_p": "high"}, status=1).err
assert "generation_config.json: 'top_p' is \"high\", expected a number" in error

# By default the context grows as far as the model allows.
folder = save_puppet(scratch / "long", chains, max_position_embeddings=20_000)
save_tokenizer(folder)
write(folder / "chat_template.jinja", TEMPLATE)
done = chat("a", "b" * 16400)
assert done.out == "ABCD\n" * 2 and done.prompts[-1] == history("a", "b" * 16400)
