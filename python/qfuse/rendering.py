"""The process that renders a chat template, so that a runaway one costs only that process.

It runs as a script. Its first line of input is the template, and each later line has variables;
it answers those with {"text": ...} or {"error": ...}. All lines are JSON.
"""

import functools
import json
import re
import resource
import signal
import sys
from datetime import datetime
from typing import NoReturn

import jinja2.sandbox

_MAX_CPU_SECONDS, _MAX_BYTES, _MAX_OWN_CHARACTERS = 2, 1 << 30, 1 << 20


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.cache
def _compile(source: str) -> jinja2.Template:
    # These settings are the dialect that templates are written for.
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    # A generation block only marks text for training.
    return environment.from_string(re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source))


def _serve() -> None:
    most, _ = resource.getrlimit(resource.RLIMIT_AS)
    if not 0 <= most <= _MAX_BYTES:
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_BYTES, _MAX_BYTES))
    source = json.loads(sys.stdin.readline())
    for line in sys.stdin:
        # The timer's signal kills the process, even in the midst of one huge operation.
        signal.setitimer(signal.ITIMER_PROF, _MAX_CPU_SECONDS)
        try:
            answer = {"text": _compile(source).render(json.loads(line))}
            if len(answer["text"]) > _MAX_OWN_CHARACTERS + 8 * len(line):
                _refuse("it writes over a million characters of its own")
        except Exception as error:  # A template can raise whatever Python can.
            answer = {"error": str(error) or type(error).__name__}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
