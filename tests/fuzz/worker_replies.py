"""A byte that picks the parser, then a reply. Only Refusal comes out, and a result is valid JSON in valid UTF-8.

The transport is simulated.
"""

import base64
import io
import json
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import msgspec
from PIL import Image

from devicegate.refusal import Refusal
from devicegate.settings import Worker
from devicegate_broker.workers.appium.client import Client
from devicegate_broker.workers.appium_mcp.client import McpClient
from devicegate_broker.workers.appium_mcp.events import EarlyEvents
from devicegate_broker.workers.appium_mcp.replies import read_reply
from devicegate_broker.workers.connection import Connection, Response, TooLarge
from devicegate_broker.workers.messages import MAX_MESSAGE_CHARS, public_message
from devicegate_broker.workers.screenshots import screenshot_result

_WORKER = Worker(name="w", kind="appium", url="http://user:secret@rack.invalid:4723")
_webdriver, mcp_client = Client(_WORKER), McpClient(_WORKER)


def _check_json(result):
    json.loads(bytes(result).decode(), parse_int=str)


async def http(data):
    connection = Connection()
    connection.connection_made(SimpleNamespace(write=len, abort=lambda: None))
    answer = connection.send(b"", b"")
    connection.data_received(data[: len(data) // 2])
    connection.data_received(data[len(data) // 2 :])
    connection.connection_lost(None)
    with suppress(ConnectionError, TooLarge):
        assert answer.result().status >= 200


async def webdriver(data, status=200):
    async def request(*_):
        return Response(status, {}, data)

    _webdriver._http = SimpleNamespace(request=request)
    value = await _webdriver.send("GET", "", None, 1, True)
    bytes(value).decode()
    with suppress(Refusal):
        _webdriver.decode(value, dict[str, object])
    await _screenshot(value)
    return value


async def webdriver_error(data):
    await webdriver(data, 500)


async def mcp(data):
    kind = b"application/json" if data.startswith(b"{") else b"text/event-stream"
    early = EarlyEvents(partial(mcp_client._report, lambda progress: progress.message.encode()))
    early.feed(data[: len(data) // 2])
    early.feed(data[len(data) // 2 :])
    result = mcp_client._result(Response(200, {b"content-type": kind}, data), 1, msgspec.Raw)
    try:
        reply = read_reply(result)
    except msgspec.DecodeError:
        return
    for tool in ("appium_ai", "appium_screen_recording", "other"):
        _check_json(reply.for_caller(result, tool, "w"))
    await _screenshot(reply.image)


async def message(data):
    text = public_message(data.decode(errors="replace"), _WORKER)
    assert 0 < len(text) <= MAX_MESSAGE_CHARS and "\n" not in text


async def picture(data):
    await _screenshot(as_json(base64.b64encode(data).decode()), 2)


def as_json(text):
    return msgspec.Raw(msgspec.json.encode(text))


async def _screenshot(image, max_width=None):
    with suppress(Refusal):
        if image:
            _check_json(await screenshot_result(image, max_width, None))


def _drawn(kind):
    Image.new("RGB", (4, 4), "red").save(file := io.BytesIO(), kind)
    return file.getvalue()


PNG = base64.b64encode(_drawn("PNG"))
_ERROR = b"No http://user:secret@rack.invalid/a?b at /home/a/b, 10.0.0.1:80 Stacktrace: x"
_RESULT = (
    b'{"id":1,"x":0,"result":{"content":[{"type":"text","text":"a Vision image: b"},{"type":"image","data":"%b"},'
    b'{"type":"resource","resource":{"uri":"ui://a"}}],"isError":false,"structuredContent":{}}}' % PNG
)
_EXAMPLES = {
    http: [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nA: b\r\n\r\n",
        b"HTTP/1.0 200 OK\r\nConnection: close\r\n\r\n{}",
    ],
    webdriver: [b'{"value":"%b"}' % PNG, b'{"value":{"width":1,"text":"a\\n"},"x":0}'],
    webdriver_error: [b'{"value":{"error":"no such element","message":"%b","x":0}}' % _ERROR],
    mcp: [
        _RESULT,
        b"event: message\r\ndata: %b\r\n\r\n" % _RESULT,
        b'{"id":1,"result":{"content":[{"type":"text","text":"Screen recording saved to: /a/b"}]}}',
        b'data: {"method":"notifications/progress","params":{"progress":1,"total":2,"message":"%b"}}\n\n' % _ERROR,
        b'{"id":1,"error":{"code":-32602,"message":"%b"}}' % _ERROR,
    ],
    message: [_ERROR],
    picture: [_drawn(kind) for kind in ("PNG", "JPEG", "WEBP", "GIF")],
}
_PARSERS = list(_EXAMPLES)
SEEDS = [bytes([index]) + each for index, parser in enumerate(_PARSERS) for each in _EXAMPLES[parser]]


async def run(data):
    try:
        await _PARSERS[sum(data[:1]) % len(_PARSERS)](data[1:])
    except Refusal as refusal:
        refusal.to_proto()
