"""Sessions, exclusive leases and worker failures, on simulated phones."""

import asyncio
import base64

import pytest

from tests.support import unguarded
from tests.support.gateway import SESSIONS, key_record, leave, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

KEYS = [key_record("ann"), key_record("bob"), key_record("root", scopes=["appium:use", "appium:admin"])]


def settings_for(phones):
    return {"auth": {"apiKeys": KEYS}, "workers": [phones.worker()], "sessions": {"maxWait": "2s"}}


@pytest.fixture(scope="module")
def phones():
    with simulated_phones(2) as farm:
        yield farm


@pytest.fixture(scope="module")
def gateway(phones):
    with running_gateway(settings_for(phones)) as running:
        yield running


@pytest.fixture
async def ann(gateway, phones):
    caller = gateway.caller("ann")
    yield caller
    phones.clear_faults()
    for name in ("ann", "bob", "root"):
        await gateway.caller(name).delete_all()
    await eventually(lambda: all_free(caller))
    assert not phones.sessions
    assert phones.double_holds == 0


async def all_free(caller):
    return "2 free" in (await caller.call("select_device")).text


async def test_several_sessions_need_an_id_or_a_selection(ann, phones):
    first, second = await ann.open(), await ann.open()
    refused = await ann.call("appium_get_window_size")
    assert refused.code == "invalid_argument"
    assert first in refused.text and second in refused.text

    assert (await ann.manage("select", second)).ok().session_id == second
    (await ann.call("appium_get_page_source")).ok()
    assert phones.sessions[1].id in phones.seen("/source$")[-1].path
    (await ann.manage("delete")).ok()
    (await ann.call("appium_get_page_source")).ok()
    assert phones.sessions[0].id in phones.seen("/source$")[-1].path
    assert first in (await ann.manage("list")).text


async def test_the_workers_id_stays_inside_and_opens_nothing(ann, phones):
    created = await ann.create()
    inner = phones.sessions[0].id
    phones.fail("/source$", message=f"session {inner} is confused", times=1)
    failed = await ann.call("appium_get_page_source")
    assert failed.is_error
    assert inner not in created.text + failed.text + (await ann.manage("list")).text
    assert (await ann.call("appium_get_page_source", sessionId=inner)).code == "not_session_owner"


async def test_parallel_creates_never_share_a_phone(ann, phones):
    results = await asyncio.gather(*(ann.create() for _ in range(8)))
    assert sorted(result.code for result in results) == ["ok"] * 2 + ["pending"] * 6
    assert len({result.session_id for result in results}) == 8
    assert len(phones.sessions) == 2


async def test_parallel_creates_share_a_phone_once_the_lease_check_is_off():
    with (
        simulated_phones(2) as phones,
        running_gateway(settings_for(phones), command=unguarded.command("device_lease")) as gateway,
    ):
        for _ in range(3):
            await gateway.caller("ann").create()
        assert phones.double_holds > 0


async def test_equal_request_ids_of_two_callers_do_not_mix(gateway, ann, phones):
    bob = gateway.caller("bob")
    await ann.open(), await bob.open()
    held = phones.hang("/source$")
    mine, theirs = (asyncio.create_task(caller.call("appium_get_page_source")) for caller in (ann, bob))
    await eventually(lambda: held.hits == 2)
    cancelled = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert (await bob.http(json=cancelled)).status == 202
    await leave(theirs)
    held.release()
    (await mine).ok()


async def test_calls_on_one_session_run_side_by_side(ann, phones):
    await ann.open()
    held = phones.hang("/source$")
    slow = asyncio.create_task(ann.call("appium_get_page_source"))
    await eventually(lambda: held.hits)
    (await ann.call("appium_get_window_size")).ok()
    held.release()
    (await slow).ok()


async def test_a_tap_whose_answer_is_lost_is_reported_and_not_repeated(ann, phones):
    await ann.open()
    dropped = phones.drop("/actions$")
    assert (await ann.call("appium_gesture", action="tap", x=5, y=5)).code == "outcome_unknown"
    assert dropped.hits == 1


async def test_a_large_screenshot_comes_as_an_image_that_clients_accept(ann, phones):
    await ann.open()
    phones.large_screenshot()
    answer = await ann.rpc("tools/call", {"name": "appium_screenshot", "arguments": {}})
    assert len(answer.body) < 1024 * 1024
    assert base64.b64decode(answer.json["result"]["content"][1]["data"])


async def test_a_worker_that_is_down_is_named_and_loses_no_session(ann, phones):
    session = await ann.open()
    phones.stop(keep_sessions=True)
    try:
        for result in (await ann.call("appium_get_window_size"), await ann.create()):
            assert result.code == "unavailable"
            assert "'rack'" in result.text and str(phones.port) not in result.text
    finally:
        phones.start()
    (await ann.call("appium_get_window_size", sessionId=session)).ok()
    (await ann.create()).ok()


async def test_attach_takes_a_lease_and_refuses_what_is_bound(gateway, ann, phones):
    root = gateway.caller("root")
    await ann.open(capabilities={"udid": "udid-android-1"})
    bound = phones.sessions[0].id
    wanted = {"capabilities": {"alwaysMatch": {"platformName": "Android", "appium:udid": "udid-android-2"}}}
    outside = (await gateway.bearer(None).http(url=f"{phones.url}/session", json=wanted)).json["value"]["sessionId"]

    assert (await ann.manage("attach", outside)).code == "insufficient_scope"
    assert (await root.manage("attach", bound)).code == "conflict"
    attached = (await root.call(SESSIONS, action="attach", sessionId=outside, remoteServerUrl=phones.url)).ok()
    assert attached.session_id != outside
    assert (await root.manage("attach", outside)).code == "conflict"
    assert "0 free" in (await root.call("select_device")).text
    (await root.call("appium_get_window_size")).ok()

    assert (await ann.manage("detach")).code == "invalid_argument"
    (await root.manage("detach")).ok()
    assert outside in [session.id for session in phones.sessions]
    phones.lose_session(outside)
