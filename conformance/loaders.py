"""Has each format's own loader read what `qfuse quantize` writes.

usage: loaders.py OUT_DIR
"""

import json
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from producers import auto_round, compressed_tensors, gptqmodel, mlx_lm, sdnq
from producers.fixture import save_float_model
from safetensors.torch import load_file

LIMITS = {"float32": 1e-6, "float16": 2**-11}
WIDTHS = ["q_proj=bits:2", "k_proj=bits:3", "v_proj=bits:8", "o_proj=skip"]
ODD_WIDTHS = ["gate_proj=bits:5,offset:bias", "up_proj=bits:7", "down_proj=bits:6,group:32"]
ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 32}
GPTQ = ROUND | {"quant_method": "gptq"}
SDNQ = {"quant_method": "sdnq", "minimum_allowed_numel": 0}
WEIGHTS = {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 32}}
COMPRESSED = {"quant_method": "compressed-tensors", "config_groups": {"all": WEIGHTS}}
CASES = {
    "mlx": ({"quantization": {"bits": 4, "group_size": 64}}, WIDTHS, mlx_lm),
    "symmetric": (ROUND | {"sym": True}, WIDTHS, auto_round),
    "asymmetric": (ROUND | {"sym": False, "packing_format": "auto_round"}, WIDTHS, auto_round),
    "gptq": (GPTQ, WIDTHS, gptqmodel),
    "gptq-zeros": (GPTQ | {"sym": False, "checkpoint_format": "gptq_v2"}, WIDTHS, gptqmodel),
    "compressed": (COMPRESSED, [*WIDTHS[2:], "q_proj=bits:2,offset:zero"], compressed_tensors),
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


def check(source: Path, folder: Path, flags: list[str], producer: ModuleType) -> None:
    floats = folder.with_name("ours.safetensors")
    subprocess.check_call(["qfuse", "quantize", source, *flags, "-o", folder])
    subprocess.check_call(["qfuse", "dequantize", folder, "-o", floats])
    layers = json.loads(subprocess.check_output(["qfuse", "plan", "--json", folder]))
    quantized = {layer["name"] for layer in layers["layers"] if layer["quantized"]}
    ours: dict[str, Any] = {}
    theirs = producer.dequantize(folder)
    for name, tensor in load_file(floats).items():
        module = name.removesuffix(".weight")
        stack = enumerate(tensor if tensor.ndim == 3 else [])
        ours |= {module: tensor} | {f"{module}[{index}]": expert for index, expert in stack}
    if set(theirs.weights) != quantized:
        sys.exit(f"{folder}: the loader differs in {set(theirs.weights) ^ quantized}")
    worst = max(float((w - ours[n]).norm() / w.norm()) for n, w in theirs.weights.items())
    print(f"{folder.name}: {len(quantized)} layers, worst difference {worst:.1e}")
    if not worst <= LIMITS[theirs.rounding]:
        sys.exit(f"that is more than rounding to {theirs.rounding}")


def check_budgets(out: Path) -> None:
    source, experts = out / "float-False", out / "float-experts"
    for name, producer in (("gptq", gptqmodel), ("compressed-tensors", compressed_tensors)):
        check(source, out / f"budget-{name}", ["--budget=8bpw", f"--format={name}"], producer)
    keys: dict[str, Any] = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    save_float_model(experts, "qwen3_moe", hidden=128, mlp=64, attention_bias=False, **keys)
    # mlx-lm wants two keys under their older names.
    config = json.loads((experts / "config.json").read_text())
    (experts / "config.json").write_text(json.dumps(config | keys | {"rope_theta": 1e4}))
    check(experts, out / "budget-mlx", ["--budget=5bpw"], mlx_lm)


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
            check(source, folder, flags, producer)
    check_budgets(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
