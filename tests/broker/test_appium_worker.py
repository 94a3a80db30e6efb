import base64
import json
import re
from contextlib import asynccontextmanager
from urllib.parse import unquote

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate import settings
from devicegate.limits import MIB
from devicegate.refusal import Refusal
from devicegate_broker.workers.appium import AppiumWorker
from devicegate_broker.workers.appium.client import segment
from devicegate_broker.workers.interface import MARKER, FateUnknown, Launch, NotSent, Remote, SessionLost
from tests.support.appium import appium_server
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

ANDROID = Launch({"platformName": "Android", MARKER: "ours"}, 10)
IOS = Launch({"platformName": "iOS"}, 10)


@asynccontextmanager
async def worker_at(url):
    worker = AppiumWorker(settings.Worker(name="rack", kind="appium", url=url))
    try:
        yield worker
    finally:
        await worker.close()


class Device:
    def __init__(self, worker, remote):
        self.worker, self.remote = worker, remote

    async def content(self, tool, timeout=10, **arguments):
        return json.loads(await self.worker.call(f"appium_{tool}", arguments, self.remote, timeout))["content"]

    async def __call__(self, tool, **arguments):
        return (await self.content(tool, **arguments))[0]["text"]

    async def find(self, selector, strategy="accessibility id"):
        return re.match(r"elementId '(.+)'\n", await self("find_element", strategy=strategy, selector=selector))[1]

    async def refusal(self, tool, **arguments):
        with pytest.raises(Refusal) as raised:
            await self(tool, **arguments)
        return raised.value


@pytest.fixture
def farm():
    with simulated_phones(count=2, ios=1) as farm:
        yield farm


@pytest.fixture
async def worker(farm):
    async with worker_at(farm.url) as worker:
        yield worker


@pytest.fixture
async def device(worker):
    return Device(worker, await worker.create(ANDROID))


async def test_a_whole_session_on_real_appium():
    with appium_server("--allow-insecure", "*:session_discovery") as appium:
        async with worker_at(appium.url) as worker, worker_at(appium.url + "/wd/hub") as misplaced:
            await worker.ping()
            with pytest.raises(NotSent, match="base path"):
                await misplaced.ping()
            with pytest.raises(Refusal) as failed:
                await worker.create(Launch(appium.capabilities | {"appium:app": appium.app + ".apk"}, 30))
            assert failed.value.code == "device_error"
            assert appium.app not in failed.value.message

            remote = await worker.create(Launch(appium.capabilities | {MARKER: "ours"}, 30))
            assert remote.platform == "fake"
            assert (await worker.find("ours"), await worker.find("theirs")) == ([remote], [])
            attached, capabilities = await worker.attach(remote.id, "")
            assert (attached, capabilities["automationName"]) == (remote, "Fake")

            device = Device(worker, remote)
            note = await device.find("note", "id")
            await device("set_value", elementUUID=note, text="héllo")
            assert (await device("get_text", elementUUID=note)).endswith("Text: héllo")
            assert "Tapped" in await device("gesture", action="tap", elementUUID=await device.find("save", "id"))
            assert await device("gesture", action="tap", x=5, y=0) == "Tapped at (5, 0)."
            assert "<MockButton" in await device("get_page_source")
            assert await device("get_window_size") == "Width: 360, Height: 720"
            assert [block["type"] for block in await device.content("screenshot")] == ["text", "image"]
            assert (await device.refusal("find_element", strategy="id", selector="absent")).code == "not_found"

            assert await worker.exists(remote)
            await worker.delete(remote)
            await worker.delete(remote)
            assert not await worker.exists(remote)
            assert isinstance(await device.refusal("get_page_source"), SessionLost)


@pytest.mark.parametrize(
    ("launch", "save_at", "advice"), [(ANDROID, 320, "Its pixels are tap coordinates"), (IOS, 160, "by 0.5 ")]
)
async def test_a_note_is_typed_saved_and_seen(worker, launch, save_at, advice):
    device = Device(worker, await worker.create(launch))
    assert device.remote.app_id == "com.example.notes"
    field = await device.find("note")
    await device("set_value", elementUUID=field, text="a & b")
    await device("set_value", text=" 😀", w3cActions=True)
    await device("gesture", action="tap", x=60, y=save_at)
    assert '"a &amp; b 😀"' in await device("get_page_source")
    assert advice in await device("screenshot")
    assert "one element" in await device("screenshot", elementUUID=field)
    await device("gesture", action="tap", elementUUID=await device.find("note-1"))
    assert (await device.refusal("get_text", elementUUID=field)).code == "stale_element"


async def test_a_large_android_screenshot_fits_and_takes_one_request(farm, device):
    farm.large_screenshot()
    farm.requests.clear()
    assert len(await device.worker.call("appium_screenshot", {}, device.remote, 10)) < MIB
    assert len(farm.requests) == 1


async def test_the_offer_needs_no_server_and_its_schemas_are_flat(farm, worker):
    tools = (await worker.offer()).tools
    assert tools and not farm.requests
    for tool in tools:
        schema = tool["inputSchema"]
        jsonschema.Draft202012Validator.check_schema(schema)
        assert not {"oneOf", "anyOf", "allOf"} & set(schema)
        assert {"sessionId", *schema.get("required", ())} <= set(schema["properties"])


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("gesture", {"action": "tap", "x": 1}),
        ("set_value", {"text": "hi"}),
        *(("get_text", {"elementUUID": text}) for text in ("", ".", "..", "../../other", "x" * 5000)),
    ],
)
async def test_unusable_arguments_reach_no_device(farm, device, tool, arguments):
    farm.requests.clear()
    assert (await device.refusal(tool, **arguments)).code == "invalid_argument"
    assert not farm.requests


