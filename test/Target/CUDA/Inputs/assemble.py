# usage: assemble.py SCRATCH FLAGS...
# Has ptxas assemble the PTX in the object for each target; none may spill.

import re
import subprocess
import sys

from harness import qfuse, scratch

for chip in (80, 90):
    built, ptx = scratch / "model.o", scratch / "kernels.ptx"
    qfuse("compile", *sys.argv[2:], f"--target=cuda-sm{chip}", "-o", built)
    ptx.write_bytes(re.search(rb"\.version \d[^\0]+", built.read_bytes())[0])
    command = ["ptxas", "--verbose", f"--gpu-name=sm_{chip}", ptx, "-o", scratch / "kernels.cubin"]
    report = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=True).stderr
    frames = re.findall(r"Function properties for (\w+)\s+(\d+) bytes stack frame", report)
    assert len(frames) == ptx.read_text().count(".entry") > 0, report
    spilling = [(name, size) for name, size in frames if size != "0"]
    assert not spilling, (chip, spilling)
