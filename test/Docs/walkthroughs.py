# A walkthrough's commands run, and its excerpts are in the files that they name.
# RUN: %python %s %t.layer %root %root/docs/walkthrough.md
# RUN: %python %s %t.block %root %root/docs/scheduling.md

import re
import subprocess
import sys
from pathlib import Path

scratch, root, page = map(Path, sys.argv[1:])
scratch.mkdir(exist_ok=True)
for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
    if language == "sh":
        subprocess.run(["bash", "-ec", block], cwd=scratch, check=True)
        continue
    title, *excerpt = block.strip().splitlines()
    name = title.removeprefix("// ")
    text = (root / name if "/" in name else scratch / name).read_text()
    for line in excerpt:
        pattern = re.sub(r"%\w+", r"%\\w+", re.escape(line.strip())).replace(r"\.\.\.", ".*")
        found = re.search(pattern, text)
        assert found, f"{name} lacks: {line}"
        text = text[found.end() :]
assert (scratch / "model.qfw").exists()
