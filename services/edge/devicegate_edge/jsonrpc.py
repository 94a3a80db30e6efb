"""JSON-RPC messages in and out."""

from typing import Any, NamedTuple

import msgspec

from devicegate.limits import MAX_REQUEST_DEPTH

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
# Ours: the gateway refused the request, and the message starts with the reason code.
# MCP asks that new codes lie outside the range that JSON-RPC reserves.
REFUSED = -31000

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode

RequestId = str | int | None


class RpcError(Exception):
    def __init__(self, code: int, message: str, status: int = 200, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.data = data

    def body(self, request_id: RequestId) -> bytes:
        error = {"code": self.code, "message": str(self), **({} if self.data is None else {"data": self.data})}
        return encode({"jsonrpc": "2.0", "id": request_id, "error": error})


class Message(NamedTuple):
    # None for a notification.
    id: RequestId
    # Empty for a response, which we never asked for.
    method: str
    params: dict[str, Any]


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_REQUEST_DEPTH} levels deep")


def decode_json(text: bytes) -> Any:
    """Raises `ValueError` with the cause."""
    try:
        value = _decode(text.removeprefix(b"\xef\xbb\xbf"))
    except RecursionError:
        raise TooDeep from None
    if text.count(b"{") + text.count(b"[") > MAX_REQUEST_DEPTH:
        level = [value] if isinstance(value, dict | list) else []
        for _ in range(MAX_REQUEST_DEPTH):
            level = [
                child
                for parent in level
                for child in (parent.values() if type(parent) is dict else parent)
                if type(child) is dict or type(child) is list
            ]
        if level:
            raise TooDeep
    return value


def parse_body(body: bytes) -> Any:
    try:
        return decode_json(body)
    except TooDeep as error:
        raise RpcError(INVALID_REQUEST, f"The request is refused: {error}.", 400) from None
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"The body is not valid JSON: {error}.", 400) from None


def id_of(value: Any) -> RequestId:
    found = value.get("id") if type(value) is dict else None
    return found if type(found) is int or type(found) is str else None


def parse_message(value: Any) -> Message:
    if type(value) is not dict or value.get("jsonrpc") != "2.0":
        raise RpcError(INVALID_REQUEST, 'A request is a JSON object with "jsonrpc": "2.0".', 400)
    method, params, request_id = value.get("method"), value.get("params"), id_of(value)
    if method is None and ("result" in value or "error" in value):
        return Message(None, "", {})
    if type(method) is not str or not method:
        raise RpcError(INVALID_REQUEST, "method must be a string.", 400)
    if request_id is None and "id" in value:
        raise RpcError(INVALID_REQUEST, "id must be a string or an integer.", 400)
    if request_id is None and not method.startswith("notifications/"):
        raise RpcError(INVALID_REQUEST, "A request needs an id.", 400)
    if params is not None and type(params) is not dict:
        raise RpcError(INVALID_PARAMS, "params must be an object.", 400)
    return Message(request_id, method, params or {})


def result_body(request_id: RequestId, result: bytes, more_fields: bytes = b"") -> bytes:
    """`result` is a JSON object, and is spliced in unread: it may be many megabytes."""
    head = b'{"jsonrpc":"2.0","id":%b,"result":' % encode(request_id)
    if not more_fields:
        return b"".join((head, result, b"}"))
    separator = b"" if len(result) < 64 and not result[1:-1].strip() else b","
    return b"".join((head, b"{", more_fields, separator, memoryview(result)[1:], b"}"))
