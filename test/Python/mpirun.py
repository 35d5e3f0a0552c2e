# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""`generate` and `serve` under mpirun. A rank that fails ends the job with an error."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import scratch
from puppets import save_puppet, save_tokenizer
from serving import Server

MPIRUN = Path(sys.executable).with_name("mpirun")
folder, other = (
    save_puppet(scratch / name, [[*chain, "</s>"]], num_hidden_layers=4)
    for name, chain in (("model", "abcde"), ("other", "edcba"))
)
save_tokenizer(folder)
save_tokenizer(other)


def generate(*ranks):
    """Each rank has its own arguments."""
    command = ["-n", "1", sys.executable, "-m", "qfuse", "generate", "--raw", "--prompt=a"]
    line = [word for own in ranks for word in (":", *command, *own)][1:]
    return subprocess.run([MPIRUN, *line], capture_output=True, text=True, timeout=300)


def find_rank(server, rank):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            variables = (process / "environ").read_bytes().split(b"\0")
        except OSError:
            continue
        if {f"PMI_RANK={rank}".encode(), f"QFUSE_CACHE={scratch}/cache".encode()} <= {*variables}:
            return int(process.name)
    raise AssertionError(server.log)


done = generate([folder, "--memory=30GB"], [folder, "--memory=10GB"])
assert (done.returncode, done.stdout) == (0, "bcde\n"), done
assert "takes the blocks 0:3" in done.stderr and "takes the blocks 3:4" in done.stderr, done

for ranks, message in (
    ([[folder], [other]], f"error: rank 1: {other} is another checkpoint"),
    ([[folder], [scratch / "absent"]], "error: rank 1: "),
    ([[folder, "--image=absent.png"], [folder]], "error: rank 0: "),
    ([[folder], [folder, "--memory=lots"]], "'lots' is not a size"),
    ([[folder]] * 5, "has 4 decoder blocks, for 5 ranks"),
):
    done = generate(*ranks)
    assert done.returncode and message in done.stderr and "bcde" not in done.stdout, done

absent = [":", "-n", "1", "true"]
line = [MPIRUN, "-n", "1", sys.executable, "-m", "qfuse", "chat", folder, "--rank-timeout=1"]
assert subprocess.run([*line, *absent], capture_output=True, timeout=300).returncode

launcher = [MPIRUN, "-n", "2"]
with Server(folder, launcher=launcher) as server, ThreadPoolExecutor(8) as pool:

    def complete(prompt):
        return server.client.completions.create(model="m", prompt=prompt).choices[0].text

    prompts = ["z" * length + letter for length in (0, 70, 140) for letter in "abcd"]
    assert list(pool.map(complete, prompts)) == ["bcde", "cde", "de", "e"] * 3

for rank, number in ((0, signal.SIGKILL), (1, signal.SIGSTOP)):
    server = Server(folder, "--rank-timeout=8", launcher=launcher)
    os.kill(find_rank(server, rank), number)
    log = server.process.communicate(timeout=120)[0]
    assert server.process.returncode, log
    assert number == signal.SIGKILL or f"rank {rank} has been silent for 8 s" in log, log
