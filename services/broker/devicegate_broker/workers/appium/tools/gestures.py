"""Touching the screen."""

from typing import Any

from devicegate_broker.workers.appium.driver import Driver, Point, element_path
from devicegate_broker.workers.appium.registry import ELEMENT, Tool, about_element, field, need
from devicegate_broker.workers.interface import Arguments

Step = dict[str, Any]

DOWN: Step = {"type": "pointerDown", "button": 0}
UP: Step = {"type": "pointerUp", "button": 0}
_TAP_MS = 50


def move(to: Point, milliseconds: int = 0) -> Step:
    return {"type": "pointerMove", "duration": milliseconds, "x": to.x, "y": to.y}


def pause(milliseconds: int) -> Step:
    return {"type": "pause", "duration": milliseconds}


def finger(*steps: Step, number: int = 1) -> dict[str, Any]:
    return {"type": "pointer", "id": f"finger{number}", "parameters": {"pointerType": "touch"}, "actions": steps}


gesture = Tool(
    "appium_gesture",
    "Touch the screen. `tap` takes elementUUID, or x and y.",
    {
        "elementUUID": ELEMENT,
        "x": field("integer", "From the left edge, in the units of appium_get_window_size.", minimum=0),
        "y": field("integer", "From the top edge, in the units of appium_get_window_size.", minimum=0),
    },
)


@gesture.action("tap")
async def tap(driver: Driver, arguments: Arguments) -> str:
    # Models fill optional arguments that they do not mean with an empty string.
    if element_id := arguments.get("elementUUID"):
        await driver.post(element_path(element_id) + "/click")
        return about_element(element_id, "Tapped.")
    need(arguments, "A tap without elementUUID", "x", "y")
    at = Point(arguments["x"], arguments["y"])
    await driver.perform(finger(move(at), DOWN, pause(_TAP_MS), UP))
    return f"Tapped at ({at.x}, {at.y})."
