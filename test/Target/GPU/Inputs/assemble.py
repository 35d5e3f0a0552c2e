# usage: assemble.py SCRATCH VULKAN_PREFIX FLAGS...
# Compiles for the GPU that FLAGS name, and gives each kernel in the object to its vendor's tool:
# ptxas, which may spill nothing, or spirv-val. SPIRV-Cross turns the kernels for macOS into Metal.

import re
import struct
import subprocess
import sys

from harness import qfuse, scratch

FUNCTION_END = 56
built, source = scratch / "model.o", scratch / "kernel"
qfuse("compile", *sys.argv[3:], "-o", built)
code = built.read_bytes()


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def cut_spirv(start):
    """A module has five words of header, and ends with its one function."""
    end, opcode = start + 20, 0
    while opcode != FUNCTION_END:
        opcode, words = struct.unpack_from("<HH", code, end)
        end += 4 * words
    return code[start:end]


ptx = re.findall(rb"\.version \d[^\0]+", code)
for kernel in ptx:
    source.write_bytes(kernel)
    chip = re.search(rb"\.target (\w+)", kernel)[1].decode()
    report = run("ptxas", "--verbose", f"--gpu-name={chip}", source, "-o", scratch / "cubin")
    assert " 0 bytes stack frame" in report and "Performance Loss" not in report, report
    assert b".extern .func" not in kernel, report

spirv = {cut_spirv(found.start()) for found in re.finditer(b"\3\2\x23\7\0\6\1\0", code)}
for kernel in spirv:
    source.write_bytes(kernel)
    run(f"{sys.argv[2]}/bin/spirv-val", "--target-env", "vulkan1.3", source)
    if any("apple" in flag for flag in sys.argv):
        assert "kernel void" in run("spirv-cross", "--msl", "--msl-version", "30000", source)
assert ptx or spirv
print(len(ptx) + len(spirv), "kernels")
