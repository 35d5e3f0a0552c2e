# REQUIRES: numpy
# RUN: %python %s %t qwen3.5-vision qwen3.5-moe-mlx qwen3.5-moe-fused qwen3-moe-mixed \
# RUN:   step3.5-mlx step3.5-transformers step3.5-transformers-fused qwen3-vl-tower \
# RUN:   internvl-int8 internvl-rms-tower
"""usage: families.py SCRATCH [CASE...]

Qwen3.5, the mixtures of experts and the models that see, against their reference implementations.
By default it runs every case. To compile less, lit leaves some to recurrent.py, experts.py,
*-heads.py and Python/seeing.py, which compare them in the same way.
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
