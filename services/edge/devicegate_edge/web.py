"""What the edge's HTTP handlers share: bodies in, JSON out."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from aiohttp import web

from devicegate.limits import MAX_REQUEST_BYTES, MIB
from devicegate.refusal import Refusal
from devicegate.rpc.security import strip_bearer
from devicegate_edge.jsonrpc import INVALID_REQUEST, RpcError

Handler = Callable[[web.BaseRequest, str], Awaitable[web.StreamResponse]]

_UPLOAD_SECONDS = 120
_STATUSES = {
    "invalid_argument": 400,
    "unauthenticated": 401,
    "insufficient_scope": 403,
    "policy_denied": 403,
    "not_found": 404,
    "not_session_owner": 404,
    "too_large": 413,
    "rate_limited": 429,
    "internal": 500,
    "outcome_unknown": 502,
    "upstream_auth": 502,
    "upstream_error": 502,
    "unavailable": 503,
}


def json_response(body: bytes, request_id: str, status: int = 200) -> web.Response:
    return web.Response(
        body=body, status=status, headers={"Content-Type": "application/json", "X-Request-Id": request_id}
    )


def refusal_response(refusal: Refusal, body: bytes, request_id: str) -> web.Response:
    response = json_response(body, request_id, _STATUSES.get(refusal.code, 409))
    if response.status in (429, 503):
        response.headers["Retry-After"] = str(max(1, math.ceil(refusal.retry_after_ms / 1000)))
    return response


def header_credential(request: web.BaseRequest, header: str) -> str:
    # Bytes that are not UTF-8 arrive as surrogates, which protobuf would refuse to carry.
    return strip_bearer(request.headers.get(header, "")).encode(errors="replace").decode()


async def read_body(
    request: web.BaseRequest, limit: int = MAX_REQUEST_BYTES, charge: Callable[[int], None] | None = None
) -> bytes:
    """`charge` may refuse. It is told a declared size at once, and any other as it arrives."""
    content, declared = request.content, request.content_length
    if (declared or 0) > limit:
        raise _too_large(limit)
    if charge and declared:
        charge(declared)
        charge = None
    if not charge and content.is_eof() and content.total_bytes <= limit:
        return content.read_nowait()
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in content.iter_any():
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise _too_large(limit)
                if charge:
                    charge(len(chunk))
    except (TimeoutError, web.RequestPayloadError):
        raise RpcError(INVALID_REQUEST, "The body did not arrive whole.", 400) from None
    return b"".join(chunks)


def _too_large(limit: int) -> RpcError:
    return RpcError(INVALID_REQUEST, f"[too_large] A request is at most {limit // MIB} MiB.", 413)
