"""MCP's older HTTP+SSE transport: answers come down one stream, and messages go up as POSTs to any edge."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from devicegate.common.v1.common_pb2 import Identity
from devicegate.limits import MAX_REQUEST_BYTES
from devicegate.refusal import Refusal
from devicegate.service import GRACE_SECONDS
from devicegate.tasks import Tasks
from devicegate_edge.events import KEEP_ALIVE, Ahead, event, open_stream
from devicegate_edge.following import notifier
from devicegate_edge.gateway import Gateway, Unauthorized
from devicegate_edge.jsonrpc import INVALID_REQUEST, REFUSED, RpcError, id_of, parse_body, parse_message
from devicegate_edge.mcp import Mcp
from devicegate_edge.shedding import READ_SECONDS, current_request, overloaded
from devicegate_edge.web import header_credential, read_body

MESSAGES_PATH = "/messages"

_MAX_CALLS = 256
_CREDENTIAL_SECONDS = 5
_FIND_SECONDS = 1
_POST_TRIES, _RETRY_SECONDS = 60, 0.5
# With `--httpStream` a stream may be opened without a credential. Then its id, which is a secret, stands for its owner.
_ANYONE = Identity(tenant="default", issuer="public", subject="anonymous")


class _Message(NamedTuple):
    value: Any
    who: Identity
    credential: str
    address: str
    request_id: str


class _Stream:
    def __init__(self, who: Identity, request: web.BaseRequest, response: web.StreamResponse) -> None:
        self.owner = _owner(who)
        self.request = request
        self.calls = Tasks()
        self.closed = False
        self._response = response
        self._turn = asyncio.Lock()

    async def write(self, data: bytes) -> None:
        """Waits for a slow reader, so that an unread result stays on its tenant's tab."""
        async with self._turn:
            if self.closed:
                return
            try:
                async with asyncio.timeout(READ_SECONDS):
                    await self._response.write(data)
            except (TimeoutError, ConnectionError):
                if transport := self.request.transport:
                    transport.abort()

    async def send(self, message: bytes) -> None:
        await self.write(event(message))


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
        # Calls whose stream is on another edge, and streams that are closing.
        self.calls = Tasks()

    async def stream(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        gateway, address = self._gateway, secrets.token_urlsafe(24)
        credential = header_credential(request, gateway.settings.auth.gateway_header)
        who = await self._mcp.admit(credential, "mcp/stream", request_id) or _ANYONE
        if gateway.stopping:
            raise Refusal("unavailable", "This edge is stopping. Connect again.")
        await gateway.relay(who, "open", address, request_id)
        response = await open_stream(request, request_id)
        stream = self._streams[address] = _Stream(who, request, response)
        upkeep = Tasks()
        try:
            prefix = urlsplit(gateway.settings.public_url or "").path.rstrip("/")
            await stream.write(event(f"{prefix}{MESSAGES_PATH}?sessionId={address}".encode(), b"endpoint"))
            collecting = upkeep.spawn(self._collect(stream, who, address, request_id))
            vouching = upkeep.spawn(self._while_admitted(stream, credential, request_id))
            await asyncio.wait([collecting, vouching], return_when=asyncio.FIRST_COMPLETED)
            return response
        finally:
            del self._streams[address]
            stream.closed = True
            self.calls.spawn(self._close(stream, upkeep, who, address, request_id))

    async def post(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        gateway, address = self._gateway, request.query.get("sessionId", "")[:64].encode(errors="replace").decode()
        credential = header_credential(request, gateway.settings.auth.gateway_header)
        who = await self._mcp.admit(credential, "mcp/post", request_id) or _ANYONE
        if request.method != "POST":
            raise RpcError(INVALID_REQUEST, "Send each message as a POST.", 405)
        stream = self._streams.get(address)
        if stream is None or stream.owner != _owner(who):
            stream = None
            await gateway.relay(who, "find", address, request_id)
        elif len(stream.calls) >= _MAX_CALLS:
            raise overloaded("calls on this stream")
        with ExitStack() as held:
            charge = held.enter_context(gateway.uploads.tab(who.tenant if credential else ""))
            value = parse_body(await read_body(request, charge=charge))
            parse_message(value)
            message = _Message(value, who, credential, address, request_id)
            # The stream may have closed while the body came in.
            if stream and not stream.closed:
                call = stream.calls.spawn(self._answer_here(stream, message))
            else:
                call = self.calls.spawn(self._answer_elsewhere(message))
            # The body is in memory for as long as its call runs.
            release = held.pop_all().close
            call.add_done_callback(lambda _: release())
        return web.Response(status=202, text="Accepted")

    async def _answer(self, message: _Message, send_ahead: Callable[[bytes], Awaitable[object]]) -> bytes:
        value, _, credential, address, request_id = message
        ahead = Ahead(send_ahead)
        notifier.set(ahead.notify)
        try:
            body = (await self._mcp.answer(value, {"Mcp-Session-Id": address}, credential, request_id)).body
        except (Unauthorized, Refusal) as error:
            refusal = error.refusal if isinstance(error, Unauthorized) else error
            body = b"" if id_of(value) is None else RpcError(REFUSED, str(refusal)).body(id_of(value))
        await ahead.settle()
        return body

    async def _answer_here(self, stream: _Stream, message: _Message) -> None:
        # The connection to cut over an unread result is the stream's, not the POST's.
        current_request.set(stream.request)
        if body := await self._answer(message, stream.send):
            await stream.send(body)

    async def _answer_elsewhere(self, message: _Message) -> None:
        """A client whose stream has gone has left, and what its call holds must be freed."""
        answering = self.calls.spawn(self._answer_by_relay(message))
        try:
            while not (await asyncio.wait([answering], timeout=_FIND_SECONDS))[0]:
                try:
                    await self._gateway.relay(message.who, "find", message.address, message.request_id)
                except Refusal as refusal:
                    if refusal.code == "not_found":
                        return
        finally:
            answering.cancel()

    async def _answer_by_relay(self, message: _Message) -> None:
        def post(body: bytes) -> Awaitable[bytes]:
            return self._gateway.relay(message.who, "post", message.address, message.request_id, body)

        body = await self._answer(message, post)
        if len(body) > MAX_REQUEST_BYTES:
            too_large = Refusal("too_large", "The call ran, but its result is too large for this transport. Use /mcp.")
            body = RpcError(REFUSED, str(too_large)).body(id_of(message.value))
        # The client would wait for ever for an answer that is lost, and it ignores one that comes twice.
        for _ in range(_POST_TRIES if body else 0):
            try:
                await post(body)
                return
            except Refusal as refusal:
                if refusal.code == "not_found":
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    async def _collect(self, stream: _Stream, who: Identity, address: str, request_id: str) -> None:
        """Fetches what other edges have for the stream, until this edge stops."""
        while not self._gateway.stopping:
            try:
                message = await self._gateway.relay(who, "receive", address, request_id)
            except Refusal:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            # A Broker that is stopping answers at once, with nothing.
            await (asyncio.sleep(0.05) if message == b"{}" else stream.send(message))
        await stream.calls.finish(GRACE_SECONDS)

    async def _while_admitted(self, stream: _Stream, credential: str, request_id: str) -> None:
        with suppress(Unauthorized):
            while True:
                await asyncio.sleep(_CREDENTIAL_SECONDS)
                # An AuthZ that cannot answer has not said that the credential is bad.
                with suppress(Refusal):
                    await self._mcp.admit(credential, "mcp/stream", request_id)
                stream.calls.spawn(stream.write(KEEP_ALIVE))

    async def _close(self, stream: _Stream, upkeep: Tasks, who: Identity, address: str, request_id: str) -> None:
        await upkeep.cancel()
        await stream.calls.cancel()
        with suppress(Refusal):
            await self._gateway.relay(who, "close", address, request_id)
