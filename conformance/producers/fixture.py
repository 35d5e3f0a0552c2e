"""What every fixture starts from, a random float model, and ends with, the expected weights."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 32


def save_float_model(
    folder: Path,
    model_type: str,
    *,
    hidden: int,
    mlp: int,
    layers: int = 1,
    tied: bool = False,
    **more: object,
) -> None:
    """Writes a seeded bf16 model with attention biases, and the tokenizer quantizers ask for."""
    config = AutoConfig.for_model(
        model_type,
        vocab_size=VOCABULARY,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=32,
        max_position_embeddings=128,
        tie_word_embeddings=tied,
        **{"attention_bias": True, **more},
    )
    model = AutoModelForCausalLM.from_config(config)
    # Biases start at 0 and norms at 1, which would hide a reader that drops them.
    random = np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        values = random.normal(1.0 if "norm" in name else 0.0, 0.1, parameter.shape)
        parameter.data = torch.from_numpy(values)
    model.to(torch.bfloat16).save_pretrained(folder)

    words = WordLevel({f"t{i}": i for i in range(VOCABULARY)}, unk_token="t0")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words), eos_token="t2")
    tokenizer.save_pretrained(folder)


def make_calibration() -> list[list[int]]:
    samples: list[list[int]] = np.random.default_rng(0).integers(0, VOCABULARY, (8, 64)).tolist()
    return samples


def weight_of(
    linear: torch.nn.Module, in_features: int, dtype: torch.dtype = torch.float32
) -> torch.Tensor:
    """The [N, K] matrix that a quantized layer multiplies by. Removes the layer's bias."""
    linear.bias = None
    weight: torch.Tensor = linear(torch.eye(in_features, dtype=dtype)).detach().T
    return weight


@dataclass
class Expected:
    """The float32 [N, K] weight of each quantized module, as `package` dequantizes it."""

    package: str
    weights: dict[str, torch.Tensor]
    # The type in which the package computes them.
    rounding: str = "float32"

    def write(self, path: Path, sample: int | None) -> None:
        """A sample is so many evenly spaced rows of each, the first and last among them."""
        tensors = {}
        for name, weight in self.weights.items():
            assert weight.dtype == torch.float32, name
            rows = torch.linspace(0, len(weight) - 1, sample or len(weight)).round().long()
            tensors[f"{name}.rows"] = rows
            tensors[f"{name}.weight"] = weight[rows].contiguous()
        producer = f"{self.package} {version(self.package)}"
        data = save(tensors, metadata={"producer": producer, "rounding": self.rounding})
        # safetensors orders the metadata at random. Sorting the header makes the bytes repeat.
        end = 8 + int.from_bytes(data[:8], "little")
        header = json.dumps(json.loads(data[8:end]), sort_keys=True, separators=(",", ":"))
        path.write_bytes(data[:8] + header.encode().ljust(end - 8) + data[end:])
