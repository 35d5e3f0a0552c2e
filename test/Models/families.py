# REQUIRES: numpy
# RUN: %python %s %t qwen3.5-vision qwen3.5-moe-mlx qwen3.5-moe-fused qwen3-moe-mixed \
# RUN:   step3.5-mlx step3.5-transformers step3.5-transformers-fused qwen3-vl-tower \
# RUN:   internvl-int8 internvl-rms-tower
# RUN: %python %s %t gemma4-small gemma4-large gpt-oss gpt-oss-mxfp4 qwen3-vl-moe qwen3-next \
# RUN:   glm4-moe-lite mixtral mixtral-fused mistral3 smollm3 lfm2
"""usage: families.py SCRATCH [CASE...]

The families against their reference implementations. By default it runs every case. To compile
less, lit leaves some to the other tests here and to Python/seeing.py, which compare them in the
same way.
"""

import sys

from harness import compile_decoder
from references import INPUTS, Case

names = sys.argv[2:] or sorted(file.parent.name for file in INPUTS.glob("*/expected.npz"))
assert names, f"{INPUTS} has no cases"
for case in map(Case, names):
    model = compile_decoder(*case.inputs, "--activations=f32", case.outputs)
    case.check(model)
    assert "warning" not in model.log, model.log
