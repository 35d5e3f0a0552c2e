# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""The object's own chat, on a model whose answer follows from the prompt's last token."""

import ctypes
import shutil

import qfuse
from harness import compile_decoder, failure, scratch
from puppets import CHATML, WORDS, save_puppet, save_tokenizer, spell, write
from qfuse import Thought, structs
from references import Case

END = "<|im_end|>"
CHAINS = [
    ["<0x0A>", "H", "i", "<0xC3>", "<0xA9>", "<0xFF>", "<s>", "!", END],
    ["?", "<think>", "▁", "t", "u", "</think>", "<0x20>", "O", "K", "<|im_start|>", END],
]
# The variable `lead` ends the prompt, and so chooses the answer.
TEMPLATE = CHATML + "{{ '<think>' if opens else lead }}"
folder = save_puppet(scratch / "puppet", CHAINS, max_position_embeddings=512)
save_tokenizer(folder)


def open_puppet(template=TEMPLATE, **generation):
    write(folder / "chat_template.jinja", template)
    write(folder / "generation_config.json", generation)
    return compile_decoder(folder)


def user(text):
    return {"role": "user", "content": text}


def finish(answer):
    assert "".join(answer) == answer.text
    return answer


model = open_puppet()
answer = model.chat([user(END)])
assert list(answer) == ["H", "i", "é", "\ufffd", "!"] and answer.ending == "stop token"
prompt = spell("<|im_start|>", "user\n<", "|im_end|>", END, "\n", "<|im_start|>", "assistant\n")
assert model.render_tokens([user(END)]) == prompt
assert (answer.prompt_tokens, answer.reused_tokens, answer.answer_tokens) == (len(prompt), 0, 7)

# The next prompt shares all but the stray byte and what follows it.
answer = finish(model.chat([user(END), {"role": "assistant", "content": answer.text}, user("b")]))
assert answer.reused_tokens == len(prompt) + 4 and answer.text == "Hié\ufffd!"

for options, text, ending in (
    ({"max_tokens": 3}, "Hi\ufffd", "max tokens"),
    ({"stop": ["!", "ié"]}, "H", "stop string"),
    ({"stop": "iéx"}, "Hié\ufffd!", "stop token"),
    ({"bias": {WORDS.index("i"): -99}, "max_tokens": 3}, "Hzz", "max tokens"),
    ({"min_tokens": 9, "max_tokens": 9}, "Hié\ufffd!zz", "max tokens"),
    ({"context": len(model.render_tokens([user("a")])) + 1}, "Hi", "no room"),
):
    answer = finish(model.chat([user("a")], **options))
    assert (answer.text, answer.ending) == (text, ending), (options, vars(answer))

# A thought is kept apart, whether the model or the prompt opens it. No stop string ends it.
for variables in ({"lead": "?"}, {"opens": True}):
    answer = model.chat([user("a")], variables=variables, thoughts=True, stop="u")
    pieces = list(answer)
    assert [piece for piece in pieces if isinstance(piece, Thought)] == ["t", "u"], pieces
    assert (answer.thought, answer.text) == ("tu", "OK<|im_start|>")
assert "".join(model.chat([user("a")], variables={"opens": True}, max_tokens=2)) == ""

# Old turns go when the context is full, also within an answer, and the system prompt stays.
history = [{"role": "system", "content": "S"}]
for turn in range(30):
    history += [user(f"{turn:02}"), {"role": "assistant", "content": "Hi"}]
