"""Loading a compiled library into this process."""

import ctypes
import hashlib
import os
import struct
from pathlib import Path

# By digest. None is ever unloaded, since another thread may be running its code.
_libraries: dict[bytes, ctypes.CDLL] = {}


def _is_truncated(code: bytes) -> bool:
    """The linker puts the table of sections last, and an ELF header says where that ends."""
    start, entry_bytes, count = struct.unpack_from("<40xQ10xHH", code.ljust(64, b"\xff"))
    return code.startswith(b"\x7fELF") and len(code) < start + entry_bytes * count


def open_library(path: Path) -> ctypes.CDLL:
    """Loads a private copy. The loader maps its file, so `cp` over that would change running code,
    and it takes a path that it has seen before for the older library."""
    code = path.read_bytes()
    if (digest := hashlib.sha256(code).digest()) not in _libraries:
        if _is_truncated(code):
            raise OSError("it is truncated")
        # The descriptor stays open, so that no later copy gets the same path.
        descriptor = os.memfd_create("qfuse")
        try:
            with open(descriptor, "wb", closefd=False) as copy:
                copy.write(code)
            _libraries[digest] = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            # The loader calls a library for another processor missing.
            reason = str(error).removeprefix(f"/proc/self/fd/{descriptor}: ")
            raise OSError(f"{reason}; is it for this machine?") from error
    return _libraries[digest]
