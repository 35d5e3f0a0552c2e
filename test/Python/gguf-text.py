# REQUIRES: gguf, tokenizers
# RUN: %full-python %s %t
"""A GGUF file alone gives the tokenizer, the template, the stop tokens and the sampling."""

import io
import json

import gguf
import numpy as np
import qfuse
import sentencepiece
import tokenizers
from ggufs import write
from harness import scratch
from PIL import Image
from puppets import CHATML, LETTERS, SPECIAL, WORDS, run, spell
from qfuse.text import Tokenizer
from references import LIMIT, Case, check_fails, worst_row

TEXT = "It's 12345 the  thé 川\n\n  the user's    theme\t<|im_end|> "


def save(name, words, keys, tensors=None, architecture="llama"):
    own = {f"tokenizer.ggml.{key}": value for key, value in words.items()}
    return write(scratch / f"{name}.gguf", tensors or {}, own | keys, architecture)


# Pieces are merged by their scores, as SentencePiece does.
proto = io.BytesIO()
sentencepiece.SentencePieceTrainer.train(
    sentence_iterator=iter([f"{LETTERS[1:]} the the theme    user"]),
    model_writer=proto,
    model_type="bpe",
    vocab_size=380,
    byte_fallback=True,
    normalization_rule_name="identity",
    remove_extra_whitespaces=False,
    allow_whitespace_only_pieces=True,
    minloglevel=2,
)
model, ids = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue()), list(range(380))
words = {"model": "llama", "tokens": model.id_to_piece(ids), "scores": model.get_score(ids)}
words |= {"token_type": [2, 3, 3] + [6] * 256 + [1] * 121, "bos_token_id": 1}
tokenizer = Tokenizer(save("pieces", words, {}))
assert tokenizer.encode_whole([TEXT]) == [1, *model.encode(TEXT)]
assert "".join(tokenizer.decode_stream(model.encode(TEXT))) == TEXT
assert Tokenizer(save("plain", words | {"add_bos_token": False}, {})).before == []

# Pairs of bytes, after the cut that the file names.
trained = tokenizers.ByteLevelBPETokenizer()
trained.train_from_iterator([TEXT] * 3, show_progress=False)
stored = json.loads(trained.to_str())["model"]
words = {"model": "gpt2", "tokens": sorted(stored["vocab"], key=stored["vocab"].get)}
words |= {"merges": [" ".join(pair) for pair in stored["merges"]], "bos_token_id": 0}
tokenizer = Tokenizer(save("pairs", words | {"pre": "gpt-2"}, {}))
assert tokenizer.encode_whole([TEXT]) == trained.encode(TEXT).ids
for name, longest in (("smollm", 1), ("qwen2", 1), ("tekken", 1), ("llama-bpe", 3)):
    tokenizer = Tokenizer(save(name, words | {"pre": name}, {}))
    pieces = [tokenizer.find_text(token) for token in tokenizer.encode(["12345"])]
    assert min(longest, 2) <= max(map(len, pieces)) <= longest, (name, pieces)
    assert "".join(tokenizer.decode_stream(tokenizer.encode([TEXT]))) == TEXT
check_fails("'tokenizer.ggml.pre' is 'new'", Tokenizer, save("new", words | {"pre": "new"}, {}))
check_fails("'tokenizer.ggml.pre' is missing", Tokenizer, save("old", words, {}))
check_fails("is 'bert', expected", Tokenizer, save("bert", words | {"model": "bert"}, {}))
check_fails("token_type' is missing", Tokenizer, save("bad", words | {"model": "llama"}, {}))
check_fails("is 9999, which is no", Tokenizer, save("far", words | {"eos_token_id": 9999}, {}))
check_fails("holds no tokenizer", Tokenizer, save("none", {}, {}))

# After a line's end the model says "ok", and ends its turn.
size = len(WORDS)
head = np.full((size, size), 2.0**-20, np.float32)
for word, following in (("<0x0A>", "o"), ("o", "k"), ("k", "<|im_end|>")):
    head[WORDS.index(following), WORDS.index(word)] = 1
