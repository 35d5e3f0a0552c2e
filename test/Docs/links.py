# Each link of the manual leads to a file, and to a heading that is there.
# RUN: %python %s %root

import re
import sys
from pathlib import Path

root = Path(sys.argv[1])
broken = []
for page in [root / "README.md", *root.glob("docs/*.md")]:
    for name, anchor in re.findall(r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", page.read_text()):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if target.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(f"{page.name}: {name}#{anchor}")
assert not broken, broken
