"""The MCP revisions that the edge speaks, and what the one without a handshake asks of each request."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

from devicegate.refusal import quoted
from devicegate_edge.jsonrpc import INVALID_PARAMS, Message, RpcError, encode

MODERN = "2026-07-28"
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
SUPPORTED = (MODERN, *WITH_HANDSHAKE)
# Later revisions dropped JSON-RPC batches. A client of these two sends no version header, or may.
WITH_BATCHES = (None, "2025-03-26", "2024-11-05")
NAMED_BY = {"tools/call": "name", "resources/read": "uri"}

_HEADER_MISMATCH = -32020
_UNSUPPORTED_VERSION = -32022
_VERSION = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"


def is_modern(message: Message, headers: Mapping[str, str]) -> bool:
    """Raises if the version is unknown, or if headers that a proxy may have acted on disagree with the body."""
    header = headers.get("MCP-Protocol-Version")
    meta = message.params.get("_meta")
    meta = meta if type(meta) is dict else {}
    declared = meta.get(_VERSION)
    modern = declared is not None or header == MODERN or message.method == "server/discover"
    if declared is not None and header != declared:
        raise _mismatch("MCP-Protocol-Version")
    if header is not None and header not in SUPPORTED and message.method != "initialize":
        data = {"supported": SUPPORTED, "requested": header.encode(errors="replace").decode()[:64]}
        raise RpcError(
            _UNSUPPORTED_VERSION, f"The protocol version {quoted(data['requested'])} is not supported.", 400, data
        )
    if message.id is None:
        return modern
    if modern and (declared is None or type(meta.get(_CAPABILITIES)) is not dict):
        raise RpcError(INVALID_PARAMS, f"params._meta needs {_VERSION} and {_CAPABILITIES}.", 400)
    method = headers.get("Mcp-Method")
    if (modern or method is not None) and (method or "").strip() != message.method:
        raise _mismatch("Mcp-Method")
    name = headers.get("Mcp-Name")
    field = NAMED_BY.get(message.method)
    if field and (modern if name is None else _decoded("Mcp-Name", name) != message.params.get(field)):
        raise _mismatch("Mcp-Name")
    return modern


def mirrored_arguments(schema: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The header that a worker's schema names for an argument, and the way to that argument."""
    if not isinstance(schema, dict):
        return
    if path and isinstance(name := schema.get("x-mcp-header"), str):
        yield f"Mcp-Param-{name}", path
    if isinstance(properties := schema.get("properties"), dict):
        for name, inner in properties.items():
            yield from mirrored_arguments(inner, (*path, name))


def require_mirrored(mirrored: Mapping[str, tuple[str, ...]], arguments: Any, headers: Mapping[str, str]) -> None:
    for header, path in mirrored.items():
        value = arguments
        for name in path:
            value = value.get(name) if type(value) is dict else None
        expected = value if value is None or type(value) is str else encode(value).decode()
        given = headers.get(header)
        if (given and _decoded(header, given)) != expected:
            raise _mismatch(header)


def _decoded(header: str, value: str) -> str:
    value = value.strip()
    if not (value.startswith("=?base64?") and value.endswith("?=")):
        return value
    try:
        return base64.b64decode(value[9:-2], validate=True).decode()
    except ValueError:
        raise _mismatch(header) from None


def _mismatch(header: str) -> RpcError:
    return RpcError(_HEADER_MISMATCH, f"The {header} header is missing or disagrees with the body.", 400)
