"""Runs each fuzz target, from the tests' own inputs. What it finds is left in OUT_DIR.

usage: fuzz.py BIN_DIR OUT_DIR [SECONDS [TARGET...]]
"""

import json
import os
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CHECKPOINTS = sorted(ROOT.glob("test/Conformance/Inputs/*/model.safetensors"))
SCHEMES = ["skip", "bits:3,group:10,offset:zero", "table:nf4,rank:2,gains", "order,rotation:16"]


def make_seeds(target: str, tools: Path, out: Path) -> Iterator[bytes]:
    if target == "config":
        yield from map(Path.read_bytes, sorted(ROOT.glob("test/*/Inputs/**/*.json")))
    elif target == "safetensors":
        for file in CHECKPOINTS:
            config = json.loads(file.with_name("config.json").read_text())
            # With no architecture, a change to one tensor gets as far as its codec.
            settings = {key: value for key, value in config.items() if "quant" in key}
            yield json.dumps(settings).encode() + b"\0" + file.read_bytes()
    elif target == "gguf":
        yield from map(Path.read_bytes, sorted(ROOT.glob("test/*/Inputs/**/*.gguf")))
        for kind in range(44):
            # One layer of each type, whose blocks fit these bytes.
            header = b"GGUF" + struct.pack("<I3Q", 3, 1, 0, 8) + b"a.weight"
            yield header + struct.pack("<I2QIQ", 2, 256, 2, kind, 0) + bytes(range(1, 60)) * 40
    else:
        for machine in ("x86-64-baseline", "aarch64-neon", "cuda-sm80"):
            for scheme in SCHEMES[: 1 if machine.startswith("cuda") else None]:
                flags = ["--layer=a.{0..1}=17x64+bias", "--layer=b=3x64", f"--set=b={scheme}"]
                flags += ["--model=none", "--random-weights=1", f"--target={machine}"]
                config = ROOT / "test/Formats/Inputs/autoround.json"
                command = [f"{tools}/qfuse", "compile", str(config), "-o", f"{out}/seed.o"]
                subprocess.run([*command, "--set=a=bits:4,group:32", *flags], check=True)
                yield (out / "seed.qfw").read_bytes()


def write_words(file: Path) -> None:
    """The short strings of the readers' sources, which hold all keys and most values."""
    folders = ("Checkpoint", "Formats", "Models", "Weights")
    text = "".join(f.read_text() for name in folders for f in (ROOT / "lib" / name).glob("*.cpp"))
    words = sorted(set(re.findall(r'"([\w.-]{2,40})"', text, re.ASCII)))
    file.write_text("".join(f'"\\"{word}\\""\n' for word in words))


def fuzz(target: str, tools: Path, out: Path, seconds: str) -> bool:
    corpus, log = out / target, out / f"{target}.log"
    corpus.mkdir(exist_ok=True)
    for index, seed in enumerate(make_seeds(target, tools, corpus.parent)):
        (corpus / f"seed{index}").write_bytes(seed)
    # A GGUF file that is cut short is refused before its keys are read as a model.
    longest = 1 << (18 if target == "gguf" else 15)
    flags = [f"-max_total_time={seconds}", "-timeout=60", "-rss_limit_mb=4096"]
    flags += [f"-max_len={longest}", f"-dict={out / 'words'}", f"-artifact_prefix={out / target}-"]
    with log.open("w") as stream:
        done = subprocess.run([tools / f"qfuse-fuzz-{target}", *flags, corpus], stderr=stream)
    ends = re.findall(r"^(?:#\d+\tDONE|SUMMARY).*", log.read_text(errors="replace"), re.MULTILINE)
    print(f"{target}: {' '.join(ends)}; see {log}", flush=True)
    return done.returncode == 0


def main(tools: str, out: str, seconds: str = "600", *targets: str) -> None:
    Path(out).mkdir(parents=True, exist_ok=True)
    write_words(Path(out, "words"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = pool.map(
            lambda target: fuzz(target, Path(tools), Path(out), seconds),
            targets or ("config", "gguf", "safetensors", "weights"),
        )
    sys.exit(not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
