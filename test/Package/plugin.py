# The example's pass builds against the installed libraries, and runs in all three programs.
# REQUIRES: numpy, unsanitized
# RUN: %python %s %t %root %build %cxx

import subprocess
import sys
from pathlib import Path

import numpy as np
from decoders import save_decoder
from harness import compile_decoder, qfuse, scratch
from qfuse import Context

root, tree, compiler = map(Path, sys.argv[2:])
prefix, build = scratch / "prefix", scratch / "build"


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def evaluate(*arguments):
    return Context(compile_decoder(*arguments), 3).eval([1, 2, 3]).logits


run("cmake", "--install", tree, "--prefix", scratch / "elsewhere")
(scratch / "elsewhere").rename(prefix)
flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={compiler}", "-GNinja"]
run("cmake", "-S", root / "examples/plugin", "-B", build, *flags)
run("cmake", "--build", build)
assert (prefix / "include/qfuse/Dialect/Ops.td").is_file()

folder, plugin = save_decoder(scratch / "model", "llama"), build / "CapLogits.so"
load = f"--load-pass-plugin={plugin}"
plain, capped = evaluate(folder), evaluate(folder, load, "--passes-after=fuse=cap-logits")
assert np.abs(plain).max() > 2 and np.allclose(capped, 2 * np.tanh(plain / 2), atol=1e-5)

imported, edited = scratch / "import.mlir", scratch / "edited.mlir"
qfuse("compile", folder, "--stop-after=import", "-o", imported)
for program in ([prefix / "bin/qfuse-opt", load], [build / "cap-opt"]):
    run(
        *program, imported, "--pass-pipeline=builtin.module(cap-logits,qfuse-resolve)", "-o", edited
    )
    assert np.array_equal(evaluate(edited), capped)

for flags, status, message in (
    ([f"--load-pass-plugin={imported}"], 2, "import.mlir"),
    (["--passes-after=fuse=cap-logits"], 2, "cap-logits"),
    (["--passes-after=fuse=cse", "--stop-after=resolve"], 2, "ends before that stage"),
    ([load, "--passes-after=fuze=cap-logits"], 2, "expected STAGE=PASSES"),
    ([load, "--passes-after=schedule=cap-logits"], 1, "before it is scheduled"),
):
    assert message in qfuse("compile", folder, *flags, "-o", scratch / "no.o", status=status).stderr
