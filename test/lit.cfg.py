import os
import platform
import shutil
import subprocess
from pathlib import Path

import lit.formats

source = Path(__file__).resolve().parent
config.name = "qfuse"
config.test_format = lit.formats.ShTest()
config.test_source_root = str(source)
config.suffixes = [".c", ".mlir", ".py", ".test"]
config.excludes = ["Fuzz", "Inputs", "Support", "lit.cfg.py"]

path = os.pathsep.join([config.tools_dir, *config.llvm_dirs, os.environ["PATH"]])
config.environment["PATH"] = path
config.environment["PYTHONPATH"] = f"{source / 'Support'}{os.pathsep}{source.parent / 'python'}"
config.environment["PYTHONDONTWRITEBYTECODE"] = "1"
config.environment["QFUSE"] = str(Path(config.tools_dir, "qfuse"))

for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS", "QFUSE_SEED"):
    config.environment[name] = os.environ.get(name, "")

shared = source.parent.parent / "shared" / "configs"
family, baseline = {
    "x86_64": ("x86-64", "x86-64-baseline"),
    "aarch64": ("aarch64", "aarch64-neon"),
}[platform.machine()]
config.substitutions += [
    ("%family", family),
    ("%baseline", baseline),
    ("%tools", config.tools_dir),
    ("%shared", str(shared)),
    ("%root", str(source.parent)),
    ("%build", str(Path(config.tools_dir).parent)),
    ("%python", config.python),
    ("%cc", shutil.which("cc") or config.c_compiler),
    ("%cxx", config.cxx_compiler),
]


def offer(feature, is_there, needs):
    if is_there:
        config.available_features.add(feature)
    else:
        lit_config.note(f"skipping the tests that require '{feature}': they need {needs}")


def can_import(module, python=config.python):
    command = [python, "-c", f"import {module}"]
    return bool(python) and subprocess.run(command, capture_output=True).returncode == 0


def has(*programs):
    return all(shutil.which(program, path=path) for program in programs)


def has_tsan():
    command = ["clang", "-fsanitize=thread", "-x", "c", "-", "-o", os.devnull]
    built = subprocess.run(
        command, input=b"int main(void) {}", env={"PATH": path}, capture_output=True
    )
    return built.returncode == 0


cpu = set(Path("/proc/cpuinfo").read_text().split())
offer("x86-64", family == "x86-64", "an x86-64 CPU")
offer("avx2", "avx2" in cpu, "a CPU with AVX2")
offer("avx512", "avx512_vnni" in cpu, "a CPU with AVX-512 VNNI")
offer("amx", "amx_int8" in cpu, "a CPU with AMX")
offer("numpy", can_import("numpy"), "Python with NumPy")
full_python = lit_config.params.get("python", config.python)
config.substitutions.append(("%full-python", full_python))
offer(
    "tokenizers",
    can_import("huggingface_hub, jinja2, numpy, tokenizers", full_python),
    "--param python=PATH, with scripts/python-requirements.txt",
)
offer(
    "chromium", has("chromium") and can_import("playwright", full_python), "Chromium, and the same"
)
ask_hub = (
    "huggingface_hub as h; h.hf_hub_download('HuggingFaceTB/SmolLM2-135M-Instruct', 'config.json')"
)
offer("hub", can_import(ask_hub, full_python), "SmolLM2 from huggingface.co")
for name, value in os.environ.items():
    if name.startswith("HF_") or name.upper().endswith(("_PROXY", "_CA_BUNDLE", "_CERT_FILE")):
        config.environment[f"QFUSE_TEST_{name}"] = value
config.environment["QFUSE_TEST_HF_HOME"] = os.environ.get(
    "HF_HOME", str(Path.home() / ".cache/huggingface")
)
offer("gguf", can_import("gguf, tokenizers", full_python), "the same as for tokenizers")
offer("torch", can_import("diffusers, sdnq", full_python), "what ./dev conformance installs")
for arch in ("aarch64", "x86_64"):
    tools = [f"qemu-{arch}", f"{arch}-linux-gnu-gcc"]
    offer(tools[0], has(*tools), " and ".join(tools))
offer("tsan", has("clang") and has_tsan(), "clang with its ThreadSanitizer library")
offer("wine", has("wine", "x86_64-w64-mingw32-gcc"), "what ./dev test-windows installs")
vulkan = Path(lit_config.params.get("vulkan", "absent"))
drivers = list(vulkan.glob("share/vulkan/icd.d/lvp_icd.*.json"))
offer("vulkan", bool(drivers), "--param vulkan=PREFIX, with what ./dev test installs there")
offer("spirv-cross", has("spirv-cross"), "spirv-cross")
# Any message of the validation layers ends the process.
lavapipe = {
    "LD_LIBRARY_PATH": vulkan / "lib",
    "MESA_SHADER_CACHE_DIR": Path(config.test_exec_root, "shaders"),
    "VK_DRIVER_FILES": "".join(map(str, drivers)),
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_PATH": vulkan / "share/vulkan/explicit_layer.d",
    "VK_LAYER_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK",
    "VK_LAYER_REPORT_FLAGS": "error,warn",
    "VK_LAYER_VALIDATE_SYNC": "1",
}
settings = " ".join(f"{name}={value}" for name, value in lavapipe.items())
config.substitutions += [("%lavapipe", f"env {settings}"), ("%vulkan", str(vulkan))]
offer("ptxas", has("ptxas"), "the CUDA toolkit's ptxas")
cuda_include = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"
config.substitutions.append(("%cuda-include", str(cuda_include)))
offer("cuda-header", (cuda_include / "cuda.h").is_file(), "cuda.h under CUDA_HOME")
offer("unsanitized", not config.is_sanitized, "a build with no sanitizer, to watch its memory")
offer("mlir-runner", has("mlir-runner"), "mlir-runner")
offer("shared", shared.is_dir(), f"the configs in {shared}")
