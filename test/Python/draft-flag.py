# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""`--draft` gives the same answers with each kind of draft, and refuses one that cannot serve."""

import os
import re
import shutil

from decoders import save_decoder
from harness import scratch
from numbered import WORDS, add_tokenizer
from puppets import run, write
from references import Case

os.environ["HF_HUB_OFFLINE"] = "1"
llama = add_tokenizer(save_decoder(scratch / "llama", "llama"))
qwen, stripped = (
    add_tokenizer(shutil.copytree(Case(name).folder, scratch / name))
    for name in ("qwen3.5-mtp", "qwen3.5-mlx")
)
for folder in (llama, qwen):
    write(folder / "generation_config.json", {"min_new_tokens": 20})


def command(name, folder, *flags, status=0):
    flags = ["--prompt=w5 w6 w5 w6", *flags] if name == "generate" else flags
    flags = ["--activations=f32", "--max-tokens=20", *flags]
    return run(name, folder, *flags, typed="w5 w6\nw9\n", status=status)


# The policy names a delta net, which neither the head nor the draft model has.
write(scratch / "policy.json", {"quantization": {"bits": 4, "group_size": 32}})
policy = ["--config", scratch / "policy.json", "--set", "linear_attn=bits:8"]
for arguments, drafts in (
    (["generate", llama], ["ngram"]),
    (["chat", qwen, *policy], ["mtp", llama]),
):
    plain = command(*arguments)
    assert len(plain.out.split()) > 10 and "draft:" not in plain.err
    for draft in drafts:
        done = command(*arguments, "--draft", draft)
        assert re.search(r"/s; draft: \d+ of [1-9]\d* accepted; ended by", done.err), done.err
        assert done.out == plain.out


def refusal(folder, draft):
    return command("generate", folder, "--draft", draft, status=1).err


assert "no prediction heads in this architecture" in refusal(llama, "mtp")
assert "has no tensors of prediction head 1" in refusal(stripped, "mtp")
assert "--draft takes ngram, mtp or a model" in refusal(llama, "ngrams")
add_tokenizer(stripped, [*WORDS[:9], "other", *WORDS[10:]])
assert "its token 9 is 'other', expected 'w9'" in refusal(llama, stripped)
