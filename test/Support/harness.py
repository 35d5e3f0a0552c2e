"""Runs qfuse, and calls what it compiled through the C API."""

import ctypes
import itertools
import json
import mmap
import os
import shutil
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
from checkpoints import load_tensors
from qfuse import Error
from qfuse import Model as Decoder

CPU_LIMITS = {"int8": 1e-2, "f32": 1e-5}
LIMITS = CPU_LIMITS | {"f16": 5e-3, "bf16": 1e-2}
HOST = set(Path("/proc/cpuinfo").read_text().split())
# With this target, a test for CPUs runs its models on lavapipe or in the simulator.
GPU = os.environ.get("QFUSE_TEST_GPU")
GPU_FLAGS = [f"--target={GPU}", *["--emulate"] * (GPU != "vulkan")] if GPU else []
warnings.filterwarnings("ignore", r".* \(software\) is no GPU")
libc = ctypes.CDLL(None)
libraries = itertools.count()
rng = np.random.default_rng(1)

scratch = Path(sys.argv[1])
shutil.rmtree(scratch, ignore_errors=True)
scratch.mkdir(parents=True)
SIMULATOR = scratch / "libqfuse-cuda-simulator.so"


def qfuse(*arguments, status=0):
    done = subprocess.run(["qfuse", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, (arguments, done.returncode, done.stderr)
    return done


def failure(call, *arguments, **options):
    """The message of a call that the runtime must refuse."""
    try:
        call(*arguments, **options)
    except Error as error:
        return str(error)
    raise AssertionError(f"{call} did not fail")


def plan(*arguments):
    """The plan, with its layers by name."""
    result = json.loads(qfuse("plan", "--json", *arguments).stdout)
    result["layers"] = {layer["name"]: layer for layer in result["layers"]}
    return result


def dequantize(*arguments):
    qfuse("dequantize", *arguments, "-o", scratch / "floats.safetensors")
    return load_tensors(scratch / "floats.safetensors")


def find_tensor(tensors, layer, suffix=".weight"):
    """None if there is none. That of `P[e]` is entry e of P's."""
    module, _, member = layer.removesuffix("]").partition("[")
    tensor = tensors.get(module + suffix)
    return tensor[int(member)] if member and tensor is not None else tensor


def compile_decoder(*arguments, threads=2):
    """A model with its forward pass."""
    path = scratch / f"decoder{next(libraries)}.so"
    own = [word for word in arguments if not (GPU and str(word).startswith("--target="))]
    log = qfuse("compile", *own, *GPU_FLAGS, "-o", path).stderr
    if SIMULATOR.exists():
        ctypes.CDLL(str(SIMULATOR))
    model = Decoder(path, threads)
    model.path, model.log = path, log
    return model


def choose_targets(*names):
    return [GPU] if GPU else names


def target_flags(name):
    """Flags that let this CPU run a target of its family, natively if it can."""
    needs = {
        "x86-64-amx": "amx_int8",
        "x86-64-avx512bf16": "avx512_bf16",
        "x86-64-avx512": "avx512_vnni",
        "x86-64-avx512bw": "avx512bw",
        "x86-64-avxvnni": "avx_vnni",
        "x86-64-avx2": "avx2",
    }.get(name)
    return [f"--target={name}"] + (["--emulate"] if needs and needs not in HOST else [])


def guarded(size, at_end=True):
    """Bytes that touch a page at one end, any access to which kills the process."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for guard in (0, page + inner):
        assert libc.mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0) == 0
    start = page + (inner - size if at_end else 0)
    return memory[start : start + size]


class Options(ctypes.Structure):
    _fields_ = (("size", ctypes.c_uint32), ("threads", ctypes.c_int32))


class Model:
    """A compiled library, with a guard page after its weights and beside each buffer."""

    def __init__(self, *arguments, threads=2):
        self.path = scratch / f"library{next(libraries)}.so"
        self.log = qfuse("compile", *arguments, "-o", self.path).stderr
        self.library = ctypes.CDLL(str(self.path))
        if SIMULATOR.exists():
            self.driver = ctypes.CDLL(str(SIMULATOR))
        stored = np.fromfile(self.path.with_suffix(".qfw"), np.uint8)
        self.weights = guarded(len(stored))
        self.weights[:] = stored
        self.handle = ctypes.c_void_p()
        self.open(threads)

    def open(self, threads):
        self.library.qfuse_model_close(self.handle)
        status = self.library.qfuse_model_open_memory(
            getattr(self.library, self.path.stem + "_module"),
            ctypes.c_void_p(self.weights.ctypes.data),
            ctypes.c_size_t(len(self.weights)),
            ctypes.byref(Options(ctypes.sizeof(Options), threads)),
            ctypes.byref(self.handle),
        )
        assert status == 0

    def linear(self, name, x, n, at_end=True):
        inputs = guarded(4 * x.size, at_end).view(np.float32)
        inputs[:] = x.ravel()
        y = guarded(4 * len(x) * n, at_end).view(np.float32)
        y[:] = np.nan
        status = self.library.qfuse_linear(
            self.handle,
            name.encode(),
            ctypes.c_void_p(inputs.ctypes.data),
            ctypes.c_int64(len(x)),
            ctypes.c_void_p(y.ctypes.data),
        )
        assert status == 0, name
        return y.reshape(len(x), n).copy()

    def check(self, name, weight, bias, limit, row_counts=(1, 3, 13)):
        n, k = weight.shape
        for rows in row_counts:
            calls = -(-1024 // (rows * n))
            x = rng.normal(size=(calls, rows, k)).astype(np.float32)
            y = np.stack([self.linear(name, x[i], n, (i + rows) % 2) for i in range(calls)])
            exact = x.astype(np.float64) @ weight.T + (0 if bias is None else bias)
            assert distance(y, exact) <= limit, (name, rows, distance(y, exact))


def to_halves(x, kind):
    """The bits of x, rounded to nearest even, and their values."""
    if kind == "f16":
        return x.astype(np.float16).view(np.uint16), x.astype(np.float16).astype(np.float32)
    mantissa, exponent = np.frexp(x)
    values = np.ldexp(np.rint(mantissa * 256) / 256, exponent).astype(np.float32)
    return (values.view(np.uint32) >> 16).astype(np.uint16), values


class DeviceModel(Model):
    """A CUDA library on the simulator, called with device pointers."""

    def __init__(self, *arguments, activations):
        super().__init__(
            *arguments, "--target=cuda-sm80", "--emulate", f"--activations={activations}"
        )
        self.activations = activations
        context = ctypes.c_void_p()
        self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        self.driver.cuCtxPushCurrent_v2(context)

    def linear(self, name, x, n, at_end=True):
        halves, y = to_halves(x, self.activations)[0], np.empty((len(x), n), np.uint16)
        inputs, outputs, driver = ctypes.c_void_p(), ctypes.c_void_p(), self.driver
        for address, array in ((inputs, halves), (outputs, y)):
            driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(array.nbytes))
        driver.cuMemcpyHtoD_v2(inputs, halves.ctypes, ctypes.c_size_t(halves.nbytes))
        status = self.library.qfuse_linear_device(
            self.handle, name.encode(), inputs, ctypes.c_int64(len(x)), outputs, None
        )
        self.library.qfuse_last_error.restype = ctypes.c_char_p
        assert status == 0, self.library.qfuse_last_error()
        driver.cuMemcpyDtoH_v2(y.ctypes, outputs, ctypes.c_size_t(y.nbytes))
        if self.activations == "f16":
            return y.view(np.float16).astype(np.float32)
        return (y.astype(np.uint32) << 16).view(np.float32)


class GuestModel(Model):
    """The same under qemu, through guest.c. Set `cpu`, then open it."""

    def __init__(self, *arguments, arch):
        self.arch, self.cpu, self.process = arch, None, None
        self.path = scratch / f"guest{next(libraries)}"
        qfuse("compile", *arguments, "-o", self.path / "model.o")
        inputs = [Path(__file__).with_name("guest.c"), "model.o", "-lm", "-lpthread"]
        subprocess.run(
            [f"{arch}-linux-gnu-gcc", "-static", "-I.", *inputs], cwd=self.path, check=True
        )

    def close(self):
        if self.process:
            self.process.communicate()
            assert self.process.returncode == 0
        self.process = None

    def open(self, threads):
        self.close()
        self.process = subprocess.Popen(
            [f"qemu-{self.arch}", "-cpu", self.cpu, "a.out", "model.qfw", str(threads)],
            cwd=self.path,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.variant = self.process.stdout.readline().decode().strip()

    def linear(self, name, x, n, at_end=True):
        size = 4 * len(x) * n
        self.process.stdin.write(
            struct.pack("256s4q", name.encode(), len(x), x.nbytes, size, at_end)
        )
        self.process.stdin.write(x.tobytes())
        self.process.stdin.flush()
        return np.frombuffer(self.process.stdout.read(size), np.float32).reshape(len(x), n)


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def check_checkpoint(folder, layers, *flags):
    """Holds `dequantize` and the compiled layers to known weights. Returns the log."""
    floats = dequantize(folder, *flags)
    model = Model(folder, "--activations=f32", *flags)
    for name, layer in layers.items():
        assert np.array_equal(find_tensor(floats, name), layer.weight.astype(np.float32)), name
        model.check(name, layer.weight, layer.bias, LIMITS["f32"])
    return model.log
