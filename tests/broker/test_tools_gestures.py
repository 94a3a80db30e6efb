"""What each touch puts on the wire. The server is a simulation: no real driver runs these gestures here."""

from contextlib import asynccontextmanager

import pytest

from tests.broker.test_appium_worker import ANDROID, IOS, Device, worker_at
from tests.support.phones import simulated_phones

both = pytest.mark.parametrize("platform", ["android", "ios"])
CARD = {"elementUUID": "card"}
TARGET = {"action": "scroll_to_element", "strategy": "id", "selector": "terms"}


@asynccontextmanager
async def recorded_phone(platform):
    """The screen is 500x1000, and the element `card` is 300x200 at (100, 400)."""
    with simulated_phones(count=1, ios=1) as farm:
        async with worker_at(farm.url) as worker:
            phone = Device(worker, await worker.create(IOS if platform == "ios" else ANDROID))
            phone.farm = farm
            for pattern, value in {
                "/window/rect": {"x": 0, "y": 0, "width": 500, "height": 1000},
                "/card/rect": {"x": 100, "y": 400, "width": 300, "height": 200},
                "/tall/rect": {"x": 0, "y": 800, "width": 500, "height": 3000},
                "POST .*/(actions|sync|click|back)$": None,
            }.items():
                farm.respond(pattern, 200, {"value": value})
            farm.requests.clear()
            yield phone


@pytest.fixture
async def phone(platform):
    async with recorded_phone(platform) as phone:
        yield phone


def acts(phone):
    """A finger is a line such as `5,6/0 down 50 up`: a move and its time, a press, a pause, a release."""
    forms = {"pointerMove": "{x},{y}/{duration}", "pointerDown": "down", "pointerUp": "up", "pause": "{duration}"}
    done = []
    for request in phone.farm.seen("POST .*/(actions|sync|click|back)$"):
        if "script" in request.body:
            done.append((request.body["script"], *request.body["args"]))
        elif sources := request.body.get("actions"):
            assert len({source["id"] for source in sources}) == len(sources)
            done += [" ".join(forms[step["type"]].format(**step) for step in one["actions"]) for one in sources]
        else:
            done.append(request.path.split("/", 3)[3])
    return done


@both
@pytest.mark.parametrize(
    ("action", "arguments", "expected"),
    [
        ("tap", CARD, ["element/card/click"]),
        ("tap", {"elementUUID": "", "x": 0, "y": 7}, ["0,7/0 down 50 up"]),
        ("double_tap", CARD, ["250,500/10 down up 100 down up"]),
        ("double_tap", {"x": 3, "y": 4}, ["3,4/10 down up 100 down up"]),
        ("long_press", {"x": 3, "y": 4}, ["3,4/0 down 2000 up"]),
        ("scroll", CARD | {"direction": "down"}, ["250,560/0 down 250 250,440/800 up"]),
        ("scroll", {"direction": "right", "duration": 90}, ["400,500/0 down 250 100,500/90 up"]),
        ("scroll", {"x": 1, "y": 2, "endX": 3, "endY": 0}, ["1,2/0 down 250 3,0/800 up"]),
        ("swipe", CARD | {"direction": "left"}, ["340,500/0 down 200 160,500/300 up"]),
        ("swipe", {"direction": "down", "speed": "fast"}, ["250,200/0 down 250,800/100 up"]),
        ("swipe", {"direction": "up", "speed": "slow"}, ["250,800/0 down 250 250,200/600 up"]),
        ("swipe", {"x": 1, "y": 2, "endX": 3, "endY": 4, "duration": 0}, ["1,2/0 down 200 3,4/0 up"]),
        (
            "pinch_zoom",
            {"scale": 0.2, "velocity": 4},
            ["100,500/0 down 220,500/250 up", "400,500/0 down 280,500/250 up"],
        ),
        (
            "pinch_zoom",
            {"scale": 0.5, "elementUUID": "tall"},
            ["151,900/0 down 201,900/454 up", "349,900/0 down 299,900/454 up"],
        ),
        ("pinch_zoom", {"scale": 1}, []),
        ("back", {}, ["back"]),
    ],
)
async def test_gestures_that_are_alike_on_both_platforms(phone, action, arguments, expected):
    await phone("gesture", action=action, **arguments)
    assert acts(phone) == expected


@both
@pytest.mark.parametrize(
    ("action", "arguments", "android", "ios"),
    [
        (
            "long_press",
            CARD | {"duration": 750},
            ["250,500/0 down 750 up"],
            [("mobile: touchAndHold", {"elementId": "card", "duration": 0.75})],
        ),
        (
            "scroll",
            {"direction": "up"},
            ["250,200/0 down 250 250,800/800 up"],
            [("mobile: scroll", {"direction": "up"})],
        ),
        ("swipe", {"direction": "up"}, ["250,800/0 down 200 250,200/300 up"], [("mobile: swipe", {"direction": "up"})]),
        (
            "pinch_zoom",
            {"scale": 4},
            [("mobile: pinchOpenGesture", {"percent": 0.75, "left": 0, "top": 0, "width": 500, "height": 1000})],
            [("mobile: pinch", {"scale": 4, "velocity": 2.2})],
        ),
        (
            "pinch_zoom",
            CARD | {"scale": 4, "velocity": 1},
            [("mobile: pinchOpenGesture", {"percent": 0.75, "elementId": "card"})],
            [("mobile: pinch", {"scale": 4, "velocity": 1, "elementId": "card"})],
        ),
        (
            "pinch_zoom",
            {"scale": 4, "x": 40, "y": 300},
            [("mobile: pinchOpenGesture", {"percent": 0.75, "left": 0, "top": 260, "width": 80, "height": 80})],
            ["30,300/0 down 0,300/454 up", "50,300/0 down 80,300/454 up"],
        ),
    ],
)
async def test_gestures_that_differ_by_platform(phone, platform, action, arguments, android, ios):
    await phone("gesture", action=action, **arguments)
    assert acts(phone) == (ios if platform == "ios" else android)


