"""Times `qfuse generate` in one process and under mpirun, with one thread for each rank.

usage: ranks.py MODEL [ROUNDS]
"""

import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

RANKS, TOKENS = (1, 2, 3), 96
PROMPT = Path("/usr/share/common-licenses/GPL-3").read_text()[:4800]  # From Debian's base-files.


@dataclass(frozen=True)
class Run:
    text: str
    prefill: float
    decoding: float
    resident_mb: list[int]


def generate(model: str, ranks: int) -> Run:
    with tempfile.NamedTemporaryFile("r") as peaks:
        line = [str(Path(sys.executable).with_name("mpirun")), "-n", str(ranks)]
        line += ["/usr/bin/time", "--format=%M", "--append", f"--output={peaks.name}"]
        line += [sys.executable, "-m", "qfuse", "generate", model, "--raw", "--prompt", PROMPT]
        line += ["--threads=1", "--temperature=0", f"--max-tokens={TOKENS}"]
        done = subprocess.run(line, capture_output=True, check=True, text=True)
        resident_mb = sorted(int(kib) * 1024 // 10**6 for kib in peaks)
    prefill, decoding = map(float, re.findall(r"tokens, ([\d.]+)/s", done.stderr))
    return Run(done.stdout, prefill, decoding, resident_mb)


def main(model: str, rounds: str = "3") -> None:
    # The first round compiles.
    _, *timed = ([generate(model, count) for count in RANKS] for _ in range(int(rounds) + 1))
    print("| Ranks | Prefill | Decoding | Each rank's peak, MB | The same text |")
    print("|--:|--:|--:|---|---|")
    for count, runs in zip(RANKS, zip(*timed, strict=True), strict=True):
        prefill = statistics.median(run.prefill for run in runs)
        decoding = statistics.median(run.decoding for run in runs)
        peaks = ", ".join(map(str, runs[0].resident_mb))
        is_same = all(run.text == timed[0][0].text for run in runs)
        print(f"| {count} | {prefill:.0f} | {decoding:.1f} | {peaks} | {is_same} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
