"""WebDriver requests to one server."""

from typing import TypeVar
from urllib.parse import quote

import msgspec

from devicegate import settings
from devicegate.refusal import Refusal, quoted
from devicegate_broker.workers.appium.errors import refusal_for
from devicegate_broker.workers.connection import mended_json
from devicegate_broker.workers.http import WorkerHttp
from devicegate_broker.workers.interface import FateUnknown

T = TypeVar("T")

# Node refuses a request whose head is over 16 KiB, and a character may take 12 bytes once it is encoded.
_MAX_SEGMENT_CHARS = 1000


class _Reply(msgspec.Struct):
    # A view of the body: a page source is passed on without being decoded.
    value: msgspec.Raw


_decode_reply = msgspec.json.Decoder(_Reply).decode


def segment(text: str, argument: str) -> str:
    """A caller's text as exactly one segment of a URL's path."""
    # Some proxies decode %2F before they resolve dots, so no part between slashes may be a dot segment either.
    parts = text.replace("\\", "/").split("/")
    if not text or "." in parts or ".." in parts or len(text) > _MAX_SEGMENT_CHARS:
        raise Refusal("invalid_argument", f"{argument} cannot be {quoted(text)}. Give it as a tool returned it.")
    return quote(text, safe="", errors="replace")


class Client:
    def __init__(self, worker: settings.Worker) -> None:
        self.name = worker.name
        self._worker = worker
        self._http = WorkerHttp(worker)

    async def send(self, method: str, path: str, body: object, timeout: float, acts: bool) -> msgspec.Raw:
        """The reply's `value`. Only a request that `acts` can have an unknown fate."""
        try:
            payload = None if body is None else msgspec.json.encode(body)
            response = await self._http.request(method, path, payload, timeout)
            if 200 <= response.status < 300:
                return self._value(response.utf8_body())
            raise refusal_for(response.status, mended_json(response.body), self._worker)
        except FateUnknown:
            if acts:
                raise
            message = f"Worker '{self.name}' gave no usable answer. The request only reads, so try again."
            raise Refusal("unavailable", message) from None

    def decode(self, value: msgspec.Raw, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(value, type=shape, strict=False)
        except (ValueError, RecursionError):
            raise Refusal("device_error", "The driver's answer has an unexpected form. Look at the screen.") from None

    async def close(self) -> None:
        await self._http.close()

    def _value(self, body: bytes) -> msgspec.Raw:
        try:
            return _decode_reply(body).value
        except (ValueError, RecursionError):
            pass
        try:
            return _decode_reply(mended_json(body)).value
        except (ValueError, RecursionError):
            raise FateUnknown(self.name, "its reply is not WebDriver") from None