@both
async def test_a_drag_and_a_callers_own_steps(phone):
    await phone("drag_and_drop", sourceElementUUID="card", targetX=0, targetY=999)
    await phone("drag_and_drop", sourceX=1, sourceY=2, targetElementUUID="card", duration=300, longPressDuration=900)
    assert acts(phone) == ["250,500/0 down 600 0,999/1200 150 up", "1,2/0 down 900 250,500/300 150 up"]
    sources = [
        {"type": "pointer", "id": "thumb", "actions": [{"type": "pointerMove", "x": -4, "y": 9, "origin": "pointer"}]},
        {"type": "key", "id": "keys", "actions": [{"type": "keyDown", "value": "ß"}]},
    ]
    await phone("perform_actions", actions=sources)
    assert phone.farm.requests[-1].body == {"actions": sources}


@pytest.mark.parametrize("platform", ["ios"])
@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("gesture", {"action": "double_tap", "x": 1}, "needs y"),
        ("gesture", {"action": "long_press", "duration": 499, **CARD}, "500 ms"),
        ("gesture", {"action": "long_press", "elementUUID": "a/b?"}, "elementUUID"),
        ("gesture", {"action": "swipe", "x": 1, "y": 1}, "endX and endY"),
        ("gesture", {"action": "pinch_zoom"}, "scale"),
        ("gesture", {"action": "pinch_zoom", "scale": 2, "elementUUID": "a#"}, "elementUUID"),
        ("gesture", {"action": "pinch_zoom", "scale": 2, "y": 5}, "needs x"),
        ("gesture", {"action": "pinch_zoom", "scale": 2, "x": 500, "y": 5}, "off the 500x1000"),
        ("gesture", {"action": "scroll_to_element", "strategy": "id"}, "selector"),
        ("drag_and_drop", {"sourceElementUUID": "card", "targetX": 1}, "targetY"),
        ("drag_and_drop", {"sourceElementUUID": "card", "targetElementUUID": "tall"}, "off the 500x1000"),
    ],
)
async def test_bad_arguments_touch_nothing(phone, tool, arguments, cause):
    refusal = await phone.refusal(tool, **arguments)
    assert (refusal.code, cause in refusal.message, acts(phone)) == ("invalid_argument", True, [])


def list_of(phone, pages, found_after=None):
    """Each scroll shows the next page, up to the last."""
    farm = phone.farm
    for page in range(pages):
        farm.respond("/source", 200, {"value": f"<page{page}/>"}, when=lambda _, n=page: len(acts(phone)) <= n)
    farm.respond("/source", 200, {"value": f"<page{pages - 1}/>"})
    farm.respond("/element$", 200, {"value": {"ELEMENT": "t"}}, when=lambda _: len(acts(phone)) == found_after)


@both
@pytest.mark.parametrize(
    ("arguments", "stroke", "native"),
    [
        ({}, "250,635/0 down 250 250,365/600 up", {"direction": "down", "distance": 0.27}),
        (
            {"scrollDistance": 0.5, "direction": "up"},
            "250,350/0 down 250 250,650/600 up",
            {"direction": "up", "distance": 0.3},
        ),
        (
            {"scrollDistance": 0.1, "scrollDistancePreset": "large", "direction": "right"},
            "400,500/0 down 250 100,500/600 up",
            {"direction": "right", "distance": 0.6},
        ),
    ],
)
async def test_scrolling_stops_at_the_element(phone, platform, arguments, stroke, native):
    list_of(phone, pages=9, found_after=2)
    assert (await phone("gesture", **TARGET, **arguments)).startswith("elementId 't'\n")
    assert "without scrolling" in await phone("gesture", **TARGET)
    assert acts(phone) == [("mobile: scroll", native) if platform == "ios" else stroke] * 2


@both
@pytest.mark.parametrize(("pages", "scrolls", "why"), [(2, 2, "no further down"), (9, 4, "after scroll 4")])
async def test_scrolling_gives_up(phone, pages, scrolls, why):
    list_of(phone, pages)
    refusal = await phone.refusal("gesture", **TARGET, maxScrollAttempts=4)
    assert (refusal.code, why in refusal.message, len(acts(phone))) == ("not_found", True, scrolls)


@both
async def test_a_bad_selector_scrolls_nothing_and_a_failed_swipe_is_not_tried_another_way(phone):
    phone.farm.fail("/element$", "invalid selector")
    assert ((await phone.refusal("gesture", **TARGET)).code, acts(phone)) == ("invalid_argument", [])
    phone.farm.clear_faults()
    phone.farm.fail("/actions|/sync")
    assert (await phone.refusal("gesture", action="swipe", direction="up")).code == "device_error"
    assert len(acts(phone)) == 1
