# REQUIRES: tokenizers
# RUN: %full-python %s %t
"""--calibrate, `compare --text` and `generate --budget`, through the package's tokenizers."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import tokenizers
from calibrating import (
    CACHE,
    TOKENS,
    UNIFORM,
    VOCABULARY,
    divergence,
    make_floats,
    predict,
    read_record,
    save_model,
)
from harness import dequantize, qfuse, scratch

floats = make_floats()
source = save_model("<float>", floats)
words = {f"w{token}": token for token in range(VOCABULARY)}
tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
tokenizer.save(str(source / "tokenizer.json"))
text, PACKAGE = scratch / "text.txt", [sys.executable, "-m", "qfuse"]
text.write_text(" ".join(f"w{token}" for token in TOKENS[:192]), encoding="utf-8-sig")

rounding = [source, "--config", UNIFORM, "--calibrate"]
for contents, message in ((None, "No such file"), (b"w1 \xff", "not UTF-8"), (b"", "two tokens")):
    if contents is not None:
        (scratch / "bad.txt").write_bytes(contents)
    log = qfuse("verify", *rounding, scratch / "bad.txt", status=1).stderr
    assert "bad.txt" in log and message in log, log
assert "this input" in qfuse("dequantize", *rounding, text, "-o", text, "--force", status=1).stderr

# The model writes what a short text lacks. A long one is used alone, and is not kept.
folder, long = scratch / "quantized", scratch / "long.txt"
qfuse("quantize", *rounding, text, "-o", folder)
assert len(read_record()["windows"]) == 68 - 3
long.write_text(" ".join([text.read_text("utf-8-sig")] * 30))
qfuse("quantize", *rounding, long, "-o", folder)
assert list(read_record()) == ["source"]

compared = ["compare", source, folder, "--text", text, "--activations=f32"]
report = json.loads(qfuse(*compared, "--by-layer", "--json").stdout)
exact, found = predict(source), predict(folder)
scored = np.arange(192) % 64 < 63
for key, own in (("a", exact), ("b", found)):
    losses = -own[np.arange(192), TOKENS[1:193]][scored]
    expected = {
        "divergence": divergence(exact, own),
        "same_top_token": np.mean(exact.argmax(axis=1) == own.argmax(axis=1)),
        "perplexity": np.exp(losses.mean()),
    }
    for name, value in expected.items():
        assert np.isclose(report["text"][key][name], value, 1e-3), (
            key,
            name,
            value,
            report["text"],
        )
name = "model.layers.0.self_attn.o_proj"
alone = save_model("alone", floats | {name + ".weight": dequantize(folder)[name + ".weight"]})
(layer,) = (layer for layer in report["layers"] if layer["name"] == name)
assert np.isclose(layer["b"]["divergence"], divergence(exact, predict(alone)), 0.01)

qfuse(*compared, "--html", "-o", scratch / "page.html")
page = (scratch / "page.html").read_text()
assert "&lt;float&gt;" in page and "<float>" not in page and "model.layers.*.mlp.up_proj" in page
assert page.startswith("<!DOCTYPE html>")
assert page.count("<circle") == 2 and f'title="{name}: KL' in page
assert "need --text" in qfuse("compare", source, folder, "--html", status=2).stderr

# The package captures the compiler's messages, yet its progress reaches the terminal.
flags = ["--budget=6bpw", "--calibrate", long, "--prompt=w5 w6", "--max-tokens=4"]
screen, terminal = pty.openpty()
with subprocess.Popen(
    [*PACKAGE, "generate", source, *flags], stdout=subprocess.PIPE, stderr=terminal
) as process:
    shown = b""
    while b"ended by" not in shown and b"error" not in shown:
        shown += os.read(screen, 4096)
    assert b"measuring each layer: 100%" in shown and b"w" in process.stdout.read(), shown
listing = subprocess.check_output([*PACKAGE, "cache", "list"], text=True)
assert listing.count(f"calibration of {source}") == 2 and "--budget=6bpw" in listing
subprocess.check_call([*PACKAGE, "cache", "clear"])
assert not list(CACHE.iterdir())
