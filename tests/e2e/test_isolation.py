"""The official client drives real Appium through the three services, on each kind of worker."""

import base64
import os
from contextlib import ExitStack

import pytest

from tests.support import unguarded
from tests.support.appium import appium_server
from tests.support.appium_mcp_standin import standin
from tests.support.gateway import SESSIONS, key_record, running_gateway
from tests.support.phones import simulated_phones

KEYS = [
    key_record("owner", "acme"),
    key_record("colleague", "acme"),
    key_record("boss", "acme", roles=["admin"]),
    key_record("stranger", "globex", subject="owner"),
]
TENANTS = {"acme": {"pools": ["lab"]}, "globex": {"pools": ["lab"]}}
UNKNOWN = "00000000-0000-4000-8000-000000000000"


@pytest.fixture(scope="module")
def appium():
    with appium_server() as server:
        yield server


@pytest.fixture(scope="module", params=["appium", "appium-mcp stand-in", "real appium-mcp"])
def gateway(request, appium):
    with ExitStack() as stack:
        if request.param == "appium":
            worker = {"kind": "appium", "url": appium.url}
        elif request.param == "appium-mcp stand-in":
            worker = {"kind": "appium-mcp", "url": stack.enter_context(standin()).url, "appiumUrl": appium.url}
        else:
            url = os.environ.get("APPIUM_MCP_URL") or pytest.skip("APPIUM_MCP_URL is not set")
            worker = {"kind": "appium-mcp", "url": url, "appiumUrl": appium.url}
        devices = [{"name": f"fake-{n}", "platform": "fake", "capabilities": appium.capabilities} for n in (1, 2)]
        workers = [{"name": "rack", "pool": "lab", "devices": devices, **worker}]
        yield stack.enter_context(running_gateway({"auth": {"apiKeys": KEYS}, "tenants": TENANTS, "workers": workers}))


@pytest.fixture
async def session(gateway):
    yield await gateway.caller("owner").open("general")
    for name in ("owner", "colleague", "stranger"):
        await gateway.caller(name).delete_all()


async def attempts(intruder, **named):
    """Every way to read, act on or end a session."""
    return [
        await intruder.call("appium_screenshot", **named),
        await intruder.call("appium_get_page_source", **named),
        await intruder.call("appium_gesture", action="tap", x=30, y=150, **named),
        await intruder.call(SESSIONS, action="select", **named),
        await intruder.call(SESSIONS, action="detach", **named),
        await intruder.call(SESSIONS, action="delete", **named),
    ]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_create_find_type_tap_screenshot_delete(gateway, mode):
    async with gateway.client("owner", mode=mode) as owner:
        session = await owner.open("general")
        note = (await owner.call("appium_find_element", strategy="id", selector="note")).element_id
        (await owner.call("appium_set_value", elementUUID=note, text="Grüße <b>", sessionId=session)).ok()
        assert "Grüße <b>" in (await owner.call("appium_get_text", elementUUID=note)).ok().text
        save = (await owner.call("appium_find_element", strategy="id", selector="save")).element_id
        (await owner.call("appium_gesture", action="tap", elementUUID=save)).ok()
        shot = (await owner.call("appium_screenshot")).ok()
        (image,) = [block for block in shot.content if block["type"] == "image"]
        assert base64.b64decode(image["data"]).startswith((b"\x89PNG", b"\xff\xd8"))

        (await owner.manage("delete")).ok()
        assert (await owner.call("appium_screenshot", sessionId=session)).code == "not_session_owner"
        assert "2 free" in (await owner.call("select_device")).text


@pytest.mark.parametrize("name", ["stranger", "colleague", "boss"])
async def test_nobody_else_reaches_or_sees_a_session(gateway, session, name):
    async with gateway.client(name) as intruder:
        foreign = await attempts(intruder, sessionId=session)
        assert {result.code for result in foreign} == {"not_session_owner"}
        assert foreign == await attempts(intruder, sessionId=UNKNOWN)
        for named in ({}, {"sessionId": ""}, {"sessionId": None}):
            assert {result.code for result in await attempts(intruder, **named)} == {"no_session"}
        assert session not in (await intruder.manage("list")).ok().text
        assert session not in (await intruder.call("select_device")).ok().text
    (await gateway.caller("owner").call("appium_get_page_source")).ok()


async def test_a_left_out_id_means_ones_own_session_and_not_the_newest(gateway, session):
    owner, stranger = gateway.caller("owner"), gateway.caller("stranger")
    note = (await owner.call("appium_find_element", strategy="id", selector="note")).element_id
    await stranger.open("general")
    (await owner.call("appium_set_value", elementUUID=note, text="mine alone")).ok()
    theirs = (await stranger.call("appium_find_element", strategy="id", selector="note")).element_id
    assert "mine alone" not in (await stranger.call("appium_get_text", elementUUID=theirs)).ok().text
    (await stranger.manage("delete")).ok()
    assert "mine alone" in (await owner.call("appium_get_text", elementUUID=note)).ok().text


async def test_a_session_outlives_all_three_services(gateway, session):
    owner = gateway.caller("owner")
    note = (await owner.call("appium_find_element", strategy="id", selector="note")).element_id
    (await owner.call("appium_set_value", elementUUID=note, text="before the crash")).ok()
    gateway.kill()
    gateway.start()
    assert "before the crash" in (await owner.call("appium_get_text", elementUUID=note)).ok().text
    for name in ("stranger", "colleague"):
        assert {r.code for r in await attempts(gateway.caller(name), sessionId=session)} == {"not_session_owner"}
    assert "1 free" in (await owner.call("select_device")).text


async def test_the_attempts_succeed_once_the_ownership_check_is_off():
    with simulated_phones(1) as phones:
        settings = {"auth": {"apiKeys": KEYS}, "tenants": TENANTS, "workers": [phones.worker(pool="lab")]}
        with running_gateway(settings, command=unguarded.command("ownership")) as gateway:
            session = await gateway.caller("owner").open()
            results = await attempts(gateway.caller("stranger"), sessionId=session)
            assert "not_session_owner" not in {result.code for result in results}
            assert not phones.sessions