async def test_an_element_id_stays_one_segment_on_the_wire(farm, device):
    assert (await device.refusal("get_text", elementUUID="a/b?c#%2e")).code == "not_found"
    assert farm.requests[-1].path == f"/session/{device.remote.id}/element/a%2Fb%3Fc%23%252e/text"


@given(st.text() | st.text("./\\%2eE?#"))
def test_any_text_is_one_segment_or_refused(text):
    try:
        encoded = segment(text, "id")
    except Refusal as refusal:
        assert refusal.code == "invalid_argument"
    else:
        assert re.fullmatch(r"[\w.~%-]+", encoded) and encoded not in (".", "..") and unquote(encoded) == text


def w3c(error, message):
    return {"value": {"error": error, "message": message}}


@pytest.mark.parametrize(
    ("status", "body", "acting", "reading"),
    [
        (502, "<html>Bad Gateway</html>", "outcome_unknown", "unavailable"),
        (503, "", "outcome_unknown", "unavailable"),
        (504, w3c("timeout", "Gateway"), "outcome_unknown", "unavailable"),
        (200, "<html>Sign in</html>", "outcome_unknown", "unavailable"),
        (401, "", "unavailable", "unavailable"),
        (500, w3c("unknown error", "Unable to find session with ID: 1"), "session_ended", "session_ended"),
        (400, w3c("invalid selector", "'Unable to find session with ID'"), "invalid_argument", "invalid_argument"),
        (405, w3c("unknown method", "Not implemented"), "unsupported", "unsupported"),
        (500, w3c("unknown error", "Crashed on \ud83d"), "device_error", "device_error"),
    ],
)
async def test_a_failure_says_whether_anything_may_have_happened(farm, device, status, body, acting, reading):
    fault = farm.respond("/actions|/element", status, body)
    assert (await device.refusal("gesture", action="tap", x=1, y=1)).code == acting
    assert (await device.refusal("find_element", strategy="id", selector="note")).code == reading
    assert fault.hits == 2


async def test_a_tap_whose_answer_is_lost_is_not_repeated(farm, device):
    save = await device.find("save")
    farm.drop("/click", times=1)
    assert isinstance(await device.refusal("gesture", action="tap", elementUUID=save), FateUnknown)
    farm.hang("/click")
    assert isinstance(await device.refusal("gesture", action="tap", elementUUID=save, timeout=0.2), FateUnknown)
    await eventually(lambda: len(farm.seen("/click")) == 2)


async def test_half_an_emoji_does_not_cost_the_page_source(farm, device):
    farm.respond("/source", 200, {"value": '<a text="cut \ud83d"/>'})
    assert await device("get_page_source") == '```xml\n<a text="cut ?"/>\n```'


async def test_a_create_that_was_cut_short_is_found_by_its_marker(farm, worker):
    slow = farm.hang_create()
    with pytest.raises(FateUnknown):
        await worker.create(ANDROID._replace(timeout=0.2))
    slow.release()
    found = await eventually(lambda: worker.find("ours"))
    assert [remote.id for remote in found] == [session.id for session in farm.sessions]
    farm.simulator.session_discovery = False
    assert await worker.find("ours") is None


async def test_a_full_grid_is_well_and_shows_its_sessions(farm, worker):
    farm.simulator.session_discovery = False
    slots = [{"session": None}, {"session": {"sessionId": "g1", "capabilities": ANDROID.capabilities}}]
    full = farm.respond("/status", 200, {"value": {"ready": False, "nodes": [{"availability": "UP", "slots": slots}]}})
    await worker.ping()
    assert await worker.find("ours") == [Remote("g1", "android")]
    full.release()
    farm.respond("/status", 200, {"value": {"ready": False, "nodes": []}})
    with pytest.raises(NotSent, match="not ready"):
        await worker.ping()


async def test_attach_manages_without_the_capabilities_route(farm, device):
    farm.fail("/appium/capabilities", "unknown command")
    assert await device.worker.attach(device.remote.id, "android") == (Remote(device.remote.id, "android"), {})
    with pytest.raises(SessionLost):
        await device.worker.attach("unknown", "android")


async def test_a_stopped_server_is_not_taken_for_a_lost_session(farm, device):
    farm.stop()
    with pytest.raises(Refusal, match=r"^\[unavailable\]"):
        await device.worker.exists(device.remote)
    farm.start()
    assert not await device.worker.exists(device.remote)


async def test_the_login_is_sent_and_never_shown(farm):
    url = farm.url.replace("//", "//robot:hunter22@")
    farm.fail_create("android-1", f"No adb behind {url}\n    at start (/opt/appium/adb.js:1:2)")
    async with worker_at(url) as worker:
        with pytest.raises(Refusal) as failed:
            await worker.create(Launch({"platformName": "Android", "appium:udid": "udid-android-1"}, 10))
    assert failed.value.message == "No adb behind <address>. Check the capabilities and the app, then create again."
    assert farm.requests[0].headers["Authorization"] == "Basic " + base64.b64encode(b"robot:hunter22").decode()


async def test_the_farm_counts_a_phone_that_is_held_twice(farm, worker):
    for udid, count in (("udid-android-1", 0), ("udid-android-2", 0), ("udid-android-1", 1)):
        await worker.create(Launch({"platformName": "Android", "appium:udid": udid}, 10))
        assert farm.double_holds == count
