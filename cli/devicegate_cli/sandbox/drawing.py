"""A simulated phone's screen as a PNG."""

import base64
import io
from functools import lru_cache

from devicegate_cli.sandbox.phone import Box, Widget

_PAPER, _INK, _FAINT, _ACCENT = "#fafafa", "#1c1c1e", "#c7c7cc", "#0a66d6"
# More than a row can show.
_DRAWN_CHARS = 60


@lru_cache(maxsize=64)
def screenshot(widgets: tuple[Widget, ...], screen: Box, scale: int, area: Box) -> str:
    """`area` of the screen, in base64."""
    from PIL import Image, ImageDraw, ImageFont

    def corners(box: Box) -> tuple[int, int, int, int]:
        return box.x * scale, box.y * scale, (box.x + box.width) * scale, (box.y + box.height) * scale

    image = Image.new("RGB", corners(screen)[2:], _PAPER)
    draw = ImageDraw.Draw(image)
    small, normal, large = (ImageFont.load_default(size * scale) for size in (11, 17, 26))
    draw.text((image.width / 2, 6 * scale), "Simulated phone", _INK, small, anchor="mt")
    for widget in widgets:
        left, top, right, bottom = outline = corners(widget.box)
        if widget.kind == "button":
            draw.rounded_rectangle(outline, 8 * scale, _ACCENT)
        elif widget.kind == "field":
            draw.rounded_rectangle(outline, 8 * scale, "white", _ACCENT if widget.focused else _FAINT, scale)
        elif widget.name != "title":
            draw.line((left, bottom, right, bottom), _FAINT, scale)
        draw.text(
            (left + 12 * scale, (top + bottom) / 2),
            " ".join(widget.text[:_DRAWN_CHARS].splitlines()),
            "white" if widget.kind == "button" else _INK,
            large if widget.name == "title" else normal,
            anchor="lm",
        )
    file = io.BytesIO()
    image.crop(corners(area)).save(file, "PNG", compress_level=3)
    return base64.b64encode(file.getbuffer()).decode()
