"""Dragging, and input that the caller spells out step by step."""

from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.appium.registry import Tool, field
from devicegate_broker.workers.appium.tools import touch
from devicegate_broker.workers.appium.tools.touch import COORDINATE, DOWN, UP, finger, move, pause, shown
from devicegate_broker.workers.interface import Arguments

_PICK_UP_MS, _DRAG_MS, _DROP_MS = 600, 1200, 150
_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_STEP = {
    "type": "object",
    "properties": {
        "type": _TEXT
        | {"enum": ["pointerMove", "pointerDown", "pointerUp", "pointerCancel", "keyDown", "keyUp", "pause"]},
        "duration": _INTEGER | {"minimum": 0},
        **dict.fromkeys(("x", "y", "button"), _INTEGER),
        **dict.fromkeys(("value", "origin"), _TEXT),
    },
    "required": ["type"],
}
_SOURCE = {
    "type": "object",
    "properties": {
        "type": _TEXT | {"enum": ["pointer", "key", "none"]},
        "id": _TEXT,
        "parameters": {"type": "object", "properties": {"pointerType": _TEXT | {"enum": ["touch", "mouse", "pen"]}}},
        "actions": {"type": "array", "items": _STEP},
    },
    "required": ["type", "id", "actions"],
}


@Tool(
    "appium_drag_and_drop",
    "Hold the source, drag it to the target and let go. Each is an element, or X and Y.",
    {
        "sourceElementUUID": _TEXT,
        "sourceX": COORDINATE,
        "sourceY": COORDINATE,
        "targetElementUUID": _TEXT,
        "targetX": COORDINATE,
        "targetY": COORDINATE,
        "duration": field("integer", f"In ms: {_DRAG_MS}.", minimum=100, maximum=5000),
        "longPressDuration": field("integer", f"In ms: {_PICK_UP_MS}.", minimum=400, maximum=2000),
    },
)
async def drag_and_drop(driver: Driver, arguments: Arguments) -> str:
    source = await touch.place(driver, arguments, "sourceElementUUID", "sourceX", "sourceY")
    target = await touch.place(driver, arguments, "targetElementUUID", "targetX", "targetY")
    screen = await touch.screen_area(driver)
    for point in (source, target):
        touch.require_on_screen(point, screen)
    pick_up = pause(arguments.get("longPressDuration", _PICK_UP_MS))
    drag = move(target, arguments.get("duration", _DRAG_MS))
    await driver.perform(finger(move(source), DOWN, pick_up, drag, pause(_DROP_MS), UP))
    return f"Dragged from {shown(source)} to {shown(target)}."


@Tool(
    "appium_perform_actions",
    "Run W3C input sources in parallel, one for each finger.",
    {"actions": {"type": "array", "minItems": 1, "items": _SOURCE}},
    required=["actions"],
)
async def perform_actions(driver: Driver, arguments: Arguments) -> str:
    await driver.perform(*arguments["actions"])
    return "Performed the actions."
