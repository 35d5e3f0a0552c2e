# The example builds against the installed package, and again just when its model changes.
# REQUIRES: numpy, unsanitized
# RUN: %python %s %t %root %build

import json
import shutil
import subprocess
import sys
from pathlib import Path

from decoders import save_decoder
from harness import compile_decoder, scratch
from qfuse import Context

root, tree = map(Path, sys.argv[2:])
prefix, build = scratch / "prefix", scratch / "build"


def cmake(*arguments):
    return subprocess.run(
        ["cmake", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def compiles_again():
    return "Compiling the model" in cmake("--build", build)


cmake("--install", tree, "--prefix", scratch / "elsewhere")
(scratch / "elsewhere").rename(prefix)
folder = save_decoder(scratch / "my model", "llama")
flags = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCHECKPOINT={folder}", "-GNinja"]
cmake("-S", root / "examples/cmake", "-B", build, *flags)
tokens = [int(line) for line in cmake("--build", build, "-t", "run").split("\n") if line.isdigit()]
assert tokens[0] == Context(compile_decoder(folder), 3).eval([1, 2, 3]).logits.argmax()

assert not compiles_again()
(folder / "model.safetensors").touch()
assert compiles_again()
(folder / "generation_config.json").write_text(json.dumps({"eos_token_id": tokens[0]}))
assert compiles_again()
assert [line for line in cmake("--build", build, "-t", "run").split("\n") if line.isdigit()] == [
    str(tokens[0])
]

# As in the wheel: beside the package, and with every library but the system's own.
package = shutil.copytree(root / "python/qfuse", scratch / "site/qfuse")
for component in ("tools", "libraries"):
    cmake("--install", tree, "--prefix", package / "native", "--component", component)
for tool in (package / "native/bin").iterdir():
    for line in subprocess.check_output(["ldd", tool], text=True).splitlines():
        name, _, place = line.strip().partition(" => ")
        is_systems = name.split(".")[0] in ("libc", "libgcc_s", "libm", "libstdc++")
        assert not place or is_systems or place.startswith(str(package)), line
notices = package / "native/share/doc/qfuse/notices"
packages = dict(line.split() for line in (notices / "packages.txt").read_text().splitlines())
assert {file.name for file in (package / "native/lib/qfuse/lib").iterdir()} < packages.keys()
for library, holder in (("libLLVM.so", "LLVM"), ("libMLIRIR", "LLVM"), ("nlohmann", "Lohmann")):
    [owner] = {packages[name] for name in packages if name.startswith(library)}
    assert any(holder in file.read_text() for file in (notices / owner).iterdir()), library
assert all(any((notices / owner).iterdir()) for owner in packages.values())
command = [sys.executable, "-m", "qfuse", "compile", folder, "-o", scratch / "alone.so"]
subprocess.run(command, check=True, env={"PYTHONPATH": package.parent, "PATH": ""})
assert (scratch / "alone.so").read_bytes().startswith(b"\x7fELF")
shutil.rmtree(package)
