"""An MCP client over Streamable HTTP, with one session that every caller of a worker shares.

The session is never ended with DELETE: when its last client leaves, appium-mcp deletes every device session.
"""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, Generic, Literal, TypeVar, cast

import msgspec

from devicegate import __version__, settings
from devicegate.limits import MIB
from devicegate.refusal import Code, Refusal
from devicegate_broker.workers.appium_mcp.events import EarlyEvents, event_data
from devicegate_broker.workers.connection import Response, mended_json
from devicegate_broker.workers.http import WorkerHttp, header_lines
from devicegate_broker.workers.interface import FateUnknown, NotSent, OnProgress, Progress
from devicegate_broker.workers.messages import public_message

T = TypeVar("T")

_METHOD_NOT_FOUND = -32601
_REASONS: dict[int, Code] = {-32602: "invalid_argument", -32002: "not_found"}
_MAX_BODY_BYTES = 10 * MIB
_MAX_PAGES = 100
_HANDSHAKE_SECONDS = 10
_ACCEPT = header_lines({"Accept": "application/json, text/event-stream"})
_HELLO = {
    "protocolVersion": "2025-11-25",
    # For a client that has the static viewers, appium-mcp does not build a page of HTML into each result.
    "capabilities": {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}},
    "clientInfo": {"name": "devicegate", "version": __version__},
}
_INITIALIZED = msgspec.json.encode({"jsonrpc": "2.0", "method": "notifications/initialized"})


class NotOffered(Refusal):
    """The worker has no such method or tool."""


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Message(msgspec.Struct, Generic[T]):
    id: int | str | None = None
    method: str | None = None
    result: T | msgspec.UnsetType = msgspec.UNSET
    error: _Error | None = None


class _ProgressNotice(msgspec.Struct):
    method: Literal["notifications/progress"]
    params: Progress


class _Welcome(msgspec.Struct, rename="camel"):
    protocol_version: str


@cache
def _decoder(shape: Any) -> Callable[[bytes | memoryview], _Message[Any]]:
    return msgspec.json.Decoder(_Message[shape]).decode


