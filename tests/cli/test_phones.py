import base64
import io
from xml.etree import ElementTree

import pytest
from aiohttp.test_utils import TestClient, TestServer
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from devicegate_cli.sandbox import page_source
from devicegate_cli.sandbox.phone import PHONES, Phone, WebDriverError
from devicegate_cli.sandbox.simulator import ELEMENT_KEY
from devicegate_cli.sandbox.webdriver import SIMULATOR, make_app


class Client:
    def __init__(self, http, prefix=""):
        self.http, self.prefix = http, prefix

    async def __call__(self, path, body=None, method=None):
        reply = await self.http.request(method or ("GET" if body is None else "POST"), self.prefix + path, json=body)
        self.status = reply.status
        return (await reply.json())["value"]

    async def create(self, platform, **capabilities):
        wanted = {"platformName": platform} | {f"appium:{name}": value for name, value in capabilities.items()}
        return await self("/session", {"capabilities": {"alwaysMatch": wanted, "firstMatch": [{}]}})

    async def find(self, selector, using="accessibility id"):
        return "/element/" + (await self("/element", {"using": using, "value": selector}))[ELEMENT_KEY]

    async def mobile(self, name, **arguments):
        return await self("/execute/sync", {"script": f"mobile: {name}", "args": [arguments]})

    async def touch(self, start, end):
        down, up = ({"type": "pointerMove", "x": x, "y": y} for x, y in (start, end))
        steps = [down, {"type": "pointerDown"}, up, {"type": "pointerUp"}]
        return await self("/actions", {"actions": [{"type": "pointer", "id": "finger", "actions": steps}]})


@pytest.fixture
async def server():
    async with TestClient(TestServer(make_app())) as http:
        yield Client(http)


@pytest.fixture(params=["Android", "iOS"])
async def phone(server, request):
    client = Client(server.http, "/session/" + (await server.create(request.param))["sessionId"])
    client.android = request.param == "Android"
    return client


async def test_a_saved_note_shows_in_the_source_and_the_screenshot_and_opens(phone):
    blank = await phone("/screenshot")
    field = await phone.find("note")
    await phone(field + "/value", {"text": 'Tea & "<milk>"'})
    await phone(await phone.find("save") + "/click", {})

    source = ElementTree.fromstring(await phone("/source"))
    assert any('Tea & "<milk>"' in node.attrib.values() for node in source.iter())
    shot = await phone("/screenshot")
    assert shot != blank
    assert Image.open(io.BytesIO(base64.b64decode(shot))).width == (720 if phone.android else 780)

    await phone(await phone.find("note-1") + "/click", {})
    assert await phone(await phone.find("body") + "/text") == 'Tea & "<milk>"'
    assert ((await phone(field + "/text"))["error"], phone.status) == ("stale element reference", 404)
    await phone(await phone.find("delete") + "/click", {})
    assert await phone(await phone.find("title") + "/text") == "Notes (0)"


async def test_keys_reach_the_field_after_a_tap_but_not_after_a_swipe(phone):
    field = await phone.find("note")
    rect = await phone(field + "/rect")
    inside = (rect["x"] + 5, rect["y"] + 5)
    keys = {"actions": [{"type": "key", "actions": [{"type": "keyDown", "value": key} for key in "hix\ue003"]}]}
    await phone.touch((inside[0] + 200, inside[1]), inside)
    await phone("/actions", keys)
    assert await phone(field + "/text") == ""
    await phone.touch(inside, inside)
    await phone("/actions", keys)
    assert await phone(field + "/text") == "hi"
    assert (await phone.touch(inside, (5000, 0)))["error"] == "move target out of bounds"


async def test_every_strategy_finds_the_same_button(phone):
    kind, label = ("android.widget.Button", "text") if phone.android else ("XCUIElementTypeButton", "label")
    locators = [
        ("com.example.notes:id/save" if phone.android else "save", "id"),
        ("save", "name"),
        (kind, "class name"),
        (f"//{kind}[@{label}='Save']", "xpath"),
        (f'//*[contains(@{label}, "av")]', "xpath"),
    ]
    assert {await phone.find(*locator) for locator in locators} == {await phone.find("save")}


async def test_apps_and_the_clipboard_take_each_drivers_own_argument_names(phone):
    source, app_id = ("appPath", "appId") if phone.android else ("app", "bundleId")
    assert (await phone.mobile("installApp", path="/shop.apk"))["error"] == "invalid argument"
    await phone.mobile("installApp", **{source: "https://builds.example.com/shop.apk?sig=1"})
    assert set(await phone.mobile("listApps")) == {"com.example.notes", "com.example.shop"}
    assert await phone.mobile("removeApp", **{app_id: "com.example.shop"}) is True
    assert set(await phone.mobile("listApps")) == {"com.example.notes"}
    await phone.mobile("setClipboard", content="aGk=")
    assert await phone.mobile("getClipboard") == "aGk="


async def test_a_create_takes_the_named_phone_or_the_first_free_one(server):
    assert (await server.create("Android", udid="sim-android-2"))["capabilities"]["udid"] == "sim-android-2"
    assert (await server.create("Android"))["capabilities"]["udid"] == "sim-android-1"
    assert (await server.create("Android"))["error"] == "session not created"
    assert (await server.create("iOS", udid="sim-android-1"))["error"] == "session not created"


async def test_a_session_expires_only_when_it_is_left_alone(server):
    now = 0
    server.http.app[SIMULATOR].clock = lambda: now
    path = "/session/" + (await server.create("iOS", newCommandTimeout=10))["sessionId"] + "/timeouts"
    for _ in range(3):
        now += 9
        assert (await server(path))["command"] == 10_000
    now += 11
    assert await server("/appium/sessions") == []
    assert ((await server(path))["error"], server.status) == ("invalid session id", 404)


@given(st.text())
def test_the_source_is_well_formed_whatever_was_typed(text):
    source = page_source.page_source(Phone(PHONES[0], draft=text))
    assert len(ElementTree.fromstring(source).find(".//android.widget.EditText").get("text")) == len(text)


@given(st.lists(st.sampled_from([*"/[]@*.='\"()-:1!", "//", "text", "hierarchy", "last()", "contains("])).map("".join))
def test_an_xpath_finds_widgets_or_is_an_invalid_selector(xpath):
    phone = Phone(PHONES[0])
    try:
        assert set(page_source.find(phone, "xpath", xpath)) <= set(phone.widgets())
    except WebDriverError as failure:
        assert failure.error == "invalid selector"
