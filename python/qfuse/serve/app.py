"""The routes, and the life of a request: its place in the queue, its body and its client."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from ..errors import Error, Status
from .bodies import Values
from .completions import chat, complete
from .embeddings import embed
from .refusals import MAX_BODY_BYTES, PATIENCE_SECONDS, Refusal
from .responses import respond
from .service import Service

# What it leaves on the stack is closed once the reply has been sent, or the client has left.
_Endpoint = Callable[[Service, bytes, ExitStack], Awaitable[Response]]
_ENDPOINTS: dict[str, _Endpoint] = {
    "/v1/chat/completions": chat,
    "/v1/completions": complete,
    "/v1/embeddings": embed,
    "/v1/responses": respond,
}
_DISCONNECTED = 499
# Proxies and clients end a stream that is silent, as it is while a long prompt is read.
_SILENCE_SECONDS = 15


def _refuse(refusal: Refusal) -> Response:
    headers = {"Retry-After": "1"} if refusal.status == 429 else {}
    return JSONResponse(refusal.describe(), refusal.status, headers)


async def _read_body(request: Request) -> bytes:
    too_large = f"a body may have at most {MAX_BODY_BYTES} bytes", None, "request_too_large", 413
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise Refusal(*too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise Refusal(*too_large)
    except TimeoutError:
        raise Refusal(f"the body took over {PATIENCE_SECONDS} seconds", status=408) from None
    return bytes(body)


class _Exchange:
    """One request, from when it has its body."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._is_streaming, self._last_sent = False, 0.0

    async def _pass_on(self, message: Message) -> None:
        self._is_streaming &= message.get("more_body", True)
        self._last_sent = time.monotonic()
        await self._send(message)

    async def _reply(self, making: Callable[[], Awaitable[Response]], scope: Scope) -> int:
        response = await making()
        if isinstance(response, StreamingResponse):
            self._is_streaming = True
            await response.stream_response(self._pass_on)
        else:
            await response(scope, self._receive, self._pass_on)
        return response.status_code

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def run(self, making: Callable[[], Awaitable[Response]], scope: Scope) -> int:
        """Returns the status. If the client leaves, the work is cancelled wherever it is."""
        work = asyncio.create_task(self._reply(making, scope))
        tasks = [work, asyncio.create_task(self._watch())]
        try:
            while not any(task.done() for task in tasks):
                await asyncio.wait(
                    tasks, timeout=_SILENCE_SECONDS / 3, return_when=asyncio.FIRST_COMPLETED
                )
                if self._is_streaming and time.monotonic() - self._last_sent > _SILENCE_SECONDS:
                    await self._pass_on(
                        {"type": "http.response.body", "body": b":\n\n", "more_body": True}
                    )
            return work.result() if work.done() else _DISCONNECTED
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


class _Queue:
    """The application behind every endpoint that takes a body."""

    def __init__(self, service: Service, max_requests: int) -> None:
        self._service, self._max_requests, self._count = service, max_requests, 0

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> int:
        if self._count > self._max_requests:
            message = f"the server has its limit of {self._max_requests} requests; try again later"
            raise Refusal(message, code="queue_full", status=429)
        data = await _read_body(Request(scope, receive))
        with ExitStack() as stack:
            making = partial(_ENDPOINTS[scope["path"]], self._service, data, stack)
            try:
                return await _Exchange(receive, send).run(making, scope)
            except Error as error:
                status = 400 if error.status in (Status.INVALID_ARGUMENT, Status.NO_TEXT) else 500
                raise Refusal(str(error), status=status) from None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._count += 1
        status = 500
        try:
            status = await self._serve(scope, receive, send)
        except ClientDisconnect:
            status = _DISCONNECTED
        except Refusal as refusal:
            status = refusal.status
            await _refuse(refusal)(scope, receive, send)
        finally:
            self._count -= 1
            self._service.metrics.requests.labels(scope["path"], status).inc()


def make_app(service: Service, max_requests: int) -> Starlette:
    started = int(time.time())

    def describe(name: str) -> Values:
        described: Values = {"id": name, "object": "model", "created": started, "owned_by": "qfuse"}
        return described | (
            {"max_model_len": service.engine.context_tokens} if service.engine else {}
        )

    async def list_models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": list(map(describe, service.adapters))})

    async def show_model(request: Request) -> Response:
        service.find_adapter(name := request.path_params["name"])
        return JSONResponse(describe(name or service.name))

    async def tell_health(_: Request) -> Response:
        if service.engine and service.engine.failure:
            raise Refusal("the engine has failed", status=503)
        return JSONResponse({"status": "ok"})

    async def tell_metrics(_: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def handle(request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = Refusal(
                f"{request.method} {request.url.path}: {error.detail.lower()}",
                status=error.status_code,
            )
        return _refuse(
            error if isinstance(error, Refusal) else Refusal("internal error", status=500)
        )

    queue = _Queue(service, max_requests)
    routes = [
        *(Route(path, queue, methods=["POST"]) for path in _ENDPOINTS),
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", show_model),
        Route("/health", tell_health),
        Route("/metrics", tell_metrics),
    ]
    handlers = dict.fromkeys([HTTPException, Refusal, Exception], handle)
    return Starlette(routes=routes, exception_handlers=handlers)
