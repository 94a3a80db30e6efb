"""Looking at the whole screen."""

from devicegate.refusal import Refusal
from devicegate_broker.workers.appium.driver import Driver, element_path
from devicegate_broker.workers.appium.registry import Tool, field
from devicegate_broker.workers.interface import Arguments
from devicegate_broker.workers.screenshots import screenshot_result

_BEFORE_SOURCE = rb'{"content":[{"type":"text","text":"```xml\n'
_AFTER_SOURCE = rb'\n```"}]}'


@Tool("appium_get_page_source", "Give the screen's elements as XML.", read_only=True)
async def get_page_source(driver: Driver, arguments: Arguments) -> bytes:
    # It can be megabytes and is already a JSON string, so it is spliced in as it came.
    source = memoryview(await driver.send("GET", "/source", None, acts=False))
    if source[0] != ord('"'):
        raise Refusal("device_error", "The driver gave no page source. Try again, or take a screenshot.")
    return b"".join((_BEFORE_SOURCE, source[1:-1], _AFTER_SOURCE))


@Tool("appium_get_window_size", "Give the screen's size in tap coordinates.", read_only=True)
async def get_window_size(driver: Driver, arguments: Arguments) -> str:
    window = await driver.window()
    return f"Width: {window.width:g}, Height: {window.height:g}"


@Tool(
    "appium_screenshot",
    "Give an image of the screen or an element, and its scale for taps.",
    {
        "elementUUID": {"type": "string"},
        "maxWidth": field("number", "In pixels. Left out, the image fits 1 MiB."),
        "returnRawBase64": field("boolean", "Ignored."),
    },
    read_only=True,
)
async def screenshot(driver: Driver, arguments: Arguments) -> bytes:
    async def window_width() -> float | None:
        return None if driver.platform == "android" else (await driver.window()).width

    element_id = arguments.get("elementUUID")
    image = await driver.send("GET", (element_path(element_id) if element_id else "") + "/screenshot", None, acts=False)
    return await screenshot_result(image, arguments.get("maxWidth"), None if element_id else window_width)