class McpClient:
    def __init__(self, worker: settings.Worker) -> None:
        self._worker = worker
        self._http = WorkerHttp(worker)
        # Requests in flight under one id lose their replies, so no caller's id is ever used.
        self._ids = itertools.count(1)
        self._handshake: asyncio.Task[bytes] | None = None

    async def request(
        self, method: str, params: Mapping[str, Any], timeout: float, shape: type[T], on_progress: OnProgress = None
    ) -> T:
        """The request's result. Reading it as `shape` at once saves a second pass over a large one."""
        request_id, body = self._encode(method, params, on_progress is not None)
        watch = EarlyEvents(partial(self._report, on_progress)).feed if on_progress else None
        for _ in range(2):
            handshake = self._shared_handshake()
            headers = handshake.result() if handshake.done() else await asyncio.shield(handshake)
            response = await self._http.request("POST", "", body, timeout, headers, watch)
            # Only a 404 for a session proves that the request did not run and may go out again.
            if response.status != 404 or b"Mcp-Session-Id" not in headers:
                return self._result(response, request_id, shape)
            if self._handshake is handshake:
                self._handshake = None
        raise NotSent(self._worker.name, "it does not keep its MCP session")

    async def listing(self, kind: str, field: str, timeout: float) -> list[dict[str, Any]]:
        """The entries under `field` on every page of `kind`/list."""
        entries: list[dict[str, Any]] = []
        params: dict[str, Any] = {}
        for _ in range(_MAX_PAGES):
            result = await self.request(f"{kind}/list", params, timeout, msgspec.Raw)
            try:
                page = msgspec.json.decode(result, type=dict[str, Any])
                entries += msgspec.convert(page.get(field), list[dict[str, Any]])
            except msgspec.DecodeError:
                raise NotSent(self._worker.name, f"its list of {kind} is malformed") from None
            if not page.get("nextCursor"):
                return entries
            params = {"cursor": page["nextCursor"]}
        raise NotSent(self._worker.name, f"its list of {kind} does not end")

    async def close(self) -> None:
        if self._handshake:
            self._handshake.cancel()
        await self._http.close()

    def _encode(self, method: str, params: Mapping[str, Any], wants_progress: bool = False) -> tuple[int, bytes]:
        request_id = next(self._ids)
        if wants_progress:
            params = {**params, "_meta": {"progressToken": request_id}}
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        if len(body) > _MAX_BODY_BYTES:
            raise Refusal("too_large", f"appium-mcp takes requests up to {_MAX_BODY_BYTES // MIB} MiB. Send less.")
        return request_id, body

    def _report(self, on_progress: Callable[[Progress], None], event: bytes | memoryview) -> None:
        """Only the request's own stream is read, and not the session's, so this is never another caller's."""
        with suppress(ValueError, RecursionError):
            progress = msgspec.json.decode(event, type=_ProgressNotice).params
            progress.message = progress.message and public_message(progress.message, self._worker)
            on_progress(progress)

    def _shared_handshake(self) -> asyncio.Task[bytes]:
        """A task of its own, so that racing calls share one outcome and none of them can cancel it."""
        handshake = self._handshake
        if handshake is None or (handshake.done() and (handshake.cancelled() or handshake.exception())):
            handshake = self._handshake = asyncio.create_task(self._initialize())
        return handshake

    async def _initialize(self) -> bytes:
        """Open a session, and give the headers that go with it."""
        request_id, body = self._encode("initialize", _HELLO)
        try:
            response = await self._http.request("POST", "", body, _HANDSHAKE_SECONDS, _ACCEPT)
            welcome = self._result(response, request_id, _Welcome)
            headers = _ACCEPT + header_lines({"MCP-Protocol-Version": welcome.protocol_version})
            if session := response.header(b"mcp-session-id"):
                headers += header_lines({"Mcp-Session-Id": session})
            await self._http.request("POST", "", _INITIALIZED, _HANDSHAKE_SECONDS, headers)
        except NotSent:
            raise
        except (Refusal, ValueError):
            raise NotSent(self._worker.name, "the MCP handshake failed") from None
        return headers

    def _result(self, response: Response, request_id: int, shape: type[T]) -> T:
        name = self._worker.name
        if response.status == 413:
            raise Refusal("too_large", f"The request is too large for worker '{name}'. Send less.")
        if response.status in (401, 403):
            raise NotSent(name, "it refuses the gateway's credentials")
        reply = _reply_to(request_id, response, shape)
        if reply and reply.error:
            raise self._refusal(reply.error)
        if reply and reply.result is not msgspec.UNSET:
            return reply.result
        if 300 <= response.status < 500:
            raise NotSent(name, f"it answers HTTP {response.status}")
        raise FateUnknown(name, f"HTTP {response.status} without a reply")

    def _refusal(self, error: _Error) -> Refusal:
        message = public_message(error.message, self._worker)
        if error.code == _METHOD_NOT_FOUND:
            return NotOffered("unsupported", f"Worker '{self._worker.name}' does not offer this. {message}")
        return Refusal(_REASONS.get(error.code, "device_error"), message)


def _reply_to(request_id: int, response: Response, shape: type[T]) -> _Message[T] | None:
    decode = _decoder(cast(type, shape))
    streamed = response.header(b"content-type").lower().startswith("text/event-stream")
    body = response.utf8_body()
    for data in event_data(body) if streamed else (body,):
        try:
            message = decode(data)
        except (ValueError, RecursionError):
            try:
                message = decode(mended_json(data))
            except (ValueError, RecursionError):
                continue
        # The server numbers its own requests, so one of them may carry our id.
        if message.id == request_id and message.method is None:
            return message
    return None
