"""The appium-mcp worker against the stand-in and the real server, each in front of real Appium."""

import asyncio
import json
import os
import re

import aiohttp
import pytest

from devicegate import settings
from devicegate.refusal import Refusal
from devicegate_broker.workers.appium_mcp import AppiumMcpWorker
from devicegate_broker.workers.interface import MARKER, Launch, NotSent, Remote, SessionLost
from tests.support.appium import appium_server
from tests.support.appium_mcp_standin import standin
from tests.support.programs import free_port

SIMULATORS = [f"AAAAAAAA-0000-0000-0000-00000000000{number}" for number in range(3)]
DEVICES = [
    {"platform": "android", "udid": "192.0.2.7:5555"},
    {"platform": "ios", "udid": "00008110-000A1B2C3D4E5F60"},
    {"platform": "ios", "udid": SIMULATORS[0], "name": "iPad (10th generation)", "state": "Booted"},
    {"platform": "ios", "udid": SIMULATORS[1], "name": "iPad (10th generation)", "state": "Booted"},
    {"platform": "ios", "udid": SIMULATORS[2], "name": "iPhone 16", "state": "Shutdown"},
]


@pytest.fixture(scope="module")
def appium():
    with appium_server() as server:
        yield server


@pytest.fixture(scope="module")
def fake(appium):
    with standin(appium.url, DEVICES) as running:
        yield running


@pytest.fixture(params=["standin", "real"])
def url(request):
    if request.param == "standin":
        return request.getfixturevalue("fake").url
    return os.environ.get("APPIUM_MCP_URL") or pytest.skip("APPIUM_MCP_URL is not set")


@pytest.fixture
async def connected():
    workers = []

    def connect(url, appium_url=None):
        workers.append(AppiumMcpWorker(settings.Worker(name="mac-1", kind="appium-mcp", url=url, appiumUrl=appium_url)))
        return workers[-1]

    yield connect
    for worker in workers:
        await worker.close()


@pytest.fixture
async def worker(url, appium, connected):
    return connected(url, appium.url)


@pytest.fixture
def launch(appium):
    return Launch(appium.capabilities | {MARKER: "s-1"}, 60)


@pytest.fixture
async def remote(worker, launch):
    created = await worker.create(launch)
    yield created
    await worker.delete(created)


async def text(worker, remote, tool, **arguments):
    return json.loads(await worker.call(tool, arguments, remote, 30))["content"][0]["text"]


async def find(worker, remote, name):
    return re.match(
        r"elementId '(.+)'", await text(worker, remote, "appium_find_element", strategy="id", selector=name)
    )[1]


async def refusal(awaitable):
    with pytest.raises(Refusal) as raised:
        await awaitable
    return raised.value


async def http(method, url, body=None):
    async with aiohttp.request(method, url, json=body) as response:
        return response.status, await response.json()


async def on_appium(appium, remote):
    return (await http("GET", f"{appium.url}/session/{remote.id}/source"))[0] == 200


async def test_a_call_reaches_its_own_session_and_not_the_newest(worker, remote, launch):
    newest = await worker.create(launch)
    note = await find(worker, remote, "note")
    await text(worker, remote, "appium_set_value", elementUUID=note, text="only mine", w3cActions=None)

    assert "only mine" in await text(worker, remote, "appium_get_text", elementUUID=note)
    assert "only mine" not in await text(
        worker, newest, "appium_get_text", elementUUID=await find(worker, newest, "note")
    )
    await worker.delete(newest)


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("appium_get_page_source", {}, "no_session"),
        ("appium_session_management", {"action": "delete"}, "policy_denied"),
        ("select_device", {"platform": "android"}, "policy_denied"),
    ],
)
async def test_nothing_falls_through_to_the_active_session(worker, remote, tool, arguments, code):
    assert (await refusal(worker.call(tool, arguments, None, 30))).code == code
    assert await worker.exists(remote)


async def test_a_tool_that_takes_no_session_runs_without_one(worker):
    assert "open the notes" in await text(worker, None, "appium_generate_tests", steps=["open the notes"])


async def test_racing_calls_all_get_their_own_reply(worker, remote):
    replies = await asyncio.gather(*(text(worker, None, "appium_generate_tests", steps=[f"<{n}>"]) for n in range(20)))
    assert all(f"<{n}>" in reply for n, reply in enumerate(replies))


async def test_a_screenshot_is_an_image_whatever_the_caller_asks(worker, remote):
    result = json.loads(await worker.call("appium_screenshot", {"returnRawBase64": False}, remote, 30))
    assert [block["type"] for block in result["content"]] == ["text", "image"]
    assert "/" not in result["content"][0]["text"]


async def test_a_result_carries_no_embedded_page(worker, remote):
    result = await worker.call("appium_get_page_source", {}, remote, 30)
    assert b"MockButton" in result
    assert b"ui://" not in result
    assert remote.id[:8].encode() not in result


@pytest.mark.parametrize(
    ("tool", "arguments", "code"),
    [
        ("appium_find_element", {"strategy": "id", "selector": "absent"}, "not_found"),
        ("appium_find_element", {"strategy": "id"}, "invalid_argument"),
        ("appium_gesture", {"action": "tap"}, "invalid_argument"),
        ("appium_get_text", {"elementUUID": ".."}, "invalid_argument"),
        ("appium_get_text", {"elementUUID": "1/../2"}, "invalid_argument"),
        ("appium_teleport", {}, "unsupported"),
    ],
)
async def test_a_failed_tool_is_a_refusal_with_a_fitting_code(worker, remote, tool, arguments, code):
    assert (await refusal(worker.call(tool, arguments, remote, 30))).code == code


