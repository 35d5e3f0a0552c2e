"""Runs clang-tidy on every C and C++ file, and prints only its findings.

usage: tidy.py BUILD_DIR FILE...

Most of a run goes into MLIR's headers, so the files of a library, which the build can compile
together, are checked together. They are joined into one real file, since some checks skip what is
only included.
"""

import bisect
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FREESTANDING = ["-std=c++20", "-ffreestanding", "-nostdlibinc", "-Iinclude"]
# For the files that CMake does not compile for this machine. Test programs include a generated
# header, for which the API and a module will do.
FLAGS = {
    r".*\.c": ["-std=gnu11", "-Iscripts/tidy-include", "-Iinclude"],
    r"test/.*/Inputs/.*": ["-std=c++20", "-Iscripts/tidy-include", "-Iinclude"],
    r"lib/ABI/CpuX86\.cpp": [*FREESTANDING, "--target=x86_64-linux-gnu"],
    r"lib/Runtime/SystemWasm\.cpp": [*FREESTANDING, "--target=wasm32", "-matomics"],
    r"lib/(ABI|Runtime)/.*": FREESTANDING,
}
# The hand-written kernels are not part of this repository.
UNCHECKED = {"benchmarks/YardstickEngine.cpp"}
PLUGIN = "examples/plugin/"


@dataclass(frozen=True)
class Run:
    sources: list[Path]
    flags: list[str]

    def report(self, joined: Path) -> str:
        """Empty if nothing was found."""
        texts, main = [source.read_text() for source in self.sources], self.sources[0]
        if len(texts) > 1:
            main = joined
            main.write_text("".join(texts))
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", str(main)]
        done = subprocess.run([*command, *self.flags], cwd=ROOT, capture_output=True, text=True)
        starts = [0, *itertools.accumulate(text.count("\n") for text in texts)]

        def locate(found: re.Match[str]) -> str:
            index = bisect.bisect_left(starts, int(found[1])) - 1
            return f"{self.sources[index]}:{int(found[1]) - starts[index]}"

        output = re.sub(rf"{re.escape(str(joined))}:(\d+)", locate, done.stdout + done.stderr)
        return output if done.returncode else ""


def find_unity_runs(build: Path) -> list[Run]:
    runs: dict[Path, Run] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if (unity := Path(entry["file"])).parent.name == "Unity":
            words = shlex.split(entry["command"])
            run = runs.setdefault(unity.parent, Run([], ["--", *words[1 : words.index("-o")]]))
            run.sources.extend(map(Path, re.findall(r'#include "(.*)"', unity.read_text())))
    return list(runs.values())


def main(build: Path, names: list[str]) -> int:
    (vulkan,) = re.findall(r"VULKAN_INCLUDE_DIR:PATH=(.*)", (build / "CMakeCache.txt").read_text())
    own = {}
    for name in set(names) - UNCHECKED:
        pattern = next((pattern for pattern in FLAGS if re.fullmatch(pattern, name)), None)
        own[ROOT / name] = (
            ["--", *FLAGS[pattern], "-idirafter", vulkan] if pattern else ["-p", str(build)]
        )
    runs = sorted(find_unity_runs(build), key=lambda run: -len(run.sources))
    # The example is built outside the tree, with the flags of any library.
    runs += [Run([ROOT / name], runs[0].flags) for name in names if name.startswith(PLUGIN)]
    together = {source for run in runs for source in run.sources}
    runs += [Run([source], own[source]) for source in sorted(own.keys() - together)]

    (folder := build / "tidy").mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        paths = (folder / f"{index}.cpp" for index in itertools.count())
        findings = "".join(pool.map(Run.report, runs, paths))
    print(findings, end="")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
