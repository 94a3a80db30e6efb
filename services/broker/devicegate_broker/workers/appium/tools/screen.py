"""Looking at the whole screen."""

from devicegate.refusal import Refusal
from devicegate_broker.workers.appium.driver import Driver, element_path
from devicegate_broker.workers.appium.registry import ELEMENT, Tool, field
from devicegate_broker.workers.interface import Arguments
from devicegate_broker.workers.screenshots import screenshot_result

_BEFORE_SOURCE = rb'{"content":[{"type":"text","text":"```xml\n'
_AFTER_SOURCE = rb'\n```"}]}'


@Tool("appium_get_page_source", "Give the screen's elements and their attributes as XML.", read_only=True)
async def get_page_source(driver: Driver, arguments: Arguments) -> bytes:
    # It can be megabytes and is already a JSON string, so it is spliced in as it came.
    source = memoryview(await driver.send("GET", "/source", None, acts=False))
    if source[0] != ord('"'):
        raise Refusal("device_error", "The driver gave no page source. Try again, or take a screenshot.")
    return b"".join((_BEFORE_SOURCE, source[1:-1], _AFTER_SOURCE))


@Tool("appium_get_window_size", "Give the screen's size in the units that gestures take.", read_only=True)
async def get_window_size(driver: Driver, arguments: Arguments) -> str:
    window = await driver.window()
    return f"Width: {window.width:g}, Height: {window.height:g}"


@Tool(
    "appium_screenshot",
    "Give an image of the screen, or of one element, and say how its pixels map to tap coordinates.",
    {
        "elementUUID": ELEMENT,
        "maxWidth": field(
            "number", "The most pixels across. The result stays under 1 MiB unless this allows the full width."
        ),
        "returnRawBase64": field("boolean", "Has no effect: the result is always an image."),
    },
    read_only=True,
)
async def screenshot(driver: Driver, arguments: Arguments) -> bytes:
    async def window_width() -> float | None:
        return None if driver.platform == "android" else (await driver.window()).width

    element_id = arguments.get("elementUUID")
    image = await driver.get((element_path(element_id) if element_id else "") + "/screenshot", str)
    return await screenshot_result(image, arguments.get("maxWidth"), None if element_id else window_width)