@pytest.mark.parametrize("words", ["No active driver session", "invalid session id"])
async def test_a_caller_cannot_talk_a_session_into_being_lost(worker, remote, words):
    refused = await refusal(text(worker, remote, "appium_find_element", strategy="xpath", selector=f"{words} ["))
    assert not isinstance(refused, SessionLost)
    assert await worker.exists(remote)


async def test_an_unknown_session_is_lost_with_the_disconnect_hint(worker, remote):
    with pytest.raises(SessionLost, match="APPIUM_MCP_ON_CLIENT_DISCONNECT=skip"):
        await text(worker, Remote("gone", "fake"), "appium_get_page_source")


async def test_a_session_that_appium_ended_is_lost(worker, remote, appium):
    await http("DELETE", f"{appium.url}/session/{remote.id}")
    assert not await worker.exists(remote)
    with pytest.raises(SessionLost):
        await text(worker, remote, "appium_get_page_source")


async def test_delete_ends_the_session_and_may_be_repeated(worker, remote, appium):
    await worker.delete(remote)
    await worker.delete(remote)
    assert not await worker.exists(remote)
    assert not await on_appium(appium, remote)


async def test_a_session_outlives_the_worker_object(url, appium, launch, connected):
    first, second = connected(url, appium.url), connected(url, appium.url)
    remote = await first.create(launch)
    await first.close()
    assert "Width" in await text(second, remote, "appium_get_window_size")
    await second.delete(remote)


async def test_attach_takes_up_a_session_that_it_holds_while_that_lives(worker, remote, appium):
    assert await worker.attach(remote.id, "") == (remote, {"platformName": "Fake"})
    await http("DELETE", f"{appium.url}/session/{remote.id}")
    assert (await refusal(worker.attach(remote.id, ""))).code == "not_found"


async def test_attach_and_detach_leave_the_session_running(fake, appium, connected):
    # Not on the real one, which asks for capabilities at two paths that Appium 3 does not serve.
    worker = connected(fake.url, appium.url)
    _, made = await http("POST", f"{appium.url}/session", {"capabilities": {"alwaysMatch": appium.capabilities}})
    remote, capabilities = await worker.attach(made["value"]["sessionId"], "")
    assert (remote.platform, capabilities["platformName"]) == ("fake", "Fake")
    assert await find(worker, remote, "save")

    await worker.detach(remote)
    assert not await worker.exists(remote)
    assert await on_appium(appium, remote)
    # appium-mcp no longer knows it, as after a restart.
    await worker.delete(remote)
    assert not await on_appium(appium, remote)
    assert (await refusal(worker.attach(remote.id, "fake"))).code == "not_found"


async def test_a_failed_create_does_not_repeat_the_server_url(url, appium, launch, connected):
    worker = connected(url, appium.url.replace("//", "//farm:hunter22@"))
    refused = await refusal(worker.create(Launch(launch.capabilities | {"appium:automationName": "Absent"}, 60)))
    assert refused.code == "device_error"
    assert "Absent" in refused.message
    assert not re.search(r"hunter22|127\.0\.0\.1|remoteServerUrl", refused.message)


async def test_a_create_without_appium_did_nothing(url, launch, connected):
    with pytest.raises(NotSent, match="Appium server"):
        await connected(url, f"http://127.0.0.1:{free_port()}").create(launch)


async def test_the_offer_suits_strict_clients(worker):
    offer = await worker.offer()
    tools = {tool["name"]: tool for tool in offer.tools}
    assert {"select_device", "appium_generate_tests"} <= tools.keys()
    assert "$schema" not in json.dumps(offer.tools)
    assert "additionalProperties" not in tools["appium_driver_settings"]["inputSchema"]["properties"]["settings"]
    assert "as an image" in tools["appium_screenshot"]["description"]
    assert len(offer.resources) == 4
    viewer = json.loads(await worker.read_resource("ui://appium-mcp/page-source-inspector"))
    assert "<html" in viewer["contents"][0]["text"]


async def test_attached_devices_are_valid_settings(worker):
    devices = await worker.attached_devices()
    assert len({settings.Device(**device).name for device in devices}) == len(devices)


async def test_listing_devices_finds_the_booted_ones_and_selects_none(fake, launch, connected):
    worker = connected(fake.url)
    devices = await worker.attached_devices()
    assert [device["capabilities"]["appium:udid"] for device in devices] == [entry["udid"] for entry in DEVICES[:4]]
    assert [device["name"] for device in devices[::2]] == ["192.0.2.7-5555", "iPad (10th generation)"]
    # A selected device would fail a create for any other platform.
    remote = await worker.create(launch._replace(tool="plugin_open_session"))
    assert "MockButton" in await text(worker, remote, "plugin_peek", deviceSession=remote.id)
    await worker.delete(remote)


async def test_a_recording_is_named_without_its_folder(fake, appium, launch, connected):
    worker = connected(fake.url, appium.url)
    remote = await worker.create(launch)
    said = await text(worker, remote, "appium_screen_recording", action="stop")
    assert re.search(r" recording_[\w-]+\.mp4", said)
    assert "/" not in said
    await worker.delete(remote)


async def test_a_restart_costs_one_handshake_and_frees_the_device(fake, appium, launch, connected):
    worker = connected(fake.url, appium.url)
    remote = await worker.create(launch)
    await asyncio.to_thread(fake.restart)

    await asyncio.gather(*(worker.ping() for _ in range(10)))
    with pytest.raises(SessionLost):
        await text(worker, remote, "appium_get_page_source")
    await worker.delete(remote)
    assert not await on_appium(appium, remote)
    await worker.close()
    assert (await http("GET", fake.stats_url))[1] == {"opened": 1, "ended": 0}
