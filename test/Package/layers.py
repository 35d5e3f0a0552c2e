# RUN: %python %s %root
"""Each folder is one library, and includes only from the earlier ones that it links."""

import re
import sys
from pathlib import Path

root = Path(sys.argv[1])
order = re.search(r"foreach\(folder([^)]*)", (root / "lib/CMakeLists.txt").read_text())[1].split()
for parent in ("lib", "include/qfuse"):
    assert {path.name for path in (root / parent).iterdir() if path.is_dir()} == set(order)

reach, lines = {}, {}
for name in order:
    build = (root / "lib" / name / "CMakeLists.txt").read_text()
    links = set(re.findall(r"\bQFuse(\w+)\b(?!\.cpp)", build)) - {name}
    assert links <= reach.keys(), f"{name} links the later {links - reach.keys()}"
    reach[name] = {name}.union(*(reach[link] for link in links))
    lines[name] = 0
    for parent in ("lib", "include/qfuse"):
        for file in (root / parent / name).rglob("*"):
            if file.suffix not in (".cpp", ".h", ".td"):
                continue
            text = file.read_text()
            lines[name] += text.count("\n")
            used = set(re.findall(r'include "qfuse/(\w+)/', text))
            assert used <= reach[name], f"{file} includes from {used - reach[name]}"
            assert "Dialect" in reach[name] or "mlir/IR/Built" not in text, f"{file} needs MLIR"

assert "Emit" not in reach["Pipelines"], "using the passes would mean linking LLD"
assert lines["Driver"] < 0.05 * sum(lines.values())
