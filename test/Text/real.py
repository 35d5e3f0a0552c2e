# REQUIRES: hub
# RUN: %full-python %s %t %root
"""SmolLM2 holds a conversation through the examples, on each system that can be run here."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import qfuse, scratch

# Only this test may reach the Hub, so lit passes the settings for that under other names.
os.environ |= {name.removeprefix("QFUSE_TEST_"): value for name, value in os.environ.items()}
from huggingface_hub import snapshot_download

source = snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
)
examples, policy = Path(sys.argv[2], "examples"), scratch / "policy.json"
policy.write_text(json.dumps({"quantization": {"bits": 8, "group_size": 64}}))
model = [source, "--config", policy, "--rounding=nearest"]
SYSTEM = "Answer in one short sentence."
# The second makes sense only after the first.
QUESTIONS = {"What is the capital of France?": "Paris", "And of Italy?": "Rome"}
assert len((examples / "chat.c").read_text().splitlines()) < 60

wine = ["env", f"WINEPREFIX={scratch / 'wine'}", "WINEDEBUG=-all"]
SYSTEMS = [
    ([], "cc", ["-lm", "-lpthread"], []),
    (["--target=aarch64-dotprod"], "aarch64-linux-gnu-gcc", ["-static", "-lm"], ["qemu-aarch64"]),
    (
        ["--triple=x86_64-w64-mingw32"],
        "x86_64-w64-mingw32-gcc",
        ["-lsynchronization"],
        [*wine, "wine"],
    ),
]
for flags, compiler, libraries, runner in SYSTEMS:
    if not all(map(shutil.which, [compiler, *runner[-1:]])):
        continue
    qfuse("compile", *model, *flags, "-o", scratch / "model.o")
    program = scratch / "chat.exe"
    inputs = [examples / "chat.c", scratch / "model.o", "-I", scratch, *libraries]
    subprocess.check_call([compiler, "-std=c99", "-Wall", "-Werror", *inputs, "-o", program])
    command = [*runner, program, scratch / "model.qfw", SYSTEM]
    answers = subprocess.check_output(command, input="\r\n".join(QUESTIONS), text=True).splitlines()
    print(compiler, answers)
    assert len(answers) == 2 and all(map(str.__contains__, answers, QUESTIONS.values()))
if (scratch / "wine").exists():
    subprocess.check_call([*wine, "wineserver", "--wait"])

if shutil.which("chromium"):
    from browsing import open_page

    site = shutil.copytree(
        examples / "web", scratch / "site", ignore=shutil.ignore_patterns("model.*")
    )
    qfuse("compile", *model, "--target=wasm32", "-o", site / "model.wasm")
    with open_page(site) as page:
        for question, expected in QUESTIONS.items():
            page.fill("#question", question)
            page.click("#send:text('Send')")
            page.wait_for_selector("#send:text('Send')")
            assert expected in page.locator(".assistant").last.inner_text()
shutil.rmtree(scratch)
