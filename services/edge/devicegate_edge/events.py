"""Server-sent events."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from devicegate.refusal import Refusal
from devicegate_edge import origins

KEEP_ALIVE = b":\n\n"
_MAX_UNSENT = 8


def event(data: bytes, name: bytes = b"message") -> bytes:
    # A line break in JSON can only be spacing, and here it would end the event's data.
    return b"".join((b"event: ", name, b"\ndata: ", data.replace(b"\n", b" ").replace(b"\r", b" "), b"\n\n"))


async def open_stream(request: web.BaseRequest, request_id: str) -> web.StreamResponse:
    headers = {"Content-Type": "text/event-stream", "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers | {"X-Request-Id": request_id})
    # The origin has already been checked, and headers cannot be added once the stream has begun.
    if origin := request.headers.get("Origin"):
        response.headers.update(origins.cors_headers(origin, ""))
    await response.prepare(request)
    return response


class Ahead:
    """Sends one call's notifications ahead of its answer. A slow reader loses the oldest."""

    def __init__(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        self._send = send
        self._unsent: deque[bytes] = deque(maxlen=_MAX_UNSENT)
        self._sending: asyncio.Task[None] | None = None

    def notify(self, message: bytes) -> None:
        self._unsent.append(message)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._drain())

    async def settle(self) -> None:
        if self._sending:
            await self._sending

    async def _drain(self) -> None:
        with suppress(Refusal):
            while self._unsent:
                await self._send(self._unsent.popleft())


class LateStream:
    """A reply that turns into a stream only if something comes ahead of the answer. Until then it can be a 401."""

    def __init__(self, request: web.BaseRequest, request_id: str) -> None:
        self._request = request
        self._request_id = request_id
        self._response: web.StreamResponse | None = None
        self.ahead = Ahead(self._write)

    async def finish(self, answer: bytes) -> web.StreamResponse | None:
        """None if it never became a stream."""
        await self.ahead.settle()
        if self._response is not None:
            await self._write(answer)
        return self._response

    async def _write(self, message: bytes) -> None:
        with suppress(ConnectionError):
            if self._response is None:
                self._response = await open_stream(self._request, self._request_id)
            await self._response.write(event(message))
