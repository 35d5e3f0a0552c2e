"""Any build of llama.cpp or of a fork of it, through its own `llama-bench`."""

import json
import shlex
import subprocess
import sys
from pathlib import Path


class LlamaBench:
    def __init__(self, command: str) -> None:
        """`command` is the program's path, and any flags of its own."""
        self.name, self.words = command, shlex.split(command)
        try:
            usage = subprocess.run([*self.words[:1], "--help"], capture_output=True, text=True)
        except OSError as error:
            sys.exit(f"error: cannot run '{command}': {error.strerror}")
        if "--n-prompt" not in usage.stdout:
            sys.exit(f"error: '{command}' is no llama-bench")
        self.has_depth = "--n-depth" in usage.stdout

    def time(self, file: Path, threads: int, depth: int, prompt: int, generated: int) -> float:
        """The seconds of a prompt from an empty context, or of decoding after `depth` tokens."""
        test = ["-p", str(prompt), "-n", str(generated)]
        if depth and self.has_depth:
            test += ["-d", str(depth)]
        elif depth:  # As ik_llama.cpp spells it.
            test = ["-p", "0", "-n", "0", "-gp", f"{depth},{generated}"]
        flags = ["-m", str(file), "-t", str(threads), "-r", "1", "-o", "json", *test]
        done = subprocess.run([*self.words, *flags], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr}error: '{self.name}' failed")
        # A flag with several values gives several results.
        return min(float(result["avg_ns"]) for result in json.loads(done.stdout)) / 1e9
