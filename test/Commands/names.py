# A checkpoint's names stay text: on the page, on the terminal, and out of headers and symbols.
# REQUIRES: numpy
# RUN: %python %s %t

import json
import subprocess
import unicodedata
from html.parser import HTMLParser

import checkpoints as c
from harness import LIMITS, Model, plan, qfuse, scratch

SHOWN = {
    "<script>alert(1)</script>": None,
    'b.0." onmouseover="alert(1)': None,
    "*/ int evil; /* {{input}} &amp; \\": None,
    "qfuse_linear": None,
    "forward": None,
    "层.é": None,
    "\x1b[2J\x9b0m\r\nerror: \u202e": r"\u001B[2J\u009B0m\u000D\u000Aerror: \u202E",
}
ODD = "odd\x1b<i>"
layers = {name: c.mlx(8, 64, 4, 64) for name in SHOWN}
tensors = c.tensors_of(layers) | {ODD: layers["forward"].parts["scales"]}
usual = {"bits": 4, "group_size": 64}
folder = c.save(scratch / "<b>", {"quantization": usual | {ODD + "x": usual}}, tensors)


def check_printable(text):
    assert all(unicodedata.category(ch)[0] != "C" for ch in text.replace("\n", "")), text
    return text


class Page(HTMLParser):
    def __init__(self, *arguments):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(check_printable(qfuse("plan", "--html", *arguments).stdout))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())


assert set(plan(folder)["layers"]) == set(SHOWN)
text, page = check_printable(qfuse("plan", folder).stdout), Page(folder)
for name, shown in SHOWN.items():
    assert (shown or name) in text and (shown or name) in page.texts, name
assert not {"script", "b", "i"} & {tag for tag, _ in page.tags}
assert not any(key.startswith(("on", "src")) for _, attributes in page.tags for key in attributes)
check_printable(qfuse("plan", folder, "--json").stdout)
check_printable(qfuse("plan", folder, "--keys").stdout)
check_printable(qfuse("plan", folder, "--set=2J=skip", status=1).stderr)
check_printable(qfuse("verify", folder, "--only=2J").stdout)

model = Model(folder, "--activations=f32")
for name, layer in layers.items():
    model.check(name, layer.weight, None, LIMITS["f32"], (3,))
check_printable(model.log)
qfuse("compile", folder, "-o", scratch / "model.o")
for output in (
    subprocess.check_output(["nm", scratch / "model.o"]),
    (scratch / "model.h").read_bytes(),
):
    assert not any(word in output for word in (b"alert", b"evil", b"\x1b", "层".encode()))

# Each layer has its cell, which leads to its reason and kernel.
config = scratch / "config.json"
config.write_text(json.dumps({"quantization": usual}))
flags = ["--layer=b.{0..2}.up=64x128", "--layer=b.2.experts.{0..3}.w=64x128", "--layer=head=8x64"]
page = Page(config, *flags, r"--set=b\.1\.up=bits:6", r"--set=experts\.3=bits:2", "--set=head=skip")
cells = {a["title"].split("\n")[0]: a for tag, a in page.tags if tag == "a"}
assert list(cells) == ["head", "b.2.experts.0.w and 3 more", "b.0.up", "b.1.up", "b.2.up"]
assert "--set" in cells["b.1.up"]["title"] and "u6_g64_bias_bf16_k128" in cells["b.1.up"]["title"]
assert cells["b.0.up"]["href"] == cells["b.2.up"]["href"] != cells["b.1.up"]["href"]
assert {a["href"][1:] for a in cells.values()} <= {a.get("id") for _, a in page.tags}
assert ("td", {"colspan": "2"}) in page.tags
up = page.texts.index("b.*.up")  # 64 x 128 weights at 4.5, 6.5 and 4.5 bits.
assert page.texts[up + 1 : up + 3] == ["3", "15.9 kB"], page.texts[up:]
