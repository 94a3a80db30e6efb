"""Fingers on the screen, as W3C input sources, and the places that they touch."""

import math
from typing import Any

from devicegate.refusal import Refusal, quoted
from devicegate_broker.workers.appium.client import segment
from devicegate_broker.workers.appium.driver import Driver, Point, Rect, element_path
from devicegate_broker.workers.appium.registry import need
from devicegate_broker.workers.interface import Arguments

Step = dict[str, Any]

DOWN: Step = {"type": "pointerDown", "button": 0}
UP: Step = {"type": "pointerUp", "button": 0}
COORDINATE = {"type": "integer", "minimum": 0}


def move(to: Point, milliseconds: int = 0) -> Step:
    return {"type": "pointerMove", "duration": milliseconds, "x": to.x, "y": to.y}


def pause(milliseconds: int) -> Step:
    return {"type": "pause", "duration": milliseconds}


def finger(*steps: Step, number: int = 1) -> dict[str, Any]:
    return {"type": "pointer", "id": f"finger{number}", "parameters": {"pointerType": "touch"}, "actions": steps}


def stroke(start: Point, end: Point, milliseconds: int, hold: int = 0, number: int = 1) -> dict[str, Any]:
    held = [pause(hold)] if hold else []
    return finger(move(start), DOWN, *held, move(end, milliseconds), UP, number=number)


def within(area: Rect, across: float = 0.5, down: float = 0.5) -> Point:
    return Point(math.floor(area.x + area.width * across), math.floor(area.y + area.height * down))


def shown(point: Point) -> str:
    return f"({point.x}, {point.y})"


async def screen_area(driver: Driver) -> Rect:
    """Touches count from the window's own corner, wherever the window is."""
    window = await driver.window()
    return Rect(window.width, window.height)


def native_id(element_id: str) -> str:
    """XCUITest puts the elementId of a `mobile:` command into a URL without encoding it."""
    if segment(element_id, "elementUUID") != element_id:
        raise Refusal("invalid_argument", f"elementUUID cannot be {quoted(element_id)}. Find the element again.")
    return element_id


async def element_area(driver: Driver, element_id: str) -> Rect:
    return await driver.get(element_path(element_id) + "/rect", Rect)


async def place(
    driver: Driver, arguments: Arguments, element: str = "elementUUID", x: str = "x", y: str = "y"
) -> Point:
    """The middle of the element that the arguments name, or else their coordinates."""
    # Models fill optional arguments that they do not mean with an empty string.
    if element_id := arguments.get(element):
        return within(await element_area(driver, element_id))
    need(arguments, f"A touch without {element}", x, y)
    return Point(arguments[x], arguments[y])


def require_on_screen(point: Point, screen: Rect) -> None:
    if not (0 <= point.x < screen.width and 0 <= point.y < screen.height):
        size = f"{screen.width:g}x{screen.height:g}"
        raise Refusal("invalid_argument", f"{shown(point)} is off the {size} screen. Scroll, or choose another place.")
