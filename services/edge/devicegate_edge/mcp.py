"""MCP's methods. The edge keeps no session, so every request stands alone and any replica can answer it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from devicegate import __version__
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal, quoted
from devicegate_edge import revisions
from devicegate_edge.convert import as_object
from devicegate_edge.following import call_address, follow
from devicegate_edge.gateway import Gateway, Unauthorized
from devicegate_edge.jsonrpc import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    REFUSED,
    Message,
    RpcError,
    encode,
    id_of,
    parse_message,
    result_body,
)

_SERVER = {"name": "devicegate", "version": __version__}
_CAPABILITIES: dict[str, Any] = {"tools": {}, "resources": {}}
_INSTRUCTIONS = (
    "A shared device farm. Start with appium_session_management action=create, and delete the session when you are "
    "done. An error starts with a [reason] and says what to do next."
)
_COMPLETE = b'"resultType":"complete"'
# Private, because what is listed depends on who asks.
_CACHEABLE = _COMPLETE + b',"cacheScope":"private","ttlMs":10000'
_IN_BOTH = {"tools/list", "resources/list", "resources/templates/list"}
_METHODS = {False: {*_IN_BOTH, "initialize", "ping"}, True: {*_IN_BOTH, "server/discover"}}
KNOWN_METHODS = {*_METHODS[False], *_METHODS[True], "tools/call", "resources/read"}


class Reply(NamedTuple):
    status: int
    # Empty when the message needs no answer.
    body: bytes


def error_result(refusal: Refusal) -> bytes:
    return encode({"content": [{"type": "text", "text": str(refusal)}], "isError": True})


class Mcp:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def answer(self, value: Any, headers: Mapping[str, str], credential: str, request_id: str) -> Reply:
        """Raises `Unauthorized`, and a `Refusal` when the credential could not be checked."""
        try:
            try:
                message, modern = self._read(value, headers)
            except RpcError:
                await self.admit(credential, "mcp/invalid", request_id)
                raise
            if message.method == "tools/call":
                result, fields = await self._call_tool(message, headers, modern, credential, request_id), _COMPLETE
            elif message.method == "resources/read":
                result, fields = await self._read_resource(message, modern, credential, request_id), _CACHEABLE
            else:
                known = message.method in _METHODS[modern]
                who = await self.admit(credential, f"mcp/{message.method if known else 'other'}", request_id)
                if who and message.method == "notifications/cancelled":
                    address = call_address(headers, message.params.get("requestId"))
                    await self._gateway.relay(who, "cancel", address, request_id)
                if message.id is None:
                    return Reply(202, b"")
                if not known:
                    raise RpcError(
                        METHOD_NOT_FOUND, f"There is no method {quoted(message.method)}.", 404 if modern else 200
                    )
                result, fields = self._describe(message, who), _CACHEABLE
            return Reply(200, result_body(message.id, result, fields if modern else b""))
        except RpcError as error:
            return Reply(error.status, error.body(id_of(value)))

    async def admit(self, credential: str, action: str, request_id: str) -> Identity | None:
        """With `--httpStream`, a request without the header is let in, and only its tool calls are checked."""
        if not credential and not self._gateway.header_only:
            return None
        return await self._gateway.identify(credential, action, request_id)

    def _read(self, value: Any, headers: Mapping[str, str]) -> tuple[Message, bool]:
        message = parse_message(value)
        modern, params = revisions.is_modern(message, headers), message.params
        field = revisions.NAMED_BY.get(message.method)
        if field and type(params.get(field)) is not str:
            raise RpcError(INVALID_PARAMS, f"{message.method} needs params.{field} as a string.")
        tool = self._gateway.toolbox.tools.get(params["name"]) if modern and message.method == "tools/call" else None
        if tool and tool.mirrored:
            # Converted first, so that no spelling gets past a proxy. What cannot be is refused with the call.
            with suppress(Refusal):
                given = as_object(params.get("arguments"))
                given.pop(self._gateway.settings.auth.credential_arg, None)
                revisions.require_mirrored(tool.mirrored, tool.convert(given), headers)
        return message, modern

    async def _call_tool(
        self, message: Message, headers: Mapping[str, str], modern: bool, credential: str, request_id: str
    ) -> bytes:
        params = message.params
        following = follow(message, headers, modern)
        try:
            return await self._gateway.call_tool(
                params["name"], params.get("arguments"), credential, request_id, following
            )
        except Unauthorized:
            raise
        except Exception as error:
            return error_result(Refusal.of(error))

    async def _read_resource(self, message: Message, modern: bool, credential: str, request_id: str) -> bytes:
        uri = message.params["uri"]
        try:
            return await self._gateway.read_resource(uri, credential, request_id)
        except Unauthorized as error:
            if self._gateway.header_only:
                raise
            raise RpcError(REFUSED, str(error.refusal)) from None
        except Refusal as refusal:
            code = (INVALID_PARAMS if modern else -32002) if refusal.code == "not_found" else REFUSED
            raise RpcError(code, str(refusal), data={"uri": uri[:2048]}) from None

    def _describe(self, message: Message, who: Identity | None) -> bytes:
        toolbox = self._gateway.toolbox
        about = {"capabilities": _CAPABILITIES, "instructions": _INSTRUCTIONS}
        match message.method:
            case "tools/list":
                return toolbox.listing(who)
            case "resources/list":
                return toolbox.resources(who)
            case "resources/templates/list":
                return toolbox.templates(who)
            case "initialize":
                asked = message.params.get("protocolVersion")
                version = asked if asked in revisions.WITH_HANDSHAKE else revisions.WITH_HANDSHAKE[0]
                return encode({"protocolVersion": version, "serverInfo": _SERVER, **about})
            case "server/discover":
                meta = {"io.modelcontextprotocol/serverInfo": _SERVER}
                return encode({"supportedVersions": revisions.SUPPORTED, "_meta": meta, **about})
        return b"{}"
