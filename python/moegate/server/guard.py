"""Decides who may call the endpoint, before any of a request's body is read."""

import hmac
import ipaddress
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from moegate.server.errors import ApiError


class Guard:
    """ASGI middleware that asks for the token, and keeps web pages out.

    A page in the user's browser can reach loopback. It can post across origins, which the Origin
    header reveals. It can also point its own DNS name at this host, which the Host header reveals.
    """

    def __init__(
        self, app: ASGIApp, token: str | None, hosts: Collection[str], origins: Collection[str]
    ) -> None:
        self._app, self._token, self._origins = app, token, origins
        self._hosts = {"localhost", *(host.lower() for host in hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], Headers(scope=scope))
        app = JSONResponse(refusal.body(), refusal.status) if refusal else self._app
        await app(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> ApiError | None:
        if "origin" in headers and headers["origin"] not in self._origins:
            return ApiError(403, "web pages may not call this server; see --allow-origin")
        if self._token is None:
            if self._knows_host(headers.get("host", "")):
                return None
            return ApiError(403, "the Host header does not name this server; see --allow-host")
        # A page cannot know the token, so any name will do.
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if path == "/health" or (
            scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self._token.encode())
        ):
            return None
        return ApiError(401, "the API key is missing or wrong", code="invalid_api_key")

    def _knows_host(self, header: str) -> bool:
        name, _, port = header.rpartition(":")
        name = name if name and port.isdigit() else header
        try:
            ipaddress.ip_address(name.removeprefix("[").removesuffix("]"))
        except ValueError:
            return name.lower() in self._hosts
        return True
