# REQUIRES: numpy
# RUN: env QFUSE_TEST_GPU=cuda-sm90 %python %s %t
"""A decoding step is one graph, with six launches for each block, that reads the weights once."""

import ctypes
import json

from decoders import config_of
from harness import SIMULATOR, compile_decoder, scratch
from qfuse import Context, eval_greedy

policy, shape = scratch / "policy.json", scratch / "llama.json"
policy.write_text('{"quantization": {"bits": 4, "group_size": 128}}')


def measure(blocks):
    """The launches of a step, the bytes that it reads of the weights, and those of their file."""
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": blocks}
    shape.write_text(json.dumps(config_of("llama", (8, 2, 128), **sizes)))
    model = compile_decoder(policy, f"--model-config={shape}", "--random-weights=1")
    context, counts = Context(model, 4096), (ctypes.c_uint64 * 4)()
    for token in (1, 2):
        eval_greedy([(context, [token])])
        ctypes.CDLL(str(SIMULATOR)).qfuse_simulator_count(counts)
    launches, graphs, allocations, read = counts
    assert (graphs, allocations) == (1, 0)
    return launches, read, model.path.with_suffix(".qfw").stat().st_size


one, two = measure(1), measure(2)
launches, read, stored = (more - less for less, more in zip(one, two, strict=True))
print(
    f"a block: {launches} launches, reading {read} bytes of {stored}; the rest: {one[0] - launches}"
)
assert launches <= 6
# Each strip of q, k, v and the gate also reads the gains of the norm before it, but from L2.
gains = 4 * 1024 * (1024 + 256 + 256 + 2048) // 16
assert stored <= read <= stored + gains
