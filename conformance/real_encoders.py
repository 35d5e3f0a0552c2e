"""Holds real encoders to sentence-transformers: as floats, at 8 bits, and from GGUF files.

usage: real_encoders.py OUT_DIR

QFUSE_LLAMA_CPP names llama.cpp's source.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import qfuse
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
POLICY = Path(__file__).parents[1] / "examples" / "8bit.json"
# From Debian's base-files.
TEXTS = [Path("/usr/share/common-licenses", name) for name in ("GPL-3", "Apache-2.0")]
QUERIES = [
    "May I charge money for copies of the program?",
    "What happens to my patents if I contribute?",
    "Is there any warranty?",
    "How do I lose my rights under the license?",
    "Do I have to publish the source of my changes?",
    "Can I use the name of the project for my product?",
    "Who pays for damages?",
    "What if a court forbids me to follow these terms?",
]
FLOAT_LIMIT, LEAST_CORRELATION = 5e-3, 0.995


def search(embed: Any, passages: list[str]) -> Any:
    return embed(QUERIES) @ embed(passages).T


def compare(name: str, found: Any, expected: Any, is_float: bool) -> bool:
    """Both have a score for each query and passage."""
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    correlation = min(spearmanr(*pair).statistic for pair in zip(found, expected, strict=True))
    best, wanted = (np.argsort(-scores)[:, :5] for scores in (found, expected))
    firsts, shared = (
        (best[:, 0] == wanted[:, 0]).sum(),
        sum(map(len, map(np.intersect1d, best, wanted))),
    )
    print(
        f"{name}: error {error:.1e}, least rank correlation {correlation:.4f}, "
        f"{firsts} of {len(best)} first, {shared} of {best.size} in the first five",
        flush=True,
    )
    is_near = error < FLOAT_LIMIT if is_float else correlation > LEAST_CORRELATION
    return bool(firsts == len(best) and is_near)


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    paragraphs = "\n\n".join(file.read_text() for file in TEXTS).split("\n\n")
    passages = [" ".join(own.split()) for own in paragraphs if len(own) > 200]
    print(f"{len(QUERIES)} queries over {len(passages)} passages")
    converter = Path(os.environ["QFUSE_LLAMA_CPP"], "convert_hf_to_gguf.py")
    command: list[Any] = [converter, qfuse.find_checkpoint(EMBEDDER), "--outtype=q8_0"]
    subprocess.run([sys.executable, *command, "--outfile", gguf := out / "q8_0.gguf"], check=True)
    kinds: dict[str, Any] = {"float": {"activations": "f32"}, "8 bits": {"config": POLICY}}

    expected, passes = search(SentenceTransformer(EMBEDDER).encode, passages), True
    for kind, options in kinds.items():
        found = search(qfuse.load(EMBEDDER, **options).embed, passages)
        passes &= compare(f"embedder, {kind}", found, expected, kind == "float")
    passes &= compare("embedder, Q8_0", search(qfuse.load(gguf).embed, passages), expected, False)

    reference = CrossEncoder(RERANKER)
    expected = np.array([reference.predict([(own, p) for p in passages]) for own in QUERIES])
    for kind, options in kinds.items():
        model = qfuse.load(RERANKER, **options)
        found = np.array([model.rerank(query, passages) for query in QUERIES])
        passes &= compare(f"reranker, {kind}", found, expected, kind == "float")
    sys.exit(not passes)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
