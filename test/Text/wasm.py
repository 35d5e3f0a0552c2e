# REQUIRES: chromium, tokenizers
# RUN: %full-python %s %t %baseline
"""WebAssembly in a browser: both variants against this CPU, the module's calls, and the page."""

import shutil
import sys

import numpy as np
from browsing import EXAMPLE, open_page
from decoders import CONFIGS, TOKENS, save_decoder
from harness import compile_decoder, qfuse, scratch
from puppets import CHATML, save_puppet, save_tokenizer, spell, write
from qfuse import Context
from references import Case

site = shutil.copytree(EXAMPLE, scratch / "site", ignore=shutil.ignore_patterns("model.*"))
write(
    scratch / "config.json",
    CONFIGS["llama-llama3"] | {"quantization": {"bits": 8, "group_size": 32}},
)
tables = ["--set=q_proj=bits:4,table:nf4", "--set=up_proj=bits:8,table:e4m3", "--set=o_proj=bits:2"]
MODELS = {
    "widths": [save_decoder(scratch / "widths", "llama"), "--cache-type=int8"],
    "tables": [scratch / "config.json", "--random-weights=1", *tables],
    "gguf": [EXAMPLE.parents[1] / "test/Models/Inputs/gguf-llama/model.gguf"],
    "experts": [Case("qwen3.5-moe-fused").folder, "--outputs=logits"],
}
LOGITS = """async ([name, options, prompts]) => {
  const model = await (await import(`./${name}.js`)).load(options), rows = [];
  for (const tokens of prompts) rows.push(Array.from(await model.logits(tokens)));
  model.close();
  return [model.variant, model.threads, rows];
}"""
prompts = [TOKENS[:count].tolist() for count in (1, 2, 7, 150)]
with open_page(site) as page:
    for name, flags in MODELS.items():
        qfuse("compile", *flags, "--target=wasm32", "-o", site / f"{name}.wasm")
        native = compile_decoder(*flags, f"--target={sys.argv[2]}")
        expected = np.array([Context(native, 150).eval(tokens).logits[0] for tokens in prompts])
        cpus = page.evaluate("navigator.hardwareConcurrency")
        for variant, threads in (("wasm32-relaxed", 2), ("wasm32-simd", 1)):
            options = {"variant": variant, "threads": threads}
            *used, found = page.evaluate(LOGITS, [name, options, prompts])
            errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
            print(name, variant, errors)
            assert used == [variant, min(threads, cpus)] and errors.max() < 1e-2

# The answer is HTML, which the page must show as text.
chain = ["<0x0A>", "<", "i", "m", "g", ">", "<0xC3>", "<0xA9>", "<|im_end|>"]
folder = save_puppet(scratch / "puppet", [chain])
save_tokenizer(folder)
write(folder / "chat_template.jinja", "{{ strftime_now('%Y') }}" + CHATML)
for _ in range(2):  # qfuse knows its own outputs, and so replaces them.
    qfuse("compile", folder, "--target=wasm32", "-o", site / "model.wasm")
weights = (site / "model.qfw").read_bytes()
qfuse("pack", folder, "--for", site / "model.wasm", "-o", scratch / "packed.qfw")
assert (scratch / "packed.qfw").read_bytes() == weights and (site / "model.d.ts").exists()

CALLS = """async () => {
  const { load } = await import("./model.js"), progress = [];
  const user = [{ role: "user", content: "a" }];
  const model = await load({ threads: 2, onProgress: (...bytes) => progress.push(bytes) });
  const read = (options) => Array.fromAsync(model.chat(user, options));
  const refusal = (promise) => promise.then(() => "", (error) => error.message);
  const ids = await model.tokenize("é川".repeat(9) + "<s>", true);
  return {
    threads: model.threads, loaded: progress.at(-1), ids, text: await model.detokenize(ids),
    stopped: await read({ stop: ["g>"] }), short: (await read({ maxTokens: 2 })).at(-1),
    errors: [await refusal(read({ topP: 2 })), await refusal(read({ max_tokens: 2 })),
             await refusal(load({ weights: "widths.qfw" })),
             await refusal(load({ weights: "none" })),
             await refusal((model.close(), model.tokenize("a")))],
  };
}"""
with open_page(site, is_isolated=False) as page:
    found = page.evaluate(CALLS)
    assert found["threads"] == 1 and found["loaded"] == [len(weights)] * 2
    assert found["ids"] == spell(" " + "é川" * 9, "<s>") and found["text"] == "é川" * 9 + "<s>"
    assert "".join(piece["text"] for piece in found["stopped"]) == "<im"
    short = found["short"]
    assert short["ending"] == "max tokens" and short["reusedTokens"] == short["promptTokens"] - 1
    reasons = ["top_p", "'max_tokens'", "another object", "404", "closed"]
    assert all(map(str.__contains__, found["errors"], reasons)), found["errors"]

    page.fill("#question", "<b>hello</b>")
    page.click("#send")
    page.wait_for_function("document.querySelector('.assistant')?.textContent == '<img>é'")
    assert page.inner_text(".user") == "<b>hello</b>" and not page.query_selector(
        "#log img, #log b"
    )

config = EXAMPLE.parent / "mlx-6bit.json"
for arguments, named in (
    ([folder, "--target=wasm32", "-o", scratch / "model.o"], "go together"),
    ([folder, "-o", scratch / "model.wasm"], "go together"),
    (
        [folder, "--target=wasm32", "--layers-only", "-o", scratch / "a.wasm"],
        "whole language model",
    ),
    (
        [config, "--layer=w=99000x64000", "--target=wasm32", "-o", scratch / "a.wasm"],
        "room for 3.0 GB",
    ),
):
    assert named in qfuse("compile", *arguments, status=1).stderr
assert "in a browser" in qfuse("verify", folder, "--target=wasm32", status=1).stderr
assert (
    "in a browser"
    in qfuse("bench", folder, "--target=wasm32", "-o", scratch / "b", status=1).stderr
)
