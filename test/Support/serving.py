"""`qfuse serve` in a process of its own, on a free port."""

import contextlib
import http.client
import json
import re
import subprocess
import sys

import openai


class Server:
    """`log` has what it printed, once it has ended."""

    def __init__(self, model, *flags, key=None, launcher=()):
        line = [*launcher, sys.executable, "-m", "qfuse", "serve", model, "--port=0", *flags]
        line += ["--threads=1", "--name=m", *[f"--api-key={key}"] * bool(key)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process, self.log = subprocess.Popen(list(map(str, line)), **pipes), ""
        while not (found := re.search(r"serving m at (http://127\.0\.0\.1:(\d+)/v1)\n", self.log)):
            printed = self.process.stdout.readline()
            assert printed, self.log
            self.log += printed
        self.port = int(found[2])
        self.client = openai.OpenAI(base_url=found[1], api_key=key or "none", max_retries=0)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.process.kill() if kind else self.process.terminate()
        self.log += self.process.communicate()[0]
        if kind:
            print(self.log)
        assert kind or (self.process.returncode == 0 and "Traceback" not in self.log), self.log

    def send(self, path, body=None, **headers):
        """Returns the connection, whose response is yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body) if isinstance(body, dict | list) else body
        headers = self._headers | {name.replace("_", "-"): own for name, own in headers.items()}
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, path, body=None, **headers):
        with contextlib.closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def measure(self, name):
        found = re.search(rf"^qfuse_{re.escape(name)} (.+)", self.ask("/metrics")[1], re.MULTILINE)
        return float(found[1]) if found else 0


def refused(kind, words, call, *arguments, **options):
    """The client raises that kind of error, with these words. Returns it."""
    try:
        call(*arguments, **options)
    except kind as error:
        assert words in error.body["message"], error.body
        return error
    raise AssertionError(f"{options} was not refused")


def user(content):
    return [{"role": "user", "content": content}]
