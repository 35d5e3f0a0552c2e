"""Times `qfuse generate` in one process and under mpirun, with one thread for each rank.

usage: ranks.py MODEL [ROUNDS]
"""

import re
import statistics
import subprocess
import sys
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
    launcher = [str(Path(sys.executable).with_name("mpirun")), "-n", str(ranks), "-prepend-rank"]
    line = [*launcher, "/usr/bin/time", "--format=peak %M", sys.executable, "-m", "qfuse"]
    line += ["generate", model, "--raw", "--prompt", PROMPT, "--threads=1", "--temperature=0"]
    done = subprocess.run([*line, f"--max-tokens={TOKENS}"], capture_output=True, check=True)
    text, log = (re.sub(r"\[0\] ", "", own.decode()) for own in (done.stdout, done.stderr))
    prefill, decoding = map(float, re.findall(r"tokens, ([\d.]+)/s", log))
    peaks = sorted(re.findall(r"\[(\d+)\] peak (\d+)", done.stderr.decode()))
    return Run(text, prefill, decoding, [int(peak) * 1024 // 10**6 for _, peak in peaks])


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
