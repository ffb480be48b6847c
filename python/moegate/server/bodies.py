"""Reads request bodies, and keeps the work on large ones from delaying other callers."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from starlette.requests import Request

from moegate.server.errors import ApiError

_LARGE_BODY_BYTES = 64 << 10
_MAX_LARGE_BODIES = 32
MAX_BODY_BYTES = 4 << 20
MAX_BODY_SECONDS = 60

# Runs a function off the event loop, and returns its result.
InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


async def read_body(request: Request) -> bytes:
    too_large = ApiError(413, f"the body is larger than {MAX_BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large

    async def read() -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
        return bytes(body)

    try:
        return await asyncio.wait_for(read(), MAX_BODY_SECONDS)
    except asyncio.TimeoutError:
        raise ApiError(408, f"the body did not arrive within {MAX_BODY_SECONDS} s") from None


class BodyWorkers:
    """Parsing and tokenising a large body can take seconds, so those share one thread."""

    def __init__(self) -> None:
        self._large = ThreadPoolExecutor(1)
        self._places = asyncio.Semaphore(_MAX_LARGE_BODIES)

    def for_body(self, body: bytes) -> InThread:
        return self._run_large if len(body) > _LARGE_BODY_BYTES else asyncio.to_thread

    async def _run_large(self, work: Callable[[], Any]) -> Any:
        if self._places.locked():
            raise ApiError(429, "too many large requests wait; try again later", code="queue_full")
        async with self._places:
            return await asyncio.wrap_future(self._large.submit(work))
