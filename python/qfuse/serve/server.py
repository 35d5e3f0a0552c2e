"""Putting the server together, and running it until a signal ends it."""

import argparse
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from ..arguments import LOOPBACK
from ..capi import Model
from ..drafters import Drafter
from ..errors import Error
from ..history import count_affordable_tokens
from ..processor import Processor
from ..ranks import SpreadBackend, SpreadModel
from .app import make_app
from .backend import Backend, LocalBackend
from .engine import Engine
from .guard import Guard
from .refusals import PATIENCE_SECONDS
from .service import Service, Talk
from .slots import round_to_pages

# Answers under way wait for each chunk of a prompt, and a GPU needs longer ones to be busy.
_CPU_CHUNK, _GPU_CHUNK = 256, 2048


def bind(host: str, port: int) -> socket.socket:
    """It refuses connections until the server runs."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # A client that neither reads nor leaves would keep its place, and hold up the server's end.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * PATIENCE_SECONDS)
        listener.bind(address)
    except OSError as error:
        raise Error(f"cannot listen on port {port} of {host}: {error.strerror}") from error
    return listener


def choose_sizes(options: argparse.Namespace, model: Model) -> tuple[int, int]:
    """The tokens of the cache, and those of a context."""
    affordable = count_affordable_tokens(model)
    context = options.context or min(model.max_positions, options.cache_tokens or affordable)
    useful = options.max_sequences * round_to_pages(context)
    return options.cache_tokens or max(context, min(affordable, useful)), context


def _protect(app: ASGIApp, options: argparse.Namespace) -> ASGIApp:
    if options.allow_origin:
        app = CORSMiddleware(app, options.allow_origin, allow_methods=["*"], allow_headers=["*"])
    is_public = options.host != LOOPBACK
    hosts = ["localhost", LOOPBACK, "::1", options.host, *options.allow_host]
    hosts += [socket.gethostname()] * is_public
    return Guard(app, hosts, is_public, options.allow_origin, options.api_key)


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: object) -> None:
        """The process ends normally after its last answer, unless a further SIGINT kills it."""
        self.should_exit = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _listen(listener: socket.socket, app: ASGIApp, name: str) -> None:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        proxy_headers=False,
        server_header=False,
    )
    server = _Server(config)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # A client may leave while it is written to.
    for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn takes them only once it has started.
        signal.signal(number, server.handle_exit)
    listener.listen(config.backlog)
    host, port, *_ = listener.getsockname()
    host = f"[{host}]" if ":" in host else host
    print(f"serving {name} at http://{host}:{port}/v1", file=sys.stderr)
    server.run([listener])


def run(
    listener: socket.socket,
    options: argparse.Namespace,
    processor: Processor,
    model: Model,
    talk: Talk,
    make_drafter: Callable[[int], Drafter | None],
) -> None:
    """`make_drafter` takes the tokens of a context."""
    engine = None
    if model.embedding and model.embedding.label_count:
        raise Error(f"{processor.path} is a reranker, for which the server has no endpoint")
    if not model.has_language_model:
        raise Error(f"{processor.path} has no language model of a known architecture")
    if model.has_logits:
        cache_tokens, context_tokens = choose_sizes(options, model)
        backend: Backend[Any] = (
            SpreadBackend(model, cache_tokens, context_tokens)
            if isinstance(model, SpreadModel)
            else LocalBackend(model, cache_tokens, context_tokens)
        )
        engine = Engine(
            backend,
            model,
            context_tokens=context_tokens,
            max_sequences=options.max_sequences,
            chunk_tokens=_GPU_CHUNK if model.device else _CPU_CHUNK,
            make_drafter=partial(make_drafter, context_tokens),
        )
    try:
        service = Service(options.name or options.model, processor, model, talk, engine)
        app = make_app(service, options.max_sequences + options.max_queue)
        _listen(listener, _protect(app, options), service.name)
    finally:
        if engine:
            engine.close()
