"""Touching the screen."""

from devicegate.refusal import Refusal
from devicegate_broker.workers.appium.driver import Driver, element_path
from devicegate_broker.workers.appium.registry import Tool, about_element, field
from devicegate_broker.workers.appium.tools import pinching, scrolling
from devicegate_broker.workers.appium.tools.elements import STRATEGIES
from devicegate_broker.workers.appium.tools.touch import (
    COORDINATE,
    DOWN,
    UP,
    finger,
    move,
    native_id,
    pause,
    place,
    shown,
)
from devicegate_broker.workers.interface import Arguments

_TAP_MS = 50
_BETWEEN_TAPS_MS = 100
_LONG_PRESS_MS = 2000
# Both systems take a shorter press for a tap.
_SHORTEST_LONG_PRESS_MS = 500

gesture = Tool(
    "appium_gesture",
    "Touch elementUUID, or x,y. scroll and swipe take direction (in elementUUID, if given), or x,y,endX,endY. "
    "scroll down reveals what is below; swipe down moves the finger down. pinch_zoom takes scale. "
    "scroll_to_element takes strategy and selector, and gives the element's id.",
    {
        "elementUUID": {"type": "string"},
        **dict.fromkeys(("x", "y", "endX", "endY"), COORDINATE),
        "direction": {"type": "string", "enum": list(scrolling.DIRECTIONS)},
        "speed": field("string", "Of a swipe.", enum=list(scrolling.SPEEDS)),
        "duration": field("integer", "In ms. long_press: 2000.", minimum=0, maximum=10_000),
        "scale": field("number", "Above 1 zooms in.", minimum=0.01, maximum=10),
        "velocity": field("number", "Of a pinch: 2.2.", minimum=0.1, maximum=20),
        "strategy": {"type": "string", "enum": STRATEGIES},
        "selector": {"type": "string"},
        "maxScrollAttempts": {"type": "integer", "minimum": 1, "maximum": 80, "default": scrolling.DEFAULT_ATTEMPTS},
        "scrollDistance": field("number", "Step of scroll_to_element: 0.45.", minimum=0.05, maximum=1),
        "scrollDistancePreset": {"type": "string", "enum": list(scrolling.DISTANCES)},
    },
)


@gesture.action("tap")
async def tap(driver: Driver, arguments: Arguments) -> str:
    if element_id := arguments.get("elementUUID"):
        await driver.post(element_path(element_id) + "/click")
        return about_element(element_id, "Tapped.")
    at = await place(driver, arguments)
    await driver.perform(finger(move(at), DOWN, pause(_TAP_MS), UP))
    return f"Tapped at {shown(at)}."


@gesture.action("double_tap")
async def double_tap(driver: Driver, arguments: Arguments) -> str:
    at = await place(driver, arguments)
    await driver.perform(finger(move(at, 10), DOWN, UP, pause(_BETWEEN_TAPS_MS), DOWN, UP))
    return f"Tapped twice at {shown(at)}."


@gesture.action("long_press")
async def long_press(driver: Driver, arguments: Arguments) -> str:
    duration = arguments.get("duration", _LONG_PRESS_MS)
    if duration < _SHORTEST_LONG_PRESS_MS:
        raise Refusal("invalid_argument", f"A long_press needs a duration of at least {_SHORTEST_LONG_PRESS_MS} ms.")
    if driver.platform == "ios" and (element_id := arguments.get("elementUUID")):
        await driver.execute("touchAndHold", {"elementId": native_id(element_id), "duration": duration / 1000})
        return about_element(element_id, f"Pressed for {duration} ms.")
    at = await place(driver, arguments)
    await driver.perform(finger(move(at), DOWN, pause(duration), UP))
    return f"Pressed at {shown(at)} for {duration} ms."


gesture.action("scroll")(scrolling.scroll)
gesture.action("swipe")(scrolling.swipe)
gesture.action("pinch_zoom", needs=["scale"])(pinching.pinch_zoom)
gesture.action("scroll_to_element", needs=["strategy", "selector"])(scrolling.scroll_to_element)


@gesture.action("back")
async def back(driver: Driver, arguments: Arguments) -> str:
    await driver.post("/back")
    return "Went back."
