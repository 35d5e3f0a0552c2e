# Packing takes no more memory for a large checkpoint than for a small one.
# REQUIRES: numpy, unsanitized
# RUN: %python %s %t

import json
import os
import struct

from harness import scratch


def peak_megabytes(n):
    """Of compiling an N x 4096 layer whose codes are zeros, and a hole in its file."""
    folder = scratch / str(n)
    folder.mkdir()
    listed = {"w": {"in_features": 4096, "out_features": n}}
    (folder / "config.json").write_text(json.dumps({"method": "int8", "int8_layers": listed}))
    header = json.dumps(
        {
            "w.weight_int8": {"dtype": "I8", "shape": [n, 4096], "data_offsets": [0, 4096 * n]},
            "w.scale": {"dtype": "F16", "shape": [n, 1], "data_offsets": [4096 * n, 4098 * n]},
        }
    ).encode()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.seek(4096 * n, os.SEEK_CUR)
        file.write(b"\0<" * n)

    command = ["qfuse", "compile", str(folder), "-o", str(folder / "m.o")]
    _, status, usage = os.wait4(os.posix_spawnp("qfuse", command, os.environ), 0)
    assert status == 0 and (folder / "m.qfw").stat().st_size > 4096 * n
    (folder / "m.qfw").unlink()
    return usage.ru_maxrss / 1024


small, large = peak_megabytes(4096), peak_megabytes(100_000)
assert large < small + 40, (small, large)
