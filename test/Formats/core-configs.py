# The five core configs give their known plans, as saved and as pasted.
# REQUIRES: numpy, shared
# RUN: %python %s %t %shared

import re
import sys
from pathlib import Path

from harness import plan, qfuse, scratch

shared = Path(sys.argv[2])
QWEN = ["--model-config", shared / "models/Qwen3-VL-32B-Instruct/config.json"]
FLAGS = [[], QWEN, ["--model=step-3.5-flash"], QWEN, []]
files = sorted((shared / "core").glob("*.json"))
plans = [plan(file, *flags) for file, flags in zip(files, FLAGS, strict=True)]


def select(index, pattern="", quantized=True):
    layers = plans[index]["layers"].values()
    return [v for v in layers if v["quantized"] == quantized and re.search(pattern, v["name"])]


def schemes(layers):
    return {(layer["bits"], layer["group_size"]) for layer in layers}


def size(layers):
    return len(layers), sum(layer["bytes"] for layer in layers)


assert size(select(0)) == (121, 1_700_862_738) and schemes(select(0)) == {(8, -1)}
assert plans[0]["layers"]["language_model.output"]["n"] == 92553

assert size(select(1)) == (564, 19_859_746_560)
assert schemes(select(1, r"blocks\..*linear_fc2")) == {(4, 269)}
assert len(select(1, "lm_head", quantized=False)) == 1

assert len(select(2)) == 36_522 and schemes(select(2)) == {(4, 128)}
assert len(select(2, r"\.experts\.")) == 36_288
assert len(select(2, r"moe\.gate$|share_expert", quantized=False)) == 168
respelled = scratch / "respelled.json"
respelled.write_text(files[2].read_text().replace("moe.share_expert", "share_expert"))
assert plan(respelled, *FLAGS[2]) == plans[2]


def count_ops(*flags):
    generic = ["--stop-after=resolve", "--mlir-print-op-generic"]
    ir = qfuse("compile", files[2], *FLAGS[2], *flags, *generic).stdout
    return len(re.findall(r'^\s*(%\S+ = )?"\w+\.\w+"\(', ir, re.M))


# There is no op for each expert: neither among the layers, nor in the 45 blocks.
for more in ([], ["--set", r"layers\.7\.moe\.experts\.5\.up_proj=bits:3"]):
    layers = count_ops(*more, "--layers-only")
    assert 1000 < layers < 10_000 and 45 * 20 < count_ops(*more) - layers < 45 * 60

assert len(select(3)) == 89 and all("visual" in name for name in plans[3]["layers"])
assert len(select(3, r"blocks\..*linear_fc2", quantized=False)) == 27
assert len(select(3, r"merger.*linear_fc2")) == 4

assert size(select(4, "gate_proj|embed_tokens")) == (25, 283_115_520)
assert size([layer for layer in select(4) if layer["bits"] == 6]) == (162, 869_965_824)
small = shared / "models/Qwen3.5-0.8B/config.json"
assert "1024" in qfuse("plan", files[4], "--model-config", small, status=1).stderr

assert [p["unmatched_rules"] for p in plans] == [[], ["embedding_projection"], [], [], []]
for file, flags, expected in zip(files, FLAGS, plans, strict=True):
    pasted = shared / "core/as-pasted" / (file.stem + ".txt")
    assert plan(pasted, *flags) == expected
    windows = scratch / "windows.txt"
    windows.write_bytes(b"\xef\xbb\xbf" + pasted.read_bytes().replace(b"\n", b"\r\n"))
    assert plan(windows, *flags) == expected
