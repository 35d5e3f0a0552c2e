# In every loop nest and at every width, the loops hold their dot products and nothing scalar,
# and the k loops do not spill, but for dotprod's at 3 and 7 bits.
# REQUIRES: numpy
# RUN: %python %s %t

import re

from harness import qfuse, scratch

config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 128}}')
layers = [f"--layer=w{bits}=1001x2048" for bits in range(1, 9)]
layers += [f"--set=w{bits}=bits:{bits}" for bits in range(1, 9)]
layers += ["--layer=odd=1001x1076", "--set=odd=bits:3,group:269"]
layers += ["--layer=usual=1001x2048", "--set=usual=group:64"]

BY_LANE = r"sdot\tv\d+\.4s, v\d+\.16b, v\d+\.4b\[\d\]"
DOTS = {"neon": r"sm(ull|lal)2\t", "dotprod": BY_LANE, "i8mm": r"smmla\t"}
# Narrow loads, bit fields, and moves of single lanes.
SCALAR = r"\t(ldu?rs?[bh]|[us]bfx|[us]mov|ins|tbl|mov\tv\d+\.[bhs]\[)"
RESCALE = r"\tscvtf\t"
SPILL = "Spill|Reload"


def find_loops(function, dot):
    """From each block that holds the dot instruction to the next branch back to it."""
    for block in re.finditer(r"^(\.LBB\w+):.*?(?=^\.LBB|\Z)", function, re.M | re.S):
        loop = re.match(rf".*?[ \t]{re.escape(block[1])}\n", function[block.start() :], re.S)
        if loop and re.search(dot, block[0]):
            yield loop[0]


for variant, many_rows in DOTS.items():
    assembly = qfuse("compile", config, *layers, f"--target=aarch64-{variant}", "--emit=asm").stdout
    nests = re.findall(
        r'^"(\S+\.(?:rows|block|panel)\d+)":(.*?)^\.Lfunc_end', assembly, re.M | re.S
    )
    assert len(nests) >= 9 * 4, variant
    # Only comments tell a spill from a store.
    assert re.search(SPILL, assembly), variant
    k_loops = 0
    for name, function in nests:
        dot = BY_LANE if variant == "i8mm" and name.endswith("rows1") else many_rows
        assert re.search(dot, function), name
        loops = list(find_loops(function, dot))
        assert loops, name
        for loop in loops:
            assert not re.search(SCALAR, loop), name
            # A loop that rescales is the one over groups. Many rows' totals live on the stack.
            is_k_loop = not re.search(RESCALE, loop)
            k_loops += is_k_loop
            if is_k_loop or name.endswith(("rows1", "rows2")):
                spills = len(re.findall(SPILL, loop))
                is_tight = variant == "dotprod" and name.startswith(("u3_", "u7_"))
                assert spills <= is_tight * len(re.findall(dot, loop)) // 3, name
    assert k_loops >= len(nests) // 3, (variant, k_loops)

floats = qfuse(
    "compile", config, layers[3], "--activations=f32", "--target=aarch64-neon", "--emit=asm"
)
panel = re.search(r'\.panel\d+":.*?^\.Lfunc_end', floats.stdout, re.M | re.S)[0]
loop = next(find_loops(panel, r"fmla\tv\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"))
assert not re.search(f"{SPILL}|dup|ld1r", loop)
