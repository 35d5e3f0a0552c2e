"""Checks `qfuse.torch.export` against PyTorch.

usage: exported.py OUT_DIR [ops|architectures|models [PART_OF_NAME]]
"""

import os
import shutil
import sys
from pathlib import Path

import torch
from exports import architectures, models, ops

CHECKS = {"ops": ops.check, "architectures": architectures.check, "models": models.check}


def main(out: Path, group: str = "", pattern: str = "") -> None:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    os.environ["QFUSE_CACHE"] = str(out / "cache")
    torch.set_grad_enabled(False)
    for check in [CHECKS[group]] if group else CHECKS.values():
        torch.manual_seed(0)
        check(out, pattern)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
