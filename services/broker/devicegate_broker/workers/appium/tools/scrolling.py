"""The gestures that draw one finger across the screen."""

from devicegate.refusal import Refusal, quoted
from devicegate_broker.workers.appium.driver import Driver, Point, Rect
from devicegate_broker.workers.appium.errors import DriverRefusal
from devicegate_broker.workers.appium.registry import about_element, need
from devicegate_broker.workers.appium.tools.touch import element_area, screen_area, shown, stroke, within
from devicegate_broker.workers.interface import Arguments

DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
# Milliseconds of movement, and of holding still before it.
SPEEDS = {"slow": (600, 250), "normal": (300, 200), "fast": (100, 0)}
DISTANCES = {"small": 0.25, "medium": 0.45, "large": 1.0}
DEFAULT_ATTEMPTS = 10

# A scroll names the content to reveal, so the finger goes the other way.
_OPPOSITE = {"up": "down", "down": "up", "left": "right", "right": "left"}
# The share of an area that a full stroke crosses. It keeps clear of the system's edge gestures.
_SPAN = 0.6
_SCROLL_MS, _SCROLL_HOLD_MS = 800, 250


def _across(area: Rect, heading: str, distance: float = 1) -> tuple[Point, Point]:
    right, down = (sign * distance * _SPAN / 2 for sign in DIRECTIONS[heading])
    return within(area, 0.5 - right, 0.5 - down), within(area, 0.5 + right, 0.5 + down)


async def _draw(driver: Driver, arguments: Arguments, heading: str | None, milliseconds: int, hold: int) -> str:
    if heading:
        element_id = arguments.get("elementUUID")
        start, end = _across(await (element_area(driver, element_id) if element_id else screen_area(driver)), heading)
    else:
        need(arguments, f"A {arguments['action']} without direction", "x", "y", "endX", "endY")
        start, end = Point(arguments["x"], arguments["y"]), Point(arguments["endX"], arguments["endY"])
    await driver.perform(stroke(start, end, arguments.get("duration", milliseconds), hold))
    return arguments.get("direction") or f"from {shown(start)} to {shown(end)}"


def _suits_xcuitest(driver: Driver, arguments: Arguments) -> bool:
    """Its own scroll and swipe take no duration."""
    whole_screen = "direction" in arguments and not arguments.get("elementUUID")
    return driver.platform == "ios" and whole_screen and "duration" not in arguments


async def scroll(driver: Driver, arguments: Arguments) -> str:
    direction = arguments.get("direction", "")
    if _suits_xcuitest(driver, arguments):
        await driver.execute("scroll", {"direction": direction})
        return f"Scrolled {direction}."
    return f"Scrolled {await _draw(driver, arguments, _OPPOSITE.get(direction), _SCROLL_MS, _SCROLL_HOLD_MS)}."


async def swipe(driver: Driver, arguments: Arguments) -> str:
    direction, speed = arguments.get("direction"), arguments.get("speed", "normal")
    if speed == "normal" and _suits_xcuitest(driver, arguments):
        await driver.execute("swipe", {"direction": direction})
        return f"Swiped {direction}."
    return f"Swiped {await _draw(driver, arguments, direction, *SPEEDS[speed])}."


async def scroll_to_element(driver: Driver, arguments: Arguments) -> str:
    if element_id := await _look_for(driver, arguments):
        return about_element(element_id, "Found without scrolling.")
    direction = arguments.get("direction", "down")
    distance = DISTANCES.get(arguments.get("scrollDistancePreset", "")) or arguments.get("scrollDistance")
    distance = distance or DISTANCES["medium"]
    attempts = arguments.get("maxScrollAttempts", DEFAULT_ATTEMPTS)
    missing = f"Nothing matches {quoted(arguments['selector'])}"
    page = await _page(driver)
    for done in range(1, attempts + 1):
        if driver.platform == "ios":
            await driver.execute("scroll", {"direction": direction, "distance": round(distance * _SPAN, 4)})
        else:
            ends = _across(await screen_area(driver), _OPPOSITE[direction], distance)
            await driver.perform(stroke(*ends, *SPEEDS["slow"]))
        if element_id := await _look_for(driver, arguments):
            return about_element(element_id, f"Found after scroll {done}.")
        before, page = page, await _page(driver)
        if page == before:
            raise Refusal("not_found", f"{missing}, and the page scrolls no further {direction}. Try the other way.")
    raise Refusal("not_found", f"{missing} after scroll {attempts}. Call again to go on, or check the selector.")


async def _look_for(driver: Driver, arguments: Arguments) -> str | None:
    try:
        return await driver.find(arguments["strategy"], arguments["selector"])
    except DriverRefusal as refusal:
        # A list that is still moving can drop an element in the middle of a search.
        if refusal.error in ("no such element", "stale element reference"):
            return None
        raise


async def _page(driver: Driver) -> bytes:
    return bytes(await driver.send("GET", "/source", None, acts=False))
