"""Servers of OpenAI's API on this machine, each for the length of a block."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from http.client import HTTPResponse
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener


def ask(port: int, path: str, body: object = None) -> HTTPResponse:
    data = None if body is None else json.dumps(body).encode()
    request = Request(f"http://127.0.0.1:{port}{path}", data, {"Content-Type": "application/json"})
    response: HTTPResponse = build_opener(ProxyHandler({})).open(request)
    return response


def read_metrics(port: int) -> dict[str, float]:
    with ask(port, "/metrics") as response:
        found = re.findall(r"^([^#].*) (\S+)$", response.read().decode(), re.MULTILINE)
    return {name: float(value) for name, value in found}


@contextlib.contextmanager
def serving(log: Path, *command: object) -> Iterator[int]:
    """Gives the port, once the server is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = list(map(str, [*command, "--port", port]))
    with log.open("w") as file, subprocess.Popen(line, stdout=file, stderr=file) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(OSError), ask(port, "/health"):
                    break
                time.sleep(0.2)
            else:
                sys.exit(f"error: the server ended; see {log}")
            yield port
        finally:
            process.terminate()
