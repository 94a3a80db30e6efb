"""Zooming with two fingers."""

from devicegate_broker.workers.appium.driver import Driver, Point, Rect
from devicegate_broker.workers.appium.tools.touch import (
    element_area,
    native_id,
    place,
    require_on_screen,
    screen_area,
    stroke,
    within,
)
from devicegate_broker.workers.interface import Arguments

_DEFAULT_VELOCITY = 2.2
# How far each finger gets from the middle, as a share of the shorter side.
_REACH = 0.3


async def pinch_zoom(driver: Driver, arguments: Arguments) -> str:
    scale, velocity = arguments["scale"], arguments.get("velocity", _DEFAULT_VELOCITY)
    if scale == 1:
        return "A scale of 1 changes nothing, so the screen was not touched."
    element_id = arguments.get("elementUUID") or None
    at_point = not element_id and ("x" in arguments or "y" in arguments)
    if scale > 1 and driver.platform == "android":
        target = {"elementId": element_id} if element_id else await _region(driver, arguments, at_point)
        await driver.execute("pinchOpenGesture", {"percent": 1 - 1 / scale, **target})
    elif scale > 1 and driver.platform == "ios" and not at_point:
        on = element_id and native_id(element_id)
        await driver.execute("pinch", {"scale": scale, "velocity": velocity, "elementId": on})
    else:
        middle, wide = await _middle_and_reach(driver, arguments, at_point)
        narrow = max(1, int(wide * scale if scale < 1 else wide / scale))
        reaches = (wide, narrow) if scale < 1 else (narrow, wide)
        fingers = []
        for number, side in ((1, -1), (2, 1)):
            start, end = (Point(middle.x + side * reach, middle.y) for reach in reaches)
            fingers.append(stroke(start, end, int(1000 / velocity), number=number))
        await driver.perform(*fingers)
    return f"Zoomed {'out' if scale < 1 else 'in'} with a scale of {scale:g}."


async def _region(driver: Driver, arguments: Arguments, at_point: bool) -> dict[str, int]:
    if at_point:
        middle, reach = await _middle_and_reach(driver, arguments, at_point)
        return {"left": middle.x - reach, "top": middle.y - reach, "width": 2 * reach, "height": 2 * reach}
    screen = await screen_area(driver)
    return {"left": 0, "top": 0, "width": int(screen.width), "height": int(screen.height)}


async def _middle_and_reach(driver: Driver, arguments: Arguments, at_point: bool) -> tuple[Point, int]:
    screen = await screen_area(driver)
    reach = min(screen.width, screen.height) * _REACH
    if element_id := arguments.get("elementUUID"):
        area = await element_area(driver, element_id)
        middle = within(_visible_part(area, screen))
        # Fingers that start too close together are not taken for a pinch.
        reach = min(reach, max(reach / 2, min(area.width, area.height) * _REACH))
    else:
        middle = await place(driver, arguments) if at_point else within(screen)
    require_on_screen(middle, screen)
    room = min(middle.x, middle.y, screen.width - 1 - middle.x, screen.height - 1 - middle.y)
    return middle, max(1, int(min(reach, room)))


def _visible_part(area: Rect, screen: Rect) -> Rect:
    left, top = max(area.x, 0), max(area.y, 0)
    right, bottom = min(area.x + area.width, screen.width), min(area.y + area.height, screen.height)
    return Rect(right - left, bottom - top, left, top)
