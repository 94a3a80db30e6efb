"""MCP's older HTTP+SSE transport: answers come down one stream, and messages go up as POSTs to any edge."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from devicegate.common.v1.common_pb2 import Identity
from devicegate.limits import MAX_REQUEST_BYTES
from devicegate.refusal import Refusal
from devicegate.tasks import Tasks
from devicegate_edge.events import KEEP_ALIVE, event, open_stream
from devicegate_edge.following import notifier
from devicegate_edge.gateway import Gateway, Unauthorized
from devicegate_edge.jsonrpc import INVALID_REQUEST, REFUSED, RpcError, id_of, parse_body, parse_message
from devicegate_edge.mcp import Mcp
from devicegate_edge.web import header_credential, read_body

MESSAGES_PATH = "/messages"

_MAX_UNREAD = 64
_RECHECK_SECONDS = 2
# With `--httpStream` a stream may be opened without a credential. Then its id, which is a secret, stands for its owner.
_ANYONE = Identity(tenant="default", issuer="public", subject="anonymous")


class _Stream(NamedTuple):
    owner: tuple[str, str, str]
    # Events to write. None ends the stream.
    events: asyncio.Queue[bytes | None]
    calls: Tasks


def _owner(who: Identity) -> tuple[str, str, str]:
    return who.tenant, who.issuer, who.subject


def opens_legacy_stream(request: web.BaseRequest) -> bool:
    """A Streamable HTTP client sends a GET too, but only after its handshake, and so with what that agreed."""
    headers = request.headers
    return request.method == "GET" and "Mcp-Session-Id" not in headers and "MCP-Protocol-Version" not in headers


class LegacySse:
    def __init__(self, gateway: Gateway, mcp: Mcp) -> None:
        self._gateway = gateway
        self._mcp = mcp
        self._streams: dict[str, _Stream] = {}
        # Calls whose stream is on another edge.
        self.calls = Tasks()

    async def stream(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        gateway, address = self._gateway, secrets.token_urlsafe(24)
        credential = header_credential(request, gateway.settings.auth.gateway_header)
        who = await self._mcp.admit(credential, "mcp/stream", request_id) or _ANYONE
        await gateway.relay(who, "open", address, request_id)
        stream = self._streams[address] = _Stream(_owner(who), asyncio.Queue(), Tasks())
        collecting = asyncio.create_task(self._collect(stream, who, credential, address, request_id))
        try:
            response = await open_stream(request, request_id)
            prefix = urlsplit(gateway.settings.public_url or "").path.rstrip("/")
            with suppress(ConnectionError):
                await response.write(event(f"{prefix}{MESSAGES_PATH}?sessionId={address}".encode(), b"endpoint"))
                while (data := await stream.events.get()) is not None:
                    await response.write(data)
            return response
        finally:
            del self._streams[address]
            collecting.cancel()
            self.calls.spawn(self._close(stream, who, address, request_id))

    async def post(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        gateway, address = self._gateway, request.query.get("sessionId", "")
        credential = header_credential(request, gateway.settings.auth.gateway_header)
        who = await self._mcp.admit(credential, "mcp/post", request_id) or _ANYONE
        if request.method != "POST":
            raise RpcError(INVALID_REQUEST, "Send each message as a POST.", 405)
        stream = self._streams.get(address)
        if stream is None or stream.owner != _owner(who):
            stream = None
            await gateway.relay(who, "find", address.encode(errors="replace").decode()[:64], request_id)
        with gateway.uploads.tab(who.tenant) as charge:
            value = parse_body(await read_body(request, charge=charge))
        parse_message(value)
        if stream:
            stream.calls.spawn(self._answer_here(stream, value, credential, address, request_id))
        else:
            self.calls.spawn(self._answer_elsewhere(who, value, credential, address, request_id))
        return web.Response(status=202, text="Accepted")

    async def _answer(
        self, value: Any, credential: str, address: str, request_id: str, notify: Callable[[bytes], None]
    ) -> bytes:
        notifier.set(notify)
        try:
            return (await self._mcp.answer(value, {"Mcp-Session-Id": address}, credential, request_id)).body
        except (Unauthorized, Refusal) as error:
            refusal = error.refusal if isinstance(error, Unauthorized) else error
            return b"" if id_of(value) is None else RpcError(REFUSED, str(refusal)).body(id_of(value))

    async def _answer_here(self, stream: _Stream, value: Any, credential: str, address: str, request_id: str) -> None:
        def send(message: bytes) -> None:
            stream.events.put_nowait(event(message) if stream.events.qsize() < _MAX_UNREAD else None)

        if body := await self._answer(value, credential, address, request_id, send):
            send(body)

    async def _answer_elsewhere(
        self, who: Identity, value: Any, credential: str, address: str, request_id: str
    ) -> None:
        relay = self._gateway.relay

        def notify(message: bytes) -> None:
            self.calls.spawn(relay(who, "post", address, request_id, message))

        answering = asyncio.create_task(self._answer(value, credential, address, request_id, notify))
        try:
            # A client whose stream has gone has left, and what its call holds must be freed.
            while not (await asyncio.wait([answering], timeout=_RECHECK_SECONDS))[0]:
                try:
                    await relay(who, "find", address, request_id)
                except Refusal as refusal:
                    if refusal.code == "not_found":
                        return
            if body := answering.result():
                if len(body) > MAX_REQUEST_BYTES:
                    too_large = Refusal("too_large", "The result is too large for this transport. Use /mcp.")
                    body = RpcError(REFUSED, str(too_large)).body(id_of(value))
                await relay(who, "post", address, request_id, body)
        finally:
            answering.cancel()

    async def _collect(self, stream: _Stream, who: Identity, credential: str, address: str, request_id: str) -> None:
        """Fetches what other edges have for the stream, and ends the stream with its credential or this edge."""
        try:
            while not self._gateway.stopping:
                try:
                    message = await self._gateway.relay(who, "receive", address, request_id)
                    stream.events.put_nowait(KEEP_ALIVE if message == b"{}" else event(message))
                    if stream.events.qsize() > _MAX_UNREAD:
                        return
                    if message == b"{}":
                        await self._mcp.admit(credential, "mcp/stream", request_id)
                        await asyncio.sleep(0.05)
                except Refusal:
                    await asyncio.sleep(1)
            await stream.calls.finish(_RECHECK_SECONDS)
        except Unauthorized:
            pass
        finally:
            stream.events.put_nowait(None)

    async def _close(self, stream: _Stream, who: Identity, address: str, request_id: str) -> None:
        await stream.calls.cancel()
        with suppress(Refusal):
            await self._gateway.relay(who, "close", address, request_id)
