# REQUIRES: numpy
# RUN: %python %s %t
"""The comparison with the references notices wrong routing, gates, recurrence and image inputs.

Unbroken, the same cases pass in the other tests.
"""

import re

from harness import compile_decoder, qfuse, scratch
from references import LIMIT, Case, worst_row

# In each, the first match is replaced.
MUTATIONS = {
    "step3.5-mlx": {
        "the router's bias": (r"(qfuse\.add (\S+), .*\n.*qfuse\.top_k) \S+", r"\1 \2"),
        "a head's gate": (r"gate sigmoid", "gate silu"),
        "the experts' clamp": (r"\{limit = 7\.5\S+ : f32\}", ""),
    },
    "qwen3.5-moe-fused": {
        "the shared expert's gate": (r"(qfuse\.repeat .*\n.*gate) sigmoid", r"\1 silu"),
        "attention's gate": (r"(qfuse\.attention .*\n.*gate) sigmoid", r"\1 silu"),
        "the delta net's gate": (r"gate silu( .*\n.*out_proj)", r"gate gelu\1"),
        "the recurrence": (r"(generic .* ins\()%13,", r"\1%5,"),  # The input, less dt_bias.
        "the convolution": (r"(qfuse\.convolve (\S+), .*\n.*activate silu) \S+", r"\1 \2"),
    },
    "qwen3-vl-sdnq": {
        "deepstack": (r"\[64 for 64 every 128\]", "[0 for 64 every 128]"),
        "the axes": (r"axes = array<i32: 0, 1, 2", "axes = array<i32: 0, 2, 1"),
    },
}
for name, mutations in MUTATIONS.items():
    case = Case(name)
    text = qfuse("compile", case.folder, "--stop-after=import").stdout
    for what, (pattern, replacement) in mutations.items():
        mutated, count = re.subn(pattern, replacement, text, count=1)
        assert count == 1, what
        (scratch / "model.mlir").write_text(mutated)
        model = compile_decoder(scratch / "model.mlir", "--activations=f32")
        logits = case.logits(model)[case.expected["rows"]]
        error = worst_row(logits, case.expected["logits"])
        print(f"{what}: {error:.1e}", flush=True)
        assert error > 2 * LIMIT, what
