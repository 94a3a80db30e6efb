"""Server-sent events."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator

from devicegate.limits import KIB

_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")
_MAX_EARLY_BYTES = 16 * KIB


def event_data(body: bytes) -> Iterator[bytes | memoryview]:
    """The data of each event that has some. The last event counts even without its closing blank line.

    A screenshot is one line of megabytes, so lines are found by searching, and are not copied.
    """
    body = body.removeprefix(BOM_UTF8)
    if b"\r" in body:
        body = body.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    view, start = memoryview(body), 0
    pending: list[memoryview] = []
    while start <= len(body):
        end = body.find(b"\n", start)
        end = len(body) if end < 0 else end
        head = body[start : min(start + 6, end)]
        if head[:5] in (b"data:", b"data"):
            pending.append(view[start + (6 if head == b"data: " else 5) : end])
        if not head or end == len(body):
            if any(pending):
                yield pending[0] if len(pending) == 1 else b"\n".join(pending)
            pending = []
        start = end + 1


class EarlyEvents:
    """Hands on events while their stream is still arriving. It stops at a long one, which can only be the result."""

    def __init__(self, take: Callable[[bytes | memoryview], None]) -> None:
        self._take = take
        self._unread = b""

    def feed(self, chunk: bytes) -> None:
        if len(self._unread) > _MAX_EARLY_BYTES:
            return
        arrived = self._unread + chunk
        end = max((arrived.rfind(mark) + len(mark) for mark in _EVENT_ENDS if mark in arrived), default=0)
        self._unread = arrived[end:]
        for data in event_data(arrived[:end]):
            self._take(data)
