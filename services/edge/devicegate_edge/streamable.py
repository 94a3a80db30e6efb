"""MCP's Streamable HTTP transport, without sessions."""

import secrets
from typing import Any

from aiohttp import web

from devicegate.limits import MAX_RESULT_BYTES, MAX_UNAUTHENTICATED_BYTES
from devicegate.refusal import Refusal
from devicegate_edge import revisions
from devicegate_edge.events import LateStream, event
from devicegate_edge.following import notifier
from devicegate_edge.gateway import Gateway
from devicegate_edge.jsonrpc import INVALID_REQUEST, REFUSED, RpcError, id_of, parse_body
from devicegate_edge.mcp import Mcp, Reply
from devicegate_edge.web import header_credential, json_response, read_body

_MAX_BATCH = 100


class StreamableHttp:
    def __init__(self, gateway: Gateway, mcp: Mcp) -> None:
        self._gateway = gateway
        self._mcp = mcp

    async def handle(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        mcp = self._mcp
        credential = header_credential(request, self._gateway.settings.auth.gateway_header)
        if request.method != "POST":
            await mcp.admit(credential, "mcp/other", request_id)
            raise RpcError(INVALID_REQUEST, "Send each message as a POST. This server keeps no stream or session.", 405)
        declared = request.content_length
        if declared is not None and declared <= MAX_UNAUTHENTICATED_BYTES:
            return await self._answer(request, await read_body(request), credential, request_id)
        who = await mcp.admit(credential, "mcp/upload", request_id)
        with self._gateway.uploads.tab(who.tenant if who else "") as charge:
            return await self._answer(request, await read_body(request, charge=charge), credential, request_id)

    async def _answer(
        self, request: web.BaseRequest, body: bytes, credential: str, request_id: str
    ) -> web.StreamResponse:
        mcp, headers = self._mcp, request.headers
        try:
            value = parse_body(body)
        except RpcError:
            await mcp.admit(credential, "mcp/invalid", request_id)
            if headers.get("Content-Encoding", "identity").lower() != "identity":
                raise RpcError(INVALID_REQUEST, "Content-Encoding is not supported. Send plain JSON.", 415) from None
            raise
        accepted = headers.get("Accept", "").lower()
        if type(value) is list:
            status, body = await self._batch(value, request, credential, request_id)
        elif b"progressToken" in body and "text/event-stream" in accepted:
            late = LateStream(request, request_id)
            notifier.set(late.ahead.notify)
            status, body = await mcp.answer(value, headers, credential, request_id)
            if (stream := await late.finish(body)) is not None:
                return stream
        else:
            status, body = await mcp.answer(value, headers, credential, request_id)
        if not body:
            return web.Response(status=status)
        if "json" not in accepted and "text/event-stream" in accepted and "*/*" not in accepted and status == 200:
            response = web.Response(
                body=event(body), content_type="text/event-stream", headers={"X-Request-Id": request_id}
            )
        else:
            response = json_response(body, request_id, status)
        if type(value) is dict and value.get("method") == "initialize":
            # Nothing is kept under it. It only tells apart the request ids of clients that share a key.
            response.headers["Mcp-Session-Id"] = secrets.token_hex(16)
        return response

    async def _batch(self, values: list[Any], request: web.BaseRequest, credential: str, request_id: str) -> Reply:
        await self._mcp.admit(credential, "mcp/batch", request_id)
        if request.headers.get("MCP-Protocol-Version") not in revisions.WITH_BATCHES:
            raise RpcError(INVALID_REQUEST, "This protocol version has no batches. Send one message a request.", 400)
        if not 0 < len(values) <= _MAX_BATCH:
            raise RpcError(INVALID_REQUEST, f"A batch holds 1 to {_MAX_BATCH} messages.", 400)
        bodies: list[bytes] = []
        for value in values:
            try:
                if sum(map(len, bodies)) > MAX_RESULT_BYTES:
                    raise Refusal("too_large", "The batch's results are too large, so this request was not run.")
                bodies.append((await self._mcp.answer(value, request.headers, credential, request_id)).body)
            except Refusal as refusal:
                bodies.append(RpcError(REFUSED, str(refusal)).body(id_of(value)))
        joined = b",".join(filter(None, bodies))
        return Reply(200, b"[%b]" % joined) if joined else Reply(202, b"")
