"""What this machine can run."""

import re
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo").read_text()
CPU_FLAGS = frozenset(CPU_INFO.split())
# The instruction sets that it has, best first.
FLAGS = {
    "amx": "amx_int8",
    "avx512": "avx512_vnni",
    "avx512bw": "avx512bw",
    "avxvnni": "avx_vnni",
    "avx2": "avx2",
}
ISAS = [isa for isa, flag in FLAGS.items() if flag in CPU_FLAGS]
if "avx512" in ISAS:
    ISAS.remove("avx512bw")  # It is only for CPUs that lack VNNI.


def is_native(isa: str) -> bool:
    """For the best instruction set, every engine is built for this very CPU."""
    return isa == "host" or isa == ISAS[0]


def qfuse_target(isa: str) -> str:
    return "host" if is_native(isa) else f"x86-64-{isa}"


def describe_cpu() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)", CPU_INFO, re.M))
    return f"{fields['model name']}, family {fields['cpu family']}, model {fields['model']}"
