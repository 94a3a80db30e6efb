"""Server-sent events, read from a whole response body so that a line may have any length."""

from codecs import BOM_UTF8
from collections.abc import Iterator


def event_data(body: bytes) -> Iterator[bytes]:
    """The data of each event that has some. The last event counts even without its closing blank line."""
    pending: list[bytes] = []
    # Unlike str.splitlines, this splits at CR, LF and CRLF only, as the format does.
    for line in (*body.removeprefix(BOM_UTF8).splitlines(), b""):
        if line.startswith(b"data:") or line == b"data":
            pending.append(line[6:] if line.startswith(b"data: ") else line[5:])
        elif not line:
            if any(pending):
                yield b"\n".join(pending)
            pending = []
