# Each system's object has its own format and link line, and needs only what that system has.
# REQUIRES: numpy
# RUN: %python %s %t

import re
import subprocess

from harness import qfuse, scratch

C = "memcmp memcpy memset strcmp strlen "
POSIX = C + "close getpid lseek mmap munmap open pthread_create pthread_join read strerror "
POSIX += "fsync ftruncate rename unlink write "
LINUX = POSIX + "getpagesize sched_getaffinity sched_setaffinity syscall "
GLIBC, BIONIC = LINUX + "__errno_location bcmp ", LINUX + "__errno "
ELF_TLS = "__tls_get_addr _GLOBAL_OFFSET_TABLE_"
APPLE = POSIX + (
    "__error _tlv_bootstrap bzero __bzero os_sync_wait_on_address os_sync_wake_by_address_all "
    "sysctlbyname"
)
WINDOWS = C + (
    "CloseHandle CreateFileMappingW CreateFileW CreateThread GetCurrentProcess "
    "GetCurrentProcessId GetFileSizeEx GetLastError GetProcessAffinityMask MapViewOfFile "
    "MultiByteToWideChar UnmapViewOfFile WaitForSingleObject WaitOnAddress WakeByAddressAll "
    "DeleteFileW FlushFileBuffers MoveFileExW WriteFile _tls_index "
    "GetEnabledXStateFeatures GetCurrentProcessorNumberEx GetCurrentThread "
    "GetLogicalProcessorInformationEx SetThreadGroupAffinity "
)

# Triple: (the file's format, part of the link line, the symbols that it may need).
SYSTEMS = {
    "aarch64-linux-musl": (
        "elf64-littleaarch64",
        "cc app.c a.o -lm -lpthread",
        GLIBC + "getauxval",
    ),
    "aarch64-linux-android": (
        "elf64-littleaarch64",
        "a.o -lm -Wl,-z,max-page-size=16384",
        BIONIC + "getauxval",
    ),
    "x86_64-linux-android34": ("elf64-x86-64", "x86_64-linux-android29-clang", BIONIC + ELF_TLS),
    "arm64-apple-macos": ("mach-o arm64", "cc -arch arm64 app.c a.o", APPLE),
    "x86_64-apple-darwin": ("mach-o 64-bit x86-64", "cc -arch x86_64 app.c a.o", APPLE),
    "x86_64-w64-mingw32": ("coff-x86-64", "a.o -lsynchronization", WINDOWS + "___chkstk_ms"),
    "x86_64-pc-windows-msvc": ("coff-x86-64", "cl app.c a.o", WINDOWS + "__chkstk _fltused"),
}

config = scratch / "config.json"
config.write_text('{"quantization": {"bits": 4, "group_size": 64}}')
INPUT = [config, "--layer=w=20x64", "--layer=d=4x9", "--set=d=skip", "--scale-type=f16"]
first, second = scratch / "a.o", scratch / "b.o"


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def link_for_apple(arch):
    exported = ", ".join(["dyld_stub_binder", *("_" + name for name in APPLE.split())])
    stub = scratch / "libSystem.tbd"
    stub.write_text(
        f"--- !tapi-tbd\ntbd-version: 4\ntargets: [{arch}-macos]\n"
        "install-name: /usr/lib/libSystem.B.dylib\n"
        f"exports:\n  - targets: [{arch}-macos]\n    symbols: [{exported}]\n...\n"
    )
    flags = f"-dylib -fatal_warnings -arch {arch} -platform_version macos 14.4 14.4".split()
    run("ld64.lld", *flags, first, second, stub, "-o", scratch / "both.dylib")


for triple, (form, link_line, allowed) in SYSTEMS.items():
    log = qfuse("compile", *INPUT, f"--triple={triple}", "--random-weights=1", "-o", first).stderr
    # With no --target, another system gets every variant.
    assert (
        re.search(r"a\.o for (aarch64|x86-64)(-\w+)?( on |,)", log)[2] is None or "musl" in triple
    )
    assert f"file format {form}" in run("llvm-objdump", "-h", first), triple
    header = first.with_suffix(".h").read_text()
    assert link_line in header and ("pthread" in header) == ("musl" in triple), triple

    needed = run("llvm-nm", "--undefined-only", "--format=just-symbols", first).split()
    if "apple" in triple:
        needed = [name.removeprefix("_") for name in needed]
    assert not set(needed) - set(allowed.split()), (triple, set(needed) - set(allowed.split()))

    qfuse("pack", *INPUT, "--random-weights=1", "--for", first, "-o", scratch / "again.qfw")
    assert (scratch / "again.qfw").read_bytes() == first.with_suffix(".qfw").read_bytes(), triple
    if "apple" in triple:
        qfuse("compile", *INPUT, f"--triple={triple}", "-o", second)
        link_for_apple(triple.split("-")[0])

