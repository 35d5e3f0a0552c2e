"""Who may ask: by the name that they call the server, the page that they come from, and a key."""

import ipaddress
import os
import secrets
from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from .refusals import Refusal


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class Guard:
    """A web page can reach this machine by pointing a name of its own at it, so names must be among
    the `hosts`. A server that `is_public` also answers to any address."""

    def __init__(
        self,
        app: ASGIApp,
        hosts: Collection[str],
        is_public: bool,
        origins: Collection[str],
        key: str | None,
    ) -> None:
        self._app, self._hosts, self._is_public = app, {own.lower() for own in hosts}, is_public
        self._origins, self._key = origins, key

    def _is_own(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return name in self._hosts or (self._is_public and _is_address(name))

    def _check(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if not self._is_own(host := headers.get("host", "")):
            message = "the Host header is not this server's; --allow-host adds a name"
            raise Refusal(message, code="foreign_host", status=403)
        if (origin := headers.get("origin")) not in (None, f"http://{host}", *self._origins):
            message = "requests from other origins are refused; --allow-origin adds one"
            raise Refusal(message, code="foreign_origin", status=403)
        is_preflight = scope["method"] == "OPTIONS" and origin in self._origins
        if not self._key or scope["path"] == "/health" or is_preflight:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), os.fsencode(self._key))
        if scheme.lower() != "bearer" or not is_right:
            message = "the API key is missing or wrong; send 'Authorization: Bearer KEY'"
            raise Refusal(message, code="invalid_api_key", status=401)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope)
        except Refusal as refusal:
            await JSONResponse(refusal.describe(), refusal.status)(scope, receive, send)
        else:
            await self._app(scope, receive, send)
