"""One HTTP/1.1 connection to a worker, on llhttp.

A general client spends more on each request than all the rest of the Broker does. This one has no redirects,
cookies, proxies or retries, none of which may be used towards a worker anyway.
"""

import asyncio
import json
from collections.abc import Callable
from typing import NamedTuple, cast

import httptools

from devicegate.limits import MAX_RESULT_BYTES

_MAX_HEAD_BYTES = 256 * 1024

# Shown each part of a body as it arrives.
Watch = Callable[[bytes], None] | None


class Response(NamedTuple):
    status: int
    # Names in lower case.
    headers: dict[bytes, bytes]
    body: bytes

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1").strip()

    def utf8_body(self) -> bytes:
        """Invalid bytes are replaced. msgspec does not check the strings that it skips, and we pass those on."""
        if not self.body.isascii():
            try:
                self.body.decode()
            except UnicodeDecodeError:
                return self.body.decode(errors="replace").encode()
        return self.body


def mended_json(body: bytes | memoryview) -> bytes:
    """Text that an app cut in the middle of an emoji arrives as half a surrogate pair, which msgspec refuses."""
    try:
        return json.dumps(json.loads(str(body, "utf-8", "replace")), ensure_ascii=False).encode(errors="replace")
    except (ValueError, RecursionError):
        return b""


class TooLarge(Exception):
    pass


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Response] | None = None
        self._watch: Watch = None
        self._headers: dict[bytes, bytes] = {}
        self._chunks: list[bytes] = []
        self._head_bytes = self._body_bytes = 0
        self._in_body = False
        self.usable = True
        self.idle_since = 0.0

    def send(self, head: bytes, body: bytes, watch: Watch = None) -> asyncio.Future[Response]:
        """Fails with `ConnectionError` or `TooLarge`. Unless it succeeds, the connection must be closed."""
        self._answer = answer = asyncio.get_running_loop().create_future()
        self._watch = watch
        self._head_bytes = self._body_bytes = 0
        self._transport.write(head + body)
        return answer

    def fail(self, error: Exception) -> None:
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(error)
        self.close()

    def close(self) -> None:
        self.usable, self._answer, self._watch, self._chunks = False, None, None, []
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        # Bytes that nobody asked for would be taken for the next caller's answer.
        if self._answer is None:
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(ConnectionError())
        if self._answer is not None and not self._in_body:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.fail(ConnectionError())

    def connection_lost(self, error: Exception | None) -> None:
        framed = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        if self._in_body and not framed and error is None:
            self.on_message_complete()
        self.fail(ConnectionError())
        # It refers back to us, and the pair would wait for a full collection.
        del self._parser

    def on_message_begin(self) -> None:
        if self._answer is None:
            self.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._in_body = True

    def on_body(self, chunk: bytes) -> None:
        self._body_bytes += len(chunk)
        self._chunks.append(chunk)
        if self._body_bytes > MAX_RESULT_BYTES:
            self.fail(TooLarge())
        elif self._watch:
            self._watch(chunk)

    def on_message_complete(self) -> None:
        response = Response(self._parser.get_status_code(), self._headers, b"".join(self._chunks))
        self._headers, self._chunks, self._in_body = {}, [], False
        if response.status < 200:
            return
        answer, self._answer, self._watch = self._answer, None, None
        if answer is not None and not answer.done():
            answer.set_result(response)
        if not self._parser.should_keep_alive():
            self.close()
