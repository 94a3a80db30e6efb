"""An appium-mcp worker (at /mcp) and a WebDriver server (everywhere else) that answer at once.

It shares the cores with the system under test, so it is a bare protocol with answers encoded in advance.
Usage: python -m benchmarks.upstream PORT
"""

import asyncio
import base64
import io
import random
import re
import sys
import uuid
from typing import Any, cast

import msgspec
import uvloop
from PIL import Image

TEXT = "Welcome back, Alexandra"
# Reading this element's text takes a while, as on a real phone.
SLOW_ELEMENT, SLOW_SECONDS = "slow", 5
IMAGE_WIDTH = 500
# Noise does not compress, so this PNG is 2 MB in base64.
_IMAGE_HEIGHT = 1000
_SOURCE_NODE = '<android.widget.TextView text="Item" resource-id="com.example:id/row" bounds="[0,120][1080,240]"/>\n'
SOURCE_END = "end-of-the-page"
_SOURCE = f'<hierarchy>\n{_SOURCE_NODE * (200_000 // len(_SOURCE_NODE))}<View text="{SOURCE_END}"/></hierarchy>'

_SLOW_PATH = f"/{SLOW_ELEMENT}/text".encode()
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_HEAD = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
_encode = msgspec.json.encode

# The status, then the body in parts, so that a large one is not copied.
Answer = tuple[bytes, ...]


def _screenshot() -> str:
    noise = random.Random(0).randbytes(IMAGE_WIDTH * _IMAGE_HEIGHT * 3)
    file = io.BytesIO()
    Image.frombytes("RGB", (IMAGE_WIDTH, _IMAGE_HEIGHT), noise).save(file, "PNG", compress_level=0)
    return base64.b64encode(file.getbuffer()).decode()


def _text(text: str) -> bytes:
    return _encode({"content": [{"type": "text", "text": text}]})


def _tool(name: str, **types: str) -> dict[str, Any]:
    properties = {argument: {"type": kind} for argument, kind in (types | {"sessionId": "string"}).items()}
    return {"name": name, "description": name, "inputSchema": {"type": "object", "properties": properties}}


class _Params(msgspec.Struct, gc=False):
    name: str = ""


class _Message(msgspec.Struct, gc=False):
    method: str
    id: msgspec.Raw = msgspec.Raw()
    params: _Params | None = None


_decode_message = msgspec.json.Decoder(_Message).decode


class Mcp:
    def __init__(self, image: str) -> None:
        tools = [
            _tool("appium_session_management", action="string", platform="string", capabilities="string"),
            _tool("appium_driver_settings", action="string"),
            _tool("appium_get_text", elementUUID="string"),
            _tool("appium_get_page_source"),
            _tool("appium_get_window_size"),
            _tool("appium_screenshot", maxWidth="number", returnRawBase64="boolean"),
        ]
        server = {"name": "instant", "version": "1"}
        self._methods = {
            "initialize": _encode(
                {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
            ),
            "ping": b"{}",
            "tools/list": _encode({"tools": tools}),
        }
        self._tools = {
            "appium_driver_settings": _text("{}"),
            "appium_get_text": _text(TEXT),
            "appium_get_page_source": _text(_SOURCE),
            "appium_get_window_size": _text(f"Width: {IMAGE_WIDTH}, Height: {_IMAGE_HEIGHT}"),
            "appium_screenshot": _encode({"content": [{"type": "image", "data": image, "mimeType": "image/png"}]}),
        }

    def answer(self, method: bytes, body: bytes) -> Answer:
        if method != b"POST":
            return b"405 Method Not Allowed", b""
        message = _decode_message(body)
        if not message.id:
            return b"202 Accepted", b""
        if message.method != "tools/call" or not message.params:
            result = self._methods.get(message.method)
        elif message.params.name == "appium_session_management":
            result = _text(f"ANDROID session created successfully with ID: {uuid.uuid4()}")
        else:
            result = self._tools.get(message.params.name)
        if result is None:
            return b"200 OK", b'{"jsonrpc":"2.0","id":%b,"error":{"code":-32601,"message":"Not found"}}' % message.id
        return b"200 OK", b'{"jsonrpc":"2.0","id":%b,"result":' % message.id, result, b"}"


class WebDriver:
    def __init__(self, image: str) -> None:
        values = {
            b"status": {"ready": True},
            b"timeouts": {"implicit": 0},
            b"text": TEXT,
            b"source": _SOURCE,
            b"screenshot": image,
            b"rect": {"x": 0, "y": 0, "width": IMAGE_WIDTH, "height": _IMAGE_HEIGHT},
        }
        self._by_last_segment = {segment: _encode({"value": value}) for segment, value in values.items()}

    def answer(self, method: bytes, path: bytes) -> Answer:
        if body := self._by_last_segment.get(path.rpartition(b"/")[2]):
            return b"200 OK", body
        if path == b"/session":
            capabilities = {"platformName": "Android", "automationName": "UiAutomator2"}
            return b"200 OK", _encode({"value": {"sessionId": uuid.uuid4(), "capabilities": capabilities}})
        if method == b"DELETE":
            return b"200 OK", b'{"value":null}'
        return b"404 Not Found", b'{"value":{"error":"unknown command","message":"Not simulated"}}'


class Connection(asyncio.Protocol):
    def __init__(self, mcp: Mcp, webdriver: WebDriver) -> None:
        self._mcp = mcp
        self._webdriver = webdriver
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        while (head_end := data.find(b"\r\n\r\n")) >= 0:
            length = _CONTENT_LENGTH.search(data, 0, head_end)
            end = head_end + 4 + (int(length[1]) if length else 0)
            if len(data) < end:
                break
            method, path, _ = data.split(b" ", 2)
            if path == b"/mcp":
                status, *body = self._mcp.answer(method, data[head_end + 4 : end])
            else:
                status, *body = self._webdriver.answer(method, path)
            reply = (_HEAD % (status, sum(map(len, body))), *body)
            if path.endswith(_SLOW_PATH):
                asyncio.get_running_loop().call_later(SLOW_SECONDS, self._answer_late, reply)
            else:
                self._transport.writelines(reply)
            data = data[end:]
        self._unread = data

    def _answer_late(self, reply: tuple[bytes, ...]) -> None:
        if not self._transport.is_closing():
            self._transport.writelines(reply)


async def serve(port: int) -> None:
    image = _screenshot()
    mcp, webdriver = Mcp(image), WebDriver(image)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(mcp, webdriver), "127.0.0.1", port, backlog=4096)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
