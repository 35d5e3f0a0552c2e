# The threads that a model starts, and where they and the weights go, on described machines.
# REQUIRES: numpy
# RUN: %python %s %t %S/Inputs/machine.c %cc

import itertools
import json
import mmap
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict

from harness import qfuse, scratch

# Its dispatches have one layer, several of different sizes, and experts.
config = {"model_type": "qwen3_moe", "vocab_size": 1024, "hidden_size": 512, "head_dim": 64}
config |= {"num_hidden_layers": 1, "num_attention_heads": 7, "num_key_value_heads": 1}
config |= {"intermediate_size": 64, "moe_intermediate_size": 320, "num_experts": 3}
config |= {"num_experts_per_tok": 2, "quantization": {"bits": 4, "group_size": 64}}
(scratch / "config.json").write_text(json.dumps(config))
qfuse("compile", scratch / "config.json", "--random-weights=1", "-o", scratch / "model.o")
wrapped = ["open", "mmap", "pthread_create", "sched_getaffinity", "sched_setaffinity", "syscall"]
link = [*sys.argv[3:], sys.argv[2], "-I", scratch, scratch / "model.o", "-lm", "-lpthread"]
subprocess.run(
    [*link, *(f"-Wl,--wrap={name}" for name in wrapped), "-o", scratch / "run"], check=True
)
machines = itertools.count()


def run(cpus, files, threads=0):
    root = scratch / f"machine{next(machines)}"
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(f"{text}\n")
    output = subprocess.check_output(
        [scratch / "run", scratch / "model.qfw", str(threads)],
        env=os.environ | {"MACHINE": str(root), "CPUS": cpus},
        text=True,
    )
    events = defaultdict(list)
    for kind, *words in map(str.split, output.splitlines()):
        events[kind].append(words)
    return events


alone = run("1", {})["logit"]
assert len({word for (word,) in alone}) > 1000


def count_threads(cpus, files, threads=0):
    events = run(cpus, files, threads)
    assert events["logit"] == alone and not events["bind"] and not events["move"]
    return 1 + len(events["thread"])


def describe_cpus(name, values):
    return {f"sys/devices/system/cpu/cpu{cpu}/{name}": text for cpu, text in enumerate(values)}


def describe_siblings(lists):
    return describe_cpus("topology/thread_siblings_list", lists)


# Physical cores, of which the process may have any half.
pairs = describe_siblings(2 * ["0,4", "1,5", "2,6", "3,7"])
assert count_threads("1" * 8, {}) == 8
assert count_threads("1" * 8, pairs) == 4
assert count_threads("10001110", pairs) == 3
assert count_threads("1" * 8, pairs, threads=7) == 7
assert count_threads("0100", pairs, threads=8) == 1

# Performance cores: Intel's, a phone's with three kinds, and a server's that differ a little.
hybrid = describe_siblings(["0-1", "0-1", "2-3", "2-3", 4, 5, 6, 7])
hybrid["sys/devices/cpu_atom/cpus"] = "4-7"
assert count_threads("1" * 8, hybrid) == 2
assert count_threads("00000111", hybrid) == 3
assert count_threads("1" * 8, describe_cpus("cpu_capacity", [280] * 3 + [855] * 4 + [1024])) == 5
assert count_threads("1" * 4, describe_cpus("cpu_capacity", [1024, 990, 990, 1024])) == 4

# The least quota on the way to the root, rounded up.
nested = {"proc/self/cgroup": "0::/a/b/c", "sys/fs/cgroup/a/b/c/cpu.max": "max 100000"}
nested |= {"sys/fs/cgroup/a/b/cpu.max": "600000 100000", "sys/fs/cgroup/a/cpu.max": "250000 100000"}
assert count_threads("1" * 8, nested) == 3
assert count_threads("1" * 8, nested, threads=4) == 4
assert count_threads("1" * 8, nested | {"sys/fs/cgroup/cpu.max": "20000 10000"}) == 2
older = {"proc/self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/job/step\n0::/"}
for group, quota in {"job/step": -1, "job": 500000, "other": 100000}.items():
    older[f"sys/fs/cgroup/cpu/{group}/cpu.cfs_quota_us"] = quota
    older[f"sys/fs/cgroup/cpu/{group}/cpu.cfs_period_us"] = 100000
assert count_threads("1" * 8, older) == 5

# Two nodes with cores, and one with only memory. The caller is on the node 1.
numa = pairs | {"sys/devices/system/node/online": "0-2"}
for node, cpus in enumerate(["0,4", "1-3,5-7", ""]):
    numa[f"sys/devices/system/node/node{node}/cpulist"] = cpus
assert count_threads("01110000", numa) == 3
assert count_threads("1" * 8, numa, threads=1) == 1
events = run("1" * 8, numa)
assert events["logit"] == alone
assert Counter(int(mask) for (mask,) in events["bind"]) == {0b11101110: 2, 0b00010001: 1}

# Each layer's first three quarters go to the caller's node, and the rest to the other.
moves = sorted([int(word) for word in words] for words in events["move"])
assert all(start % mmap.PAGESIZE == size % mmap.PAGESIZE == 0 for start, size, _ in moves)
assert all(start + size <= after for (start, size, _), (after, *_) in itertools.pairwise(moves))
large = [pair for pair in itertools.pairwise(moves) if pair[0][1] > 50_000 and pair[0][2] == 1]
assert len(large) >= 2 + 2 + 3 * 2, large
for (start, size, _), (after, rest, node) in large:
    assert (after, node) == (start + size, 0) and abs(size - 3 * rest) <= 4 * mmap.PAGESIZE

# The loops say where each layer starts again: q, k and v, and each expert.
ir = qfuse("compile", scratch / "config.json", "--stop-after=generate").stdout
stretches = set(re.findall(r"qfuse.parallel .*stretches = array<i64: (.*?)>", ir))
assert stretches == {"7, 1, 1", "5", "8"}, stretches
