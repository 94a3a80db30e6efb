"""MCP tool results, as the JSON that the edge passes on."""

import msgspec


def text_result(text: str) -> bytes:
    return msgspec.json.encode({"content": [{"type": "text", "text": text}]})


def json_result(value: object) -> bytes:
    return text_result(msgspec.json.encode(value).decode())
