import os
import shutil
import subprocess
from pathlib import Path

import lit.formats

source = Path(__file__).resolve().parent
config.name = "qfuse"
config.test_format = lit.formats.ShTest()
config.test_source_root = str(source)
config.suffixes = [".c", ".mlir", ".py", ".test"]
config.excludes = ["Inputs", "Support", "lit.cfg.py"]

path = os.pathsep.join([config.tools_dir, *config.llvm_dirs, os.environ["PATH"]])
config.environment["PATH"] = path
config.environment["PYTHONPATH"] = str(source / "Support")
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"

shared = source.parent.parent / "shared" / "configs"
config.substitutions += [
    ("%shared", str(shared)),
    ("%root", str(source.parent)),
    ("%python", config.python),
    ("%cc", shutil.which("cc") or config.c_compiler),
    ("%cxx", config.cxx_compiler),
]


def offer(feature, is_there, needs):
    if is_there:
        config.available_features.add(feature)
    else:
        lit_config.note(f"skipping the tests that require '{feature}': they need {needs}")


def can_import(module):
    command = [config.python, "-c", f"import {module}"]
    return bool(config.python) and subprocess.run(command, capture_output=True).returncode == 0


cpu = set(Path("/proc/cpuinfo").read_text().split())
offer("avx2", "avx2" in cpu, "a CPU with AVX2")
offer("avx512", "avx512_vnni" in cpu, "a CPU with AVX-512 VNNI")
offer("numpy", can_import("numpy"), "Python with NumPy")
offer("qemu", shutil.which("qemu-x86_64", path=path), "qemu-x86_64")
offer("mlir-runner", shutil.which("mlir-runner", path=path), "mlir-runner")
offer("shared", shared.is_dir(), f"the configs in {shared}")