# Vulkan's objects need the system's loader of libraries besides.
for triple, driver, loading in (
    ("aarch64-linux-android", "libvulkan.so", "dlerror dlopen dlsym"),
    ("arm64-apple-macos", "libMoltenVK.dylib", "dlerror dlopen dlsym"),
    ("x86_64-w64-mingw32", "vulkan-1.dll", "GetProcAddress LoadLibraryExA"),
):
    qfuse("compile", *INPUT, f"--triple={triple}", "--target=vulkan", "-o", second)
    form, _, allowed = SYSTEMS[triple]
    assert f"file format {form}" in run("llvm-objdump", "-h", second)
    needed = run("llvm-nm", "--undefined-only", "--format=just-symbols", second).split()
    extra = {name.removeprefix("_" * ("apple" in triple)) for name in needed} - {*allowed.split()}
    assert extra == {*loading.split()} and f"{driver}\0".encode() in second.read_bytes(), extra

# Weights move between the families, through another layout.
qfuse("compile", *INPUT, "--target=aarch64-neon", "--random-weights=1", "-o", second)
qfuse("pack", first.with_suffix(".qfw"), "--for", second, "-o", scratch / "again.qfw")
assert (scratch / "again.qfw").read_bytes() == second.with_suffix(".qfw").read_bytes()

# And from a GPU's fragments.
qfuse("compile", *INPUT, "--target=cuda-sm80", "--random-weights=1", "-o", scratch / "gpu.o")
qfuse("pack", scratch / "gpu.qfw", "--for", second, "-o", scratch / "again.qfw")
assert (scratch / "again.qfw").read_bytes() == second.with_suffix(".qfw").read_bytes()

for arch in ("aarch64", "x86_64"):
    library = scratch / "libmodel.so"
    qfuse("compile", *INPUT, f"--triple={arch}-linux-android", "-o", library)
    layout = run("llvm-readelf", "--segments", "--dynamic", library)
    assert set(re.findall(r"LOAD .* (0x\w+)\n", layout)) == {"0x4000"}
    assert "soname: [libmodel.so]" in layout
    assert re.findall(r"NEEDED.*\[(.*)\]", layout) == ["libc.so"]

for flags, status, message in [
    (
        ["--triple=aarch64-linux-android24"],
        2,
        "too old: the runtime needs aarch64-unknown-linux-android29",
    ),
    (["--triple=arm64-apple-macos13"], 2, "too old"),
    (["--triple=arm64-apple-darwin20"], 2, "too old"),
    (["--triple=aarch64-linux-androd"], 2, "no runtime"),
    (["--triple=arm64-apple-ios"], 2, "no runtime for the triple 'arm64-apple-ios'"),
    (["--triple=aarch64-pc-windows-msvc"], 2, "no runtime"),
    (["--triple=x86_64-linux-gnux32"], 2, "no runtime"),
    (["--triple=aarch64_be-linux-gnu"], 2, "no runtime"),
    (["--triple=x86_64-w64-mingw32", "--target=aarch64"], 2, "aarch64 code cannot run on x86_64"),
    (["--triple=arm64-apple-macos"], 1, "links only .so libraries, for Linux and Android"),
]:
    assert (
        message in qfuse("compile", *INPUT, *flags, "-o", scratch / "no.so", status=status).stderr
    )

# The IR remembers its system.
qfuse(
    "compile", *INPUT, "--triple=arm64-apple-macos", "--stop-after=fuse", "-o", scratch / "a.mlir"
)
qfuse("compile", scratch / "a.mlir", "--target=aarch64-neon", "-o", first)
assert "mach-o arm64" in run("llvm-objdump", "-h", first)
