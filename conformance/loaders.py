"""Has each format's own loader read what `qfuse quantize` writes.

usage: loaders.py OUT_DIR
"""

import json
import subprocess
import sys
from pathlib import Path

from producers import auto_round, mlx_lm, sdnq
from producers.fixture import save_float_model
from safetensors.torch import load_file

WIDTHS = ["q_proj=bits:2", "k_proj=bits:3", "v_proj=bits:8", "o_proj=skip"]
ODD_WIDTHS = ["gate_proj=bits:5,offset:bias", "up_proj=bits:7", "down_proj=bits:6,group:32"]
ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32}
SDNQ = {"quant_method": "sdnq", "minimum_allowed_numel": 0}
CASES = {
    "mlx": ({"quantization": {"bits": 4, "group_size": 64}}, WIDTHS, mlx_lm),
    "symmetric": (ROUND | {"sym": True}, WIDTHS, auto_round),
    "asymmetric": (ROUND | {"sym": False, "packing_format": "auto_round"}, WIDTHS, auto_round),
    "signed": (
        SDNQ | {"weights_dtype": "int4", "quant_embedding": True},
        WIDTHS + ODD_WIDTHS,
        sdnq,
    ),
    "unsigned": (
        SDNQ | {"weights_dtype": "uint4", "group_size": 64},
        [*WIDTHS, "up_proj=bits:1"],
        sdnq,
    ),
}


def main(out: Path) -> None:
    for tied in (False, True):
        source = out / f"float-{tied}"
        save_float_model(source, "llama", hidden=128, mlp=192, tied=tied)
        for case, (config, overrides, producer) in CASES.items():
            policy, folder = out / f"{case}.json", out / f"{case}-{tied}"
            policy.write_text(json.dumps(config))
            flags = [f"--config={policy}", *(f"--set={override}" for override in overrides)]
            if tied and producer is sdnq:
                flags.append("--set=embed=skip")
            subprocess.check_call(["qfuse", "quantize", source, *flags, "-o", folder])
            subprocess.check_call(["qfuse", "dequantize", folder, "-o", out / "ours.safetensors"])
            layers = json.loads(subprocess.check_output(["qfuse", "plan", "--json", folder]))
            quantized = {layer["name"] for layer in layers["layers"] if layer["quantized"]}
            ours, theirs = load_file(out / "ours.safetensors"), producer.dequantize(folder).weights
            if set(theirs) != quantized:
                sys.exit(f"{folder}: the loader differs in {set(theirs) ^ quantized}")
            worst = max(
                float((w - ours[f"{n}.weight"]).norm() / w.norm()) for n, w in theirs.items()
            )
            print(f"{folder.name}: {len(theirs)} layers, worst difference {worst:.1e}")
            if not worst <= 1e-6:
                sys.exit("that is more than rounding to f32")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