block = {f"attn_{name}": (16, size) for name in "qkv"} | {"attn_output": (size, 16)}
block |= {"ffn_gate": (16, size), "ffn_up": (16, size), "ffn_down": (size, 16)}
floats = {f"blk.0.{name}": np.zeros(shape) for name, shape in block.items()}
floats |= dict.fromkeys(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"], np.ones(size))
floats |= {"token_embd": np.eye(size), "output": head}
tensors = {f"{name}.weight": np.float32(x) for name, x in floats.items()}
keys = {"block_count": 1, "embedding_length": size, "feed_forward_length": 16}
keys |= {"attention.head_count": 1, "attention.key_length": 16, "context_length": 512}
keys |= {"attention.layer_norm_rms_epsilon": 1e-6}
keys = {f"llama.{key}": value for key, value in keys.items()} | {"tokenizer.chat_template": CHATML}
words = {"model": "llama", "tokens": WORDS, "scores": [0.0] * size, "add_space_prefix": False}
words |= {"token_type": [3 if word in SPECIAL else 1 for word in WORDS]}
file = save("puppet", words | {"bos_token_id": 1, "eos_token_id": 2}, keys, tensors)
done = run("chat", file, typed="a<|im_end|>\n")
question = ["<|im_start|>", "user\na", *"<|im_end|>", "<|im_end|>", "\n"]
assert done.out == "ok\n" and done.prompts == [spell(*question, "<|im_start|>", "assistant\n")]
assert qfuse.load(file).stop_tokens == [2, 4]
hot = save("hot", words | {"bos_token_id": 1}, keys | {"general.sampling.temp": 99.0}, tensors)
assert run("generate", hot, "--prompt=a", "--seed=1", "--max-tokens=3").out != "ok\n"

# These cuts take whole words, so a vocabulary of words shows where Python and the object cut.
cuts = {
    "glm4": ["aB", "'s", "123", "4", "c川", "!\n", "/"],
    "gpt-4o": ["a", "B's", "123", "4", "c川", "!\n/"],
    "kimi-k2": ["a", "B's", "123", "4", "c", "川", "!\n", "/"],
}
level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
spelled = {word: level.pre_tokenize_str(word)[0][0] for own in cuts.values() for word in own}
vocabulary = sorted({*level.alphabet(), *spelled.values(), "zz"})
for name, expected in cuts.items():
    own = {"model": "gpt2", "pre": name, "tokens": vocabulary, "merges": ["z z"]}
    file, text = save(name, own, keys, tensors), "".join(expected)
    ids = [vocabulary.index(spelled[word]) for word in expected]
    assert Tokenizer(file).encode([text]) == list(qfuse.load(file).tokenize(text)) == ids, name
own = {"model": "gemma4", "tokens": [*WORDS, "▁a"], "merges": ["▁ a"], "bos_token_id": 1}
expected = [1, WORDS.index("a"), size, WORDS.index("<0x0A>")]
assert Tokenizer(save("gemma4", own, {})).encode_whole(["a a\n"]) == expected

# The tower's file tells how its images are prepared.
case = Case("gguf-qwen3-vl")
reader, tower = gguf.GGUFReader(case.inputs[0]), case.folder / "mmproj.gguf"
keys = {key: own.contents() for key, own in reader.fields.items() if key.startswith("qwen3vl.")}
tensors = {own.name: gguf.dequantize(own.data, own.tensor_type) for own in reader.tensors}
names = [*map(chr, range(0x4E00, 0x4E40)), "<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
words = {"model": "llama", "tokens": names, "scores": [0.0] * 67, "token_type": [1] * 64 + [3] * 3}
words |= {"add_bos_token": False, "add_space_prefix": False, "padding_token_id": 2}
file = save("seeing", words, keys, tensors, "qwen3vl")
Image.fromarray(pixels := case.expected["image1"]).save(image := scratch / "image.png")
model = qfuse.load(file, mmproj=tower, activations="f32", outputs="image,hidden:2")
tokens, mask = (case.expected[f"right-image.{name}"] for name in ("tokens", "mask"))
encoder = qfuse.Encoder(model, file, max_pixels=pixels[..., 0].size, mmproj=tower)
found = encoder.encode(
    np.where(tokens < 0, 66, tokens)[mask == 1], images=[image], length=len(mask)
)
assert worst_row(found.hidden[2], case.expected["right-image.hidden"][0]) <= LIMIT
asked = ["generate", file, f"--prompt={names[5]}", f"--image={image}", "--max-pixels=384"]
assert "images: 6 tokens" in run(*asked, f"--mmproj={tower}", "--max-tokens=1").err
assert "--mmproj names its file" in run(*asked, status=1).err