history.pop()
sizes = [len(model.render_tokens([history[0], *history[1 + 2 * n :]])) for n in range(30)]
answer = finish(model.chat(history, context=200))
assert sizes[answer.dropped_turns] == answer.prompt_tokens <= 150 < sizes[answer.dropped_turns - 1]
answer = finish(model.chat(history, context=sizes[0] + 2))
assert answer.text == "Hié\ufffd!" and answer.dropped_turns > 0
assert "room for 20" in failure(list, model.chat([user("a" * 99)], context=20))
assert "no role" in failure(model.chat, [{"content": "a"}])
assert "top_p" in failure(model.chat, [user("a")], top_p=2)
assert "context must have" in failure(model.chat, [user("a")], context=2**40)
assert "'top_k' cannot be 1.5" in failure(model.chat, [user("a")], top_k=1.5)
parts = [{"type": "text", "text": text} for text in (END[:4], END[4:])]
assert finish(model.chat([user(parts)])).prompt_tokens == len(prompt)
assert "no images" in failure(list, model.chat([user([{"type": "image"}])]))
assert "no message" in failure(list, model.chat([]))

# Two answers at once have a context each, and a seed decides an answer.
hot = {"temperature": 9, "max_tokens": 30, "top_k": 0}
answers = [model.chat([user("a")], seed=seed, **hot) for seed in (1, 1, 2)]
list(zip(*answers, strict=False))
for answer in answers:
    list(answer)
first, same, other = (answer.text for answer in answers)
assert first == same != other

# In C the chat keeps its own answers, with the control tokens that the model made.
chat, piece = ctypes.c_void_p(), structs.Piece(ctypes.sizeof(structs.Piece))
options = structs.ChatOptions(ctypes.sizeof(structs.ChatOptions), variables=b'{"lead": "K"}')
model._call("qfuse_chat_create", model._handle, ctypes.byref(options), ctypes.byref(chat))
model._call("qfuse_chat_add", chat, b"user", b"a" * 600)
assert "room for 512" in failure(model._call, "qfuse_chat_next", chat, ctypes.byref(piece))
assert "at byte 1" in failure(model._call, "qfuse_chat_add", chat, b"user", b"a\xff")
lengths = []
for _ in range(2):
    model._call("qfuse_chat_add", chat, b"user", b'"\\\n')
    for _ in range(2):
        model._call("qfuse_chat_next", chat, ctypes.byref(piece))
    lengths.append(piece.prompt_tokens)
assert piece.ending == 1 and lengths[1] - lengths[0] == lengths[0] - 1 + len(["start", END, "\n"])
model._library.qfuse_chat_destroy(chat)

# The checkpoint's defaults, a template that needs typed parts, and one whose turns end in text.
model = open_puppet(max_new_tokens=4, begin_suppress_tokens=spell("H"), stop_strings="zzzzz")
assert "".join(model.chat([user("a")])) == "zzzz"
assert finish(model.chat([user("a")], max_tokens=9)).ending == "stop string"
model = open_puppet(
    "{% for m in messages if m.role != 'system' %}{{ m.content[0].text }}é\n{% endfor %}"
)
answer = finish(model.chat([user("abc")]))
assert answer.text == "Hi" and answer.prompt_tokens == len(spell(" abcé\n"))
assert "leaves the system's" in failure(list, model.chat([history[0], user("a")]))

# A recurrent model goes back to the end of the last question, and answers as a fresh one does.
source = shutil.copytree(Case("qwen3.5-mlx").folder, scratch / "recurrent")
words = {word: index for index, word in enumerate("?abcdefghijklmnopqrstuvwxyz")}
saved = {"model": {"type": "BPE", "vocab": words, "merges": []}, "decoder": {"type": "Fuse"}}
write(source / "tokenizer.json", saved)
template = "{% for m in messages %}{{ m.content }}{% endfor %}{{ 'xy' if add_generation_prompt }}"
write(source / "chat_template.jinja", template)
model, options = compile_decoder(source), {"max_tokens": 12, "min_tokens": 12, "temperature": 0}
finish(model.chat([user("abcde")], **options))
longer = [user("abcde"), {"role": "assistant", "content": "fg"}, user("hi")]
answer = finish(model.chat(longer, **options))
assert model.state_bytes and answer.reused_tokens == 5
assert answer.text == "".join(qfuse.Model(model.path).chat(longer, **options)) != ""
