"""Finds a kernel's loops in its assembly, and has llvm-mca time them."""

import re
import subprocess
import tempfile
from dataclasses import dataclass

ITERATIONS = 100
COMMENT = re.compile(r"\s*(//|# |#APP|#NO_APP).*")
BRANCH = re.compile(r"(j\w+|b\.\w+|[ct]bn?z|b)\s.*?(\.LBB\w+)$")


def output_of(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def compile_layer(qfuse: str, target: str, scheme: str, *flags: str) -> str:
    """The assembly for one layer of 6144 x 2048, at group 64 unless the scheme differs."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        config.write('{"quantization": {"bits": 4, "group_size": 64}}')
        config.flush()
        layer = ["--layer=w=6144x2048", f"--set=w={scheme}", "--scale-type=f16"]
        return output_of(
            qfuse, "compile", config.name, *layer, f"--target={target}", "--emit=asm", *flags
        )


def find_function(assembly: str, pattern: str) -> list[str]:
    match = re.search(rf"^{pattern}[^\n]*:[^\n]*\n(.*?)^\.Lfunc_end", assembly, re.M | re.S)
    if not match:
        raise LookupError(f"no function matches {pattern}")
    return [COMMENT.sub("", line).strip() for line in match[1].splitlines()]


@dataclass
class Loops:
    """The loops of one function that hold the instruction `dot`."""

    lines: list[str]
    dot: str

    def count(self, lines: list[str]) -> int:
        return sum(bool(re.match(self.dot + r"\s", line)) for line in lines)

    def nest(self) -> list[tuple[int, int]]:
        """Their ranges of lines, shortest first."""
        loops = []
        for end, line in enumerate(self.lines):
            branch = BRANCH.match(line)
            if branch and branch[2] + ":" in self.lines[:end]:
                begin = self.lines.index(branch[2] + ":")
                if self.count(self.lines[begin:end]):
                    loops.append((begin, end + 1))
        return sorted(loops, key=lambda loop: loop[1] - loop[0])

    def innermost(self) -> list[str]:
        begin, end = self.nest()[0]
        return self.lines[begin:end]

    def trace(self, dots: int) -> list[str]:
        """What one group of so many dot products executes, with any inner loop written out."""
        trace = self.innermost()
        if (trips := dots // self.count(trace)) > 1:
            (begin, end), (outer_begin, outer_end) = self.nest()[:2]
            trace = self.lines[outer_begin:begin] + trace * trips + self.lines[end:outer_end]
        if self.count(trace) != dots:
            raise ValueError(f"expected {dots} of {self.dot}, found {self.count(trace)}")
        return trace


def cycles(lines: list[str], arch: str, cpu: str) -> float:
    """Per iteration, in the steady state."""
    text = "\n".join(line for line in lines if line and not line.startswith("."))

    def total(iterations: int) -> float:
        flags = [f"-mtriple={arch}", f"-mcpu={cpu}", f"-iterations={iterations}"]
        report = output_of("llvm-mca", *flags, "-all-views=0", "-summary-view", text=text)
        return float(re.findall(r"Total Cycles:\s*(\d+)", report)[0])

    return (total(2 * ITERATIONS) - total(ITERATIONS)) / ITERATIONS
