# A forward pass over tables and sides equals the one over the same weights as floats.
# REQUIRES: numpy
# RUN: %python %s %t %S/Inputs

import json
import sys
from pathlib import Path

import numpy as np
from checkpoints import save
from harness import compile_decoder, dequantize, distance, scratch
from qfuse import Context

TOKENS = np.arange(21) * 5 % 32
for name in ("sdnq-options", "gptq-act-order", "compressed-tensors-float", "bitsandbytes-nf4"):
    folder = Path(sys.argv[2], name)
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    floats = {n: ("F32", t) for n, t in dequantize(folder).items() if not n.endswith("_scale")}
    dense = compile_decoder(save(scratch / name, config, floats))
    exact = Context(dense, 32).eval(TOKENS, all_logits=True).logits

    for activations, limit in (("f32", 1e-3), ("int8", 3e-2)):
        context = Context(compile_decoder(folder, f"--activations={activations}"), 32)
        found = [context.eval(some, all_logits=True).logits for some in np.split(TOKENS, [19, 20])]
        assert distance(np.concatenate(found), exact) <= limit, (name, activations)
