import base64
import io
import json
import struct

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from devicegate.limits import MIB
from devicegate.refusal import Refusal
from devicegate_broker.workers import screenshots
from tests.support.phones import noise_png


def b64(data):
    return base64.b64encode(data).decode()


def plain(width, height, kind="PNG", mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, (width, height)).save(file, kind)
    return file.getvalue()


def window(width):
    async def window_width():
        if isinstance(width, Exception):
            raise width
        return width

    return window_width


async def screenshot_result(text, *more):
    return await screenshots.screenshot_result(msgspec.Raw(json.dumps(text).encode()), *more)


async def shot(data, max_width=None, window_width=None):
    result = json.loads(await screenshot_result(data, max_width, window_width))
    assert list(result) == ["content"]
    text, image = result["content"]
    return text["text"], image


def opened(block):
    image = Image.open(io.BytesIO(base64.b64decode(block["data"], validate=True)))
    assert block["mimeType"] == Image.MIME[image.format]
    return image


async def test_a_png_that_fits_is_never_decoded(monkeypatch):
    data = b64(plain(300, 600))
    monkeypatch.delattr(Image, "open")
    text, image = await shot(data, None, window(None))
    assert image == {"type": "image", "data": data, "mimeType": "image/png"}
    assert text == "Screenshot, 300x600 pixels. Its pixels are tap coordinates."


@pytest.mark.parametrize(("size", "max_width"), [((720, 1600), None), ((1440, 1600), None), ((1440, 1600), 1439)])
async def test_a_large_image_is_made_to_fit(size, max_width):
    result = await screenshot_result(b64(noise_png(*size)), max_width, window(None))
    assert MIB / 2 < len(result) < MIB
    text, block = json.loads(result)["content"]
    image = opened(block)
    assert image.width / image.height == pytest.approx(size[0] / size[1], rel=0.01)
    assert f"{image.width}x{image.height}" in text["text"]


async def test_asking_for_the_full_width_lifts_the_size_limit():
    data = b64(noise_png(720, 1600))
    assert (await shot(data, 720))[1]["data"] == data


@pytest.mark.parametrize(
    ("window_width", "advice"),
    [
        (window(None), "Multiply its pixels by 6 "),
        (window(400), "Multiply its pixels by 2 "),
        (window(200), "Its pixels are tap coordinates"),
        (window(Refusal("unavailable", "")), "appium_get_window_size"),
        (None, "not tap coordinates"),
    ],
)
async def test_the_text_maps_pixels_to_taps(window_width, advice):
    text, image = await shot(b64(plain(1200, 600, mode="RGBA")), 200.7, window_width)
    assert opened(image).size == (200, 100)
    assert advice in text


async def test_a_jpeg_in_wrapped_base64_keeps_its_type():
    _, image = await shot(base64.encodebytes(plain(40, 80, "JPEG")).decode())
    assert opened(image).format == "JPEG"


@pytest.mark.parametrize(
    ("data", "max_width", "code"),
    [
        ("", None, "device_error"),
        ("é", None, "device_error"),
        (b64(b"<html>not an image at all</html>"), None, "device_error"),
        (b64(noise_png(50, 50)[:200]), 10, "device_error"),
        (b64(plain(1, 1)[:16] + struct.pack(">II", 60_000, 60_000)), None, "too_large"),
        (b64(plain(1, 1)), 0, "invalid_argument"),
    ],
)
async def test_what_cannot_be_shown_is_refused(data, max_width, code):
    with pytest.raises(Refusal) as raised:
        await screenshot_result(data, max_width, None)
    assert raised.value.code == code


@given(st.sampled_from(["PNG", "JPEG", "GIF"]), st.integers(0, 200), st.binary(max_size=6))
async def test_a_damaged_file_gives_an_image_or_a_refusal(kind, at, damage):
    good = plain(16, 16, kind)
    try:
        _, image = await shot(b64(good[:at] + damage + good[at + len(damage) :]), 4)
    except Refusal as refusal:
        assert refusal.code in ("device_error", "too_large")
    else:
        assert image["data"]
