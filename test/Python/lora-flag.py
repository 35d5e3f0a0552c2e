# REQUIRES: tokenizers
# RUN: env QFUSE_CACHE=%t/cache %full-python %s %t
"""--lora in the text commands and in a chat, on a model whose adapter changes one word."""

import numpy as np
import qfuse
from checkpoints import save_tensors
from harness import scratch
from puppets import CHATML, SIZE, WORDS, run, save_puppet, save_tokenizer, write

folder = save_puppet(scratch / "puppet", [["<0x0A>", "H", "i", "<|im_end|>"], ["o", "<|im_end|>"]])
save_tokenizer(folder)
write(folder / "chat_template.jinja", CHATML)
(adapter := scratch / "santa").mkdir()
write(adapter / "adapter_config.json", {"r": 1, "lora_alpha": 2})
down, up = (np.eye(SIZE)[[WORDS.index(word)]] for word in "Ho")
factors = {"lm_head.lora_A.weight": ("BF16", down), "lm_head.lora_B.weight": ("BF16", up.T)}
save_tensors(adapter / "adapter_model.safetensors", factors)
write(text := scratch / "text.txt", "\nHo")

flags = folder, "--lora", adapter
assert run("generate", *flags, "--prompt=Hello").out == "Ho\n"
assert run("chat", *flags, typed="Hello\nAgain\n").out == "Ho\nHo\n"
write(other := scratch / "other.txt", "\nHi")
likely, unlikely = (
    run("perplexity", *flags, "--text", own).out.split()[1] for own in (text, other)
)
assert float(likely) < float(unlikely) / 2
assert "one --lora" in run("chat", *flags, "--lora=x", status=2).err

# The same entry of the cache serves, and a chat never reuses another adapter's tokens.
model = qfuse.load(folder, lora=adapter, outputs="logits")
assert model.adapters == ["santa"] and len(list((scratch / "cache").glob("*/model.so"))) == 1
for name, expected, reuses in (..., "Ho", False), ("santa", "Ho", True), (None, "Hi", False):
    answer = model.chat([{"role": "user", "content": "Hello"}], adapter=name)
    assert "".join(answer) == expected and bool(answer.reused_tokens) == reuses
assert "".join(model.chat([{"role": "user", "content": "Hello"}], context=99)) == "Ho"
