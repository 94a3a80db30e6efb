"""A screenshot as an MCP result that clients accept, with the way from its pixels to tap coordinates."""

import asyncio
import base64
import io
import math
import struct
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from devicegate.limits import KIB, MIB
from devicegate.refusal import Refusal

if TYPE_CHECKING:
    from PIL import Image

# Clients refuse results over 1 MiB. The rest is room for the text and the JSON-RPC envelope.
_MAX_BASE64_CHARS = MIB - 8 * KIB
_MAX_IMAGE_BYTES = _MAX_BASE64_CHARS // 4 * 3
# An 8K screen has 33 million.
_MAX_PIXELS = 50_000_000
# Pillow hands some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MAX_JPEG_SIDE = 65_500
_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
_HEAD = b'{"content":[{"type":"text","text":%b},{"type":"image","mimeType":%b,"data":"'


class _Picture(NamedTuple):
    # In base64.
    data: bytes
    mime_type: str
    width: int
    height: int


async def screenshot_result(
    image: msgspec.Raw, max_width: float | None, window_width: Callable[[], Awaitable[float | None]] | None
) -> bytes:
    """The result is under 1 MiB, unless `max_width` asks for the image at its full width.

    `image` is base64 in a JSON string.
    `window_width` gives the screen's width in tap coordinates, or None where those are the screenshot's own pixels.
    Leave it out for a picture of one element.
    """
    if max_width is not None and not max_width >= 1:
        raise Refusal("invalid_argument", "maxWidth is a number of pixels, at least 1.")
    try:
        data = _unquoted(image)
        original = _from_png_header(data) or await asyncio.to_thread(_from_any_header, data)
        if not 0 < original.width * original.height <= _MAX_PIXELS:
            raise _absurd_size()
        untouched = len(data) <= _MAX_BASE64_CHARS if max_width is None else max_width >= original.width
        shown = original if untouched else await asyncio.to_thread(_fitted, original, int(max_width or original.width))
    except (OSError, ValueError, SyntaxError, EOFError):  # Pillow reports a broken PNG chunk as a SyntaxError.
        raise Refusal("device_error", "The device's screenshot is not a readable image. Take another.") from None

    text = f"Screenshot, {shown.width}x{shown.height} pixels"
    if shown.width != original.width:
        text += f", reduced from {original.width}x{original.height}"
    text += ". " + await _tap_advice(shown.width, original.width, window_width)
    head = _HEAD % (msgspec.json.encode(text), msgspec.json.encode(shown.mime_type))
    return b"".join((head, shown.data, b'"}]}'))


def _unquoted(string: msgspec.Raw) -> bytes:
    """What it gives can go between quotes as it is, so megabytes pass through no JSON decoder or encoder."""
    quoted = memoryview(string)
    data = bytes(quoted[1:-1])
    if b"\\" in data:  # Android's encoder wraps lines, and strict clients refuse that.
        data = msgspec.json.encode("".join(msgspec.json.decode(string, type=str).split()))[1:-1]
    if bytes(quoted[:1]) != b'"' or b"\\" in data or not data.isascii():
        raise ValueError
    return data


async def _tap_advice(shown: int, original: int, window_width: Callable[[], Awaitable[float | None]] | None) -> str:
    if window_width is None:
        return "It shows one element, so its pixels are not tap coordinates."
    try:
        factor = (await window_width() or original) / shown
    except Refusal:
        return "For tap coordinates, scale it to the size that appium_get_window_size gives."
    if factor == 1:
        return "Its pixels are tap coordinates."
    return f"Multiply its pixels by {factor:.4g} to get tap coordinates."


def _absurd_size() -> Refusal:
    return Refusal("too_large", f"The screenshot is empty or has over {_MAX_PIXELS:,} pixels. Use the page source.")


def _from_png_header(data: bytes) -> _Picture | None:
    header = base64.b64decode(data[:32])
    if len(header) < 24 or not header.startswith(_PNG_START):
        return None
    return _Picture(data, "image/png", *struct.unpack(">II", header[16:]))


def _from_any_header(data: bytes) -> _Picture:
    with _opened(data) as image:
        return _Picture(data, f"image/{(image.format or '').lower()}", *image.size)


def _opened(data: bytes) -> "Image.Image":
    from PIL import Image

    try:
        return Image.open(io.BytesIO(base64.b64decode(data)), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise _absurd_size() from None


def _fitted(original: _Picture, width: int) -> _Picture:
    from PIL import Image

    with _opened(original.data) as opened:
        full = opened.convert("RGB")
    # PNG keeps small text sharp, but is slow to write, so it is tried only where it is likely to fit.
    lossless = len(original.data) * (width / full.width) ** 2 <= _MAX_BASE64_CHARS
    width = max(1, min(width, _MAX_JPEG_SIDE, full.width * _MAX_JPEG_SIDE // full.height))
    while True:
        height = min(max(1, round(full.height * width / full.width)), _MAX_JPEG_SIDE)
        image = full.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
        for name in ("PNG", "JPEG") if lossless else ("JPEG",):
            file = io.BytesIO()
            image.save(file, name, quality=80, compress_level=3)
            if file.tell() <= _MAX_IMAGE_BYTES:
                return _Picture(base64.b64encode(file.getbuffer()), f"image/{name.lower()}", width, height)
        lossless = False
        width = max(1, int(width * 0.95 * math.sqrt(_MAX_IMAGE_BYTES / file.tell())))
