# REQUIRES: numpy
# RUN: %python %s %t
"""Hidden states, padding, positions and embeddings, against transformers."""

import numpy as np
from checkpoints import load_tensors, save
from decoders import CONFIGS, EXPECTED, MASK, POSITIONS, TOKENS, make, save_decoder
from harness import compile_decoder, distance, plan, qfuse, scratch
from qfuse import Context

expected, tokens = np.load(EXPECTED), TOKENS[: len(MASK)]
hidden, logits = expected["padded-hidden"], expected["padded-logits"]
folder = save_decoder(scratch / "llama", "llama")
# The first rows see nothing at all, and transformers leaves their values open.
seeing = slice(3, None)


def check(found, wanted):
    assert max(map(distance, found[seeing], wanted[seeing])) <= 5e-3
    assert np.isfinite(found).all()


model = compile_decoder(folder, "--activations=f32", "--outputs=hidden:-1,logits,hidden:0,hidden:2")
assert model.hidden_states == [3, 0, 2]
mixed = np.where(np.arange(len(tokens)) % 2, tokens, -1)
odd_rows_unused = np.where(mixed[:, None] < 0, hidden[0], np.nan)
for ids, embeddings in ((tokens, None), (None, hidden[0]), (mixed, odd_rows_unused)):
    output = Context(model, 64).eval(
        ids, embeddings=embeddings, positions=POSITIONS, mask=MASK, all_logits=True
    )
    check(output.logits, logits)
    for index, state in output.hidden.items():
        check(state, hidden[index])

# The mask of an earlier call still holds.
context = Context(model, 64)
context.eval(tokens[:-1], positions=POSITIONS[:-1], mask=MASK[:-1])
last = context.eval(tokens[-1:], positions=POSITIONS[-1:], mask=MASK[-1:])
assert distance(last.logits[0], logits[-1]) <= 5e-3

# What no output needs is neither packed nor required.
names = set(plan(folder, "--outputs=hidden:1")["layers"])
assert {name.split(".")[2] for name in names - {"model.embed_tokens"}} == {"0"} and len(names) == 8
floats = make("llama").floats
needed = {
    name.removeprefix("model."): ("F32", values)
    for name, values in floats.items()
    if name.startswith(("model.embed", "model.layers.0."))
}
encoder = save(scratch / "encoder", CONFIGS["llama"], needed)
assert len(load_tensors(encoder / "model.safetensors")) < len(floats) / 2
for source in (folder, encoder):
    short = compile_decoder(source, "--activations=f32", "--outputs=hidden:1")
    assert not short.has_logits
    check(Context(short, 64).eval(tokens, positions=POSITIONS, mask=MASK).hidden[1], hidden[1])
    assert b"layers.1." not in short.path.with_suffix(".qfw").read_bytes()

only_embeddings = compile_decoder(folder, "--outputs=hidden:0")
assert distance(Context(only_embeddings, 64).eval(tokens).hidden[0], hidden[0]) <= 1e-6

for flags, status, message in (
    (["--outputs=hidden:4"], 1, "has the hidden states 0 to 3, and not 4"),
    (["--outputs=hidden"], 2, "expected a list such as"),
    (["--outputs=logits", "--only=mlp"], 1, "--outputs needs a forward pass"),
):
    assert message in qfuse("compile", folder, *flags, "-o", scratch / "a.o", status=status).stderr
