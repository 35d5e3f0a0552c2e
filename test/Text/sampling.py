# REQUIRES: numpy
# RUN: %python %s %t
"""The runtime's sampler, against the chances that its settings should give."""

import ctypes
from ctypes import byref

import numpy as np
from decoders import VOCABULARY, save_decoder
from harness import compile_decoder, failure, scratch
from qfuse import structs

model = compile_decoder(save_decoder(scratch / "llama", "llama"))


def draw(logits, count=1, seen=(), made=0, allowed=None, **settings):
    """The logits start at token 30, so that they lie in two runs of the search for the highest."""
    row = np.full(VOCABULARY, -np.inf, np.float32)
    row[30 : 30 + len(logits)] = logits
    sampling = structs.Sampling(ctypes.sizeof(structs.Sampling))
    model._call("qfuse_model_sampling", model._handle, byref(sampling))
    for name, value in settings.items():
        setattr(sampling, name, value)
    sampler, tokens = ctypes.c_void_p(), np.array(seen, np.int32) + 30
    model._call("qfuse_sampler_create", model._handle, byref(sampling), byref(sampler))
    own = structs.Draw(
        ctypes.sizeof(structs.Draw), row.ctypes.data, tokens.ctypes.data, len(tokens)
    )
    own.made, drawn = made, []
    if allowed is not None:
        mask = np.packbits(np.isin(np.arange(96) - 30, allowed), bitorder="little")
        own.mask = mask.ctypes.data
    for _ in range(count):
        model._call("qfuse_sample", sampler, byref(own))
        drawn.append(own.token - 30)
    model._library.qfuse_sampler_destroy(sampler)
    return drawn


CHANCES = np.array([0.05, 0.5, 0.15, 0.3, 1e-9])
for options, weights in (
    ({"temperature": 0}, [0, 1, 0, 0, 0]),
    ({"temperature": 1}, CHANCES),
    ({"temperature": 0.5}, CHANCES**2),
    ({"temperature": 1, "top_k": 3}, [0, 0.5, 0.15, 0.3, 0]),
    ({"temperature": 1, "top_p": 0.7}, [0, 0.5, 0, 0.3, 0]),
    ({"temperature": 1, "top_p": 0.81}, [0, 0.5, 0.15, 0.3, 0]),
    ({"temperature": 1, "top_p": 0}, [0, 1, 0, 0, 0]),
    ({"temperature": 1, "top_k": 2, "top_p": 0.6}, [0, 1, 0, 0, 0]),
    ({"temperature": 1, "min_p": 0.25}, [0, 0.5, 0.15, 0.3, 0]),
    ({"temperature": 1, "allowed": [0, 2]}, [0.05, 0, 0.15, 0, 0]),
):
    counts = np.bincount(draw(np.log(CHANCES) + 500, 20000, **options), minlength=5)
    assert np.allclose(counts / 20000, weights / np.sum(weights), atol=0.012), (options, counts)
    assert not counts[np.equal(weights, 0)].any()
first, same, other = (draw([0] * 9, 20, temperature=1, seed=seed) for seed in (5, 5, 6))
assert first == same != other

# A repeated token's logit moves away from the top, whatever its sign, and just once.
for logits, seen, best in (([3, 2, 1], [0], 1), ([-2, -3, -5], [0], 1), ([3, 1], [0, 0, -99], 0)):
    assert draw(logits, 2, seen, repetition_penalty=2) == [best] * 2
# The other two count only the answer's tokens.
for made, name, best in ((0, "presence", 0), (2, "presence", 0), (2, "frequency", 1)):
    assert draw([3, 1.5], 2, [0, 0, 0], made, **{f"{name}_penalty": 1}) == [best] * 2
assert draw([3, 1.5], 2, [0], 1, presence_penalty=2) == [1, 1]

assert "not finite" in failure(draw, [1, np.nan])
assert "not finite" in failure(draw, [1, np.inf])
assert "every token is banned" in failure(draw, [1], allowed=[])
assert "temperature" in failure(draw, [1], temperature=np.nan)
assert "token 67" in failure(draw, [1], biases=ctypes.pointer(structs.Bias(67)), bias_count=1)
