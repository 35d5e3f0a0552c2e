"""Makes tiny random models, quantizes them, and has their reference implementations run them.

For every case, OUT_DIR/NAME is the checkpoint and OUT_DIR/NAME/expected.npz its inputs and results,
which test/Support/references.py describes. The folder is replaced if it exists.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import mlx.core as mx
import numpy as np
import torch
from families import (
    converted,
    decoders,
    gemma,
    heads,
    internvl,
    qwen3_moe,
    qwen3_vl,
    qwen35,
    step35,
)
from families.converted import convert
from families.running import Results

# Each writes a checkpoint into a new folder, and may use the working directory as it likes.
CASES: dict[str, Callable[[Path], Results]] = {
    "qwen3.5-mlx": qwen35.by_mlx,
    "qwen3.5-vision": qwen35.with_tower,
    "qwen3.5-moe-mlx": qwen35.experts_by_mlx,
    "qwen3.5-moe-fused": qwen35.fused_experts,
    "qwen3.5-mtp": heads.qwen_dense,
    "qwen3.5-moe-mtp": heads.qwen_experts,
    "qwen3-moe-mixed": qwen3_moe.mixed_widths,
    "step3.5-autoround": step35.by_auto_round,
    "step3.5-mlx": step35.by_mlx,
    "step3.5-transformers": partial(step35.by_transformers, original_names=True),
    "step3.5-transformers-fused": partial(step35.by_transformers, original_names=False),
    "step3.5-mtp": heads.step,
    "qwen3-vl-sdnq": qwen3_vl.by_sdnq,
    "qwen3-vl-tower": qwen3_vl.tower_alone,
    "internvl-int8": internvl.int8,
    "internvl-rms-tower": internvl.rms_tower,
    "gemma3": gemma.gemma3,
    "gemma4-small": partial(gemma.gemma4, is_small=True),
    "gemma4-large": partial(gemma.gemma4, is_small=False),
    "gemma4-experts": gemma.gemma4_experts,
    "gpt-oss": decoders.gpt_oss,
    "gpt-oss-mxfp4": decoders.gpt_oss_mxfp4,
    "qwen3-vl-moe": decoders.qwen3_vl_moe,
    "qwen3-next": decoders.qwen3_next,
    "deepseek-v3": decoders.deepseek_v3,
    "glm4-moe-lite": decoders.glm4_moe_lite,
    "glm4-moe": decoders.glm4_moe,
    "mixtral": decoders.mixtral,
    "mixtral-fused": decoders.mixtral_fused,
    "mistral3": decoders.mistral3,
    "phi3": decoders.phi3,
    "granite": decoders.granite,
    "smollm3": decoders.smollm3_sliding,
    "lfm2": decoders.lfm2,
    "gpt2": decoders.gpt2_scaled,
    "gguf-gemma3": convert(partial(gemma.gemma3, as_converted=True)),
    "gguf-gemma4-small": convert(partial(gemma.gemma4, is_small=True, hidden=16)),
    "gguf-gemma4-large": convert(partial(gemma.gemma4, is_small=False, hidden=16)),
    "gguf-gemma4-experts": convert(gemma.gemma4_experts),
    "gguf-gpt-oss": convert(decoders.gpt_oss_mxfp4),
    "gguf-qwen3-vl-moe": convert(decoders.qwen3_vl_moe),
    "gguf-qwen3-next": convert(decoders.qwen3_next, None, "--no-nextn"),
    "gguf-deepseek-v3": convert(decoders.deepseek_v3),
    "gguf-glm4-moe": convert(decoders.glm4_moe),
    "gguf-mixtral": convert(decoders.mixtral),
    "gguf-mistral3": convert(decoders.mistral3),
    "gguf-phi3": convert(decoders.phi3),
    "gguf-granite": convert(decoders.granite),
    "gguf-smollm3": convert(decoders.smollm3),
    "gguf-lfm2": convert(decoders.lfm2),
    "gguf-gpt2": convert(decoders.gpt2),
    "gguf-llama": convert(converted.llama, "LlamaForCausalLM"),
    "gguf-qwen3": convert(converted.qwen3, "Qwen3ForCausalLM"),
    "gguf-qwen3-moe": convert(converted.qwen3_moe, "Qwen3MoeForCausalLM"),
    "gguf-qwen3-vl": convert(converted.qwen3_with_tower, "Qwen3VLForConditionalGeneration"),
    "gguf-qwen3.5": convert(
        converted.qwen35_with_tower, "Qwen3_5ForConditionalGeneration", "--no-nextn"
    ),
    "gguf-qwen3.5-moe": convert(
        qwen35.fused_experts, "Qwen3_5MoeForCausalLM", "--no-nextn", "--fuse-gate-up-exps"
    ),
    "gguf-step3.5-mtp": convert(converted.step_with_heads, "Step3p5ForCausalLM"),
    "gguf-qwen3.5-mtp": convert(heads.qwen_dense, "Qwen3_5ForConditionalGeneration"),
    "gguf-internvl": convert(internvl.floats, "InternVLChatModel"),
}
KEPT_FILES = ("config.json", "*quant*_config.json", "*.safetensors", "*.gguf")


def produce(name: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        checkpoint = Path(scratch, "checkpoint")
        expected = CASES[name](checkpoint)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for pattern in KEPT_FILES:
            for file in checkpoint.glob(pattern):
                shutil.copyfile(file, folder / file.name)
    np.savez_compressed(folder / "expected.npz", **expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", metavar="OUT_DIR", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"of {', '.join(CASES)}")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"unknown case '{unknown[0]}', expected one of {', '.join(CASES)}")

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    mx.disable_compile()
    for name in args.names or CASES:
        produce(name, args.out_dir.resolve() / name)


if __name__ == "__main__":
    main()
