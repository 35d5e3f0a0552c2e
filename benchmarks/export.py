"""Times exported models at 8 bits against eager PyTorch, in turns, each on its whole task.

usage: export.py OUT_DIR [MODEL...]
"""

import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import qfuse
import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "conformance"))
from exports.models import CASES, Case

ROUNDS = 5


def time_once(task: Callable[[], object]) -> float:
    """The other engine's threads first stop spinning."""
    time.sleep(0.25)
    start = time.perf_counter()
    task()
    return 1e3 * (time.perf_counter() - start)


def race(name: str, case: Case) -> None:
    run = qfuse.load(case.library, threads=torch.get_num_threads()).run
    ours = partial(case.task, run)
    verdict = case.judge(ours(), case.eager())
    samples = [(time_once(case.eager), time_once(ours)) for _ in range(ROUNDS)]
    theirs, own = map(statistics.median, zip(*samples, strict=True))
    print(f"| {name} | {theirs:.1f} | {own:.1f} | {theirs / own:.1f} | {verdict} |", flush=True)


def main(out: Path, names: list[str]) -> None:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    print(
        f"{torch.get_num_threads()} threads\n| Model | PyTorch, ms | qfuse, ms | Ratio | Result |"
    )
    for name in names or CASES:
        race(name, CASES[name](out / f"{name}.so"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
