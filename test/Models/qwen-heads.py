# REQUIRES: numpy
# RUN: %python %s %t
"""Qwen3.5's prediction head, and the models and flags that have none."""

from decoders import save_decoder
from harness import scratch
from prediction import check_heads, refusal
from references import Case

for case in map(Case, ("qwen3.5-mtp", "gguf-qwen3.5-mtp", "qwen3.5-moe-mtp")):
    check_heads(case)

llama = save_decoder(scratch / "llama", "llama")
assert "no prediction heads in this architecture" in refusal(llama, "--mtp=1")
assert "has no prediction heads" in refusal(llama, "--outputs=logits,mtp")
assert "no tensors of prediction head 1" in refusal(Case("qwen3.5-mlx").folder, "--mtp=1")
assert "from 1" in refusal(case.folder, "--mtp=0", status=2)
assert "does not go with" in refusal(case.folder, "--mtp=1", "--layers-only", status=2)
assert "--mtp needs a forward pass" in refusal(case.folder, "--mtp=1", "--model=none")
