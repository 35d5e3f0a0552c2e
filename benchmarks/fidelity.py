"""Holds qfuse and llama.cpp to a float64 run of the same GGUF file, of Llama's architecture.

Both engines also tokenize the text. It fails if their tokens differ, or if qfuse is the farther.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
import qfuse
from numpy.typing import NDArray
from qfuse.text import Tokenizer

Doubles = NDArray[np.float64]
ROOT = Path(__file__).resolve().parents[1]
# Prose, tables and code, and what they lack.
FILES = ["README.md", "docs/performance.md", "python/qfuse/processor.py", "lib/Quant/Table.cpp"]
ODD_TEXT = (
    " It's 3.14159\u00b2, isn't it?\r\n\r\n\t\u00e9t\u00e9 \U0001f98a\u200d \u0436\u0443\u043a   "
)


def run_in_doubles(file: Path, tokens: list[int]) -> Doubles:
    reader = gguf.GGUFReader(file)
    tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in reader.tensors}

    def get(key: str) -> Any:
        return reader.fields[f"llama.{key}"].contents()

    def read(name: str) -> Doubles:
        return np.asarray(gguf.dequantize(tensors[name].data, tensors[name].tensor_type), float)

    def normalize(x: Doubles, name: str) -> Doubles:
        mean = np.mean(x * x, axis=1, keepdims=True)
        return np.asarray(x / np.sqrt(mean + get("attention.layer_norm_rms_epsilon")) * read(name))

    count, size, heads = len(tokens), get("rope.dimension_count"), get("attention.head_count")
    rates = get("rope.freq_base") ** -(np.arange(0, size, 2) / size)
    rates /= read("rope_freqs") if "rope_freqs" in tensors else 1
    turns = np.exp(1j * np.outer(np.arange(count), rates))

    def project(x: Doubles, name: str, turn: NDArray[np.complex128] | int = 1) -> Doubles:
        own = (x @ read(name).T).reshape(count, -1, size).swapaxes(0, 1)
        own = (own.copy().view(np.complex128) * turn).view(np.float64)
        return own.repeat(heads // len(own), axis=0)

    x = read("token_embd")[tokens]
    for block in (f"blk.{index}." for index in range(get("block_count"))):
        y = normalize(x, block + "attn_norm")
        queries, keys = (project(y, block + name, turns) for name in ("attn_q", "attn_k"))
        scores = np.where(np.tri(count), queries @ keys.swapaxes(1, 2) / size**0.5, -np.inf)
        y = np.exp(log_softmax(scores)) @ project(y, block + "attn_v")
        x += y.swapaxes(0, 1).reshape(count, -1) @ read(block + "attn_output").T
        y = normalize(x, block + "ffn_norm")
        gates, ups = (y @ read(block + name).T for name in ("ffn_gate", "ffn_up"))
        x += (gates * (1 + np.tanh(gates / 2)) / 2 * ups) @ read(block + "ffn_down").T
    return normalize(x, "output_norm") @ read("output" if "output" in tensors else "token_embd").T


def log_softmax(x: Doubles) -> Doubles:
    x = x - x.max(axis=-1, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(axis=-1, keepdims=True)))


def compare(file: Path, text: str, count: int) -> bool:
    rival = llama_cpp.Llama(str(file), n_ctx=count, logits_all=True, verbose=False)
    tokens = Tokenizer(file).encode_whole([text])
    is_same = tokens == rival.tokenize(text.encode())
    print(f"{file.name}: {len(tokens)} tokens, {'the same' if is_same else 'DIFFERENT'}")
    rival.eval(tokens := tokens[:count])
    ours = qfuse.Context(qfuse.load(file), count).eval(tokens, all_logits=True).logits
    exact, distances = run_in_doubles(file, tokens), []
    for name, logits in (("qfuse", ours), ("llama.cpp", rival.scores[:count])):
        distances.append(np.linalg.norm(logits - exact) / np.linalg.norm(exact))
        right, own = log_softmax(exact), log_softmax(logits.astype(np.float64))
        divergence = (np.exp(right) * (right - own)).sum(axis=1).mean()
        print(f"  {name:10} relative error {distances[-1]:.4f}, KL divergence {divergence:.5f}")
    return bool(is_same and distances[0] < distances[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE.gguf")
    parser.add_argument("--tokens", type=int, default=128, help="whose logits are compared")
    options = parser.parse_args()
    text = "".join((ROOT / name).read_text(encoding="utf-8") for name in FILES) + ODD_TEXT
    results = [compare(file, text, options.tokens) for file in options.files]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
