"""Has clients of `qfuse serve` leave at random, and checks what they get and what they leave.

Each prompt repeats a number of its own, which the model then repeats. The cache is small, so that
answers wait, share pages and are put back. Clients leave while they send, wait or read.
"""

import argparse
import asyncio
import contextlib
import json
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path

from harness.servers import ask, read_metrics, serving

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
POLICY = {"quantization": {"bits": 4, "group_size": 32}}
CACHE_TOKENS = 1536
LEAD = "This is a log of the codes that were read out, one on each line, many times over. " * 4
# The allocators settle within the first quarter of the time. A leak would go on.
MOST_GROWTH_BYTES = 16 << 20


class Clients:
    def __init__(self, port: int) -> None:
        self.counts: Counter[str] = Counter()
        self._port, self._random = port, random.Random(1)
        self._codes: set[str] = set()

    def _write_request(self, code: str) -> bytes:
        choose = self._random.choice
        body: dict[str, object] = {"stream": choose([True, True, False]), "n": choose([1, 1, 1, 2])}
        body |= {"max_tokens": choose([12, 40, 130]), "ignore_eos": True}
        path, body["prompt"] = "completions", LEAD * choose([0, 1, 1]) + f"Code {code}\n" * 3
        if self._random.random() < 0.2:
            question = f"Repeat this code: {code}"
            path, body["messages"] = "chat/completions", [{"role": "user", "content": question}]
            body["response_format"] = {"type": choose(["text", "json_object"])}
        data = json.dumps(body)
        head = f"Host: localhost\r\nConnection: close\r\nContent-Length: {len(data)}"
        return f"POST /v1/{path} HTTP/1.1\r\n{head}\r\n\r\n{data}".encode()

    def _check(self, code: str, lines: list[bytes]) -> None:
        texts = ["", ""]
        for line in filter(lambda own: b"{" in own, lines):
            for choice in json.loads(line.removeprefix(b"data: "))["choices"]:
                message = choice.get("delta") or choice.get("message") or {}
                texts[choice["index"]] += choice.get("text") or message.get("content") or ""
        found = set(re.findall(r"(?=(\d{9}))", " ".join(texts))) & self._codes
        self.counts["answers with their own code"] += code in found
        self.counts["answers with another's code"] += bool(found - {code})

    async def _visit(self) -> None:
        code = str(self._random.randrange(10**8, 10**9))
        lines: list[bytes] = []
        self._codes.add(code)
        request, way = self._write_request(code), self._random.random()
        most_lines = self._random.randrange(8, 160) if way < 0.6 else sys.maxsize
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        outcome = "left while sending"
        writer.write(request if way > 0.05 else request[: self._random.randrange(len(request))])
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._random.expovariate(1 / 60) if way > 0.05 else 0.1):
                outcome = "left while waiting" if way > 0.05 else outcome
                while len(lines) < most_lines and (line := await reader.readline()):
                    lines.append(line)
                    outcome = "left while reading" if b"{" in line else outcome
                outcome = outcome if len(lines) == most_lines else "read to the end"
        writer.transport.abort()
        self.counts[outcome] += 1
        if lines and not lines[0].startswith(b"HTTP/1.1 200"):
            sys.exit(f"error: {b''.join(lines).decode()}")
        self._check(code, lines)

    async def run(self, until: float) -> None:
        while time.monotonic() < until:
            await self._visit()


async def soak(port: int, count: int, seconds: float) -> tuple[Counter[str], list[float]]:
    """Also returns the server's memory after each quarter of the time."""
    clients, memory = Clients(port), []
    async with asyncio.TaskGroup() as group:
        for _ in range(count):
            group.create_task(clients.run(time.monotonic() + seconds))
        for _ in range(4):
            await asyncio.sleep(seconds / 4)
            metrics = await asyncio.to_thread(read_metrics, port)
            memory.append(metrics["process_resident_memory_bytes"])
    return clients.counts, memory


def fill_cache(port: int) -> None:
    """This prompt needs every page, so a page that was lost makes it fail."""
    with ask(port, "/v1/completions", {"prompt": [9] * CACHE_TOKENS}) as response:
        response.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    (policy := options.folder / "policy.json").write_text(json.dumps(POLICY))
    flags = ["--config", policy, "--threads", options.threads, "--cache-tokens", CACHE_TOKENS]
    log = options.folder / "qfuse.log"
    with serving(log, sys.executable, "-m", "qfuse", "serve", MODEL, *flags) as port:
        fill_cache(port)
        before = read_metrics(port)
        counts, memory = asyncio.run(soak(port, options.clients, options.seconds))
        fill_cache(port)
        after = read_metrics(port)
    memory.append(after["process_resident_memory_bytes"])
    print(*(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")
    print(f"put back: {after['qfuse_put_back_total']:.0f}")
    print("memory in MB, by quarters and at the end:", *(f"{size / 1e6:.1f}" for size in memory))
    faults = {
        "an answer holds another's text": counts["answers with another's code"],
        "no answer repeats its code": not counts["answers with their own code"],
        "answers are left": after["qfuse_running"] or after["qfuse_waiting"],
        "connections are left": after["process_open_fds"] > before["process_open_fds"] + 1,
        "the memory grows": max(memory) - memory[0] > MOST_GROWTH_BYTES,
        f"the server reports a fault; see {log}": "Traceback" in log.read_text(),
    }
    sys.exit("\n".join(f"error: {fault}" for fault, is_found in faults.items() if is_found) or None)


if __name__ == "__main__":
    main()
