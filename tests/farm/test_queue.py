"""Pools, selection and the queue, on simulated phones."""

import asyncio
import re

import pytest

from tests.farm.rig import USE, settled, start
from tests.support.gateway import key_record, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

TENANTS = {
    "big": {"pools": ["shared"]},
    "small": {"pools": ["shared"], "maxSessions": 3},
    "own": {"pools": ["own"]},
}


@pytest.fixture(scope="module")
def phones():
    with simulated_phones(3, ios=1) as farm:
        yield farm


@pytest.fixture(scope="module")
def gateway(phones):
    worker = phones.worker(pool="own")
    worker["devices"][0]["pool"] = "shared"
    worker["devices"][2]["version"] = "14.1"
    settings = {
        "auth": {"apiKeys": [key_record(name, name) for name in TENANTS]},
        "tenants": TENANTS,
        "workers": [worker],
        "sessions": {"maxWait": "200ms", "queueDepth": 100},
    }
    with running_gateway(settings) as running:
        yield running


@pytest.fixture
async def callers(gateway, phones):
    callers = [gateway.caller(name) for name in TENANTS]
    yield callers
    phones.clear_faults()
    for caller in callers:
        for session in reversed(re.findall(r"sessionId=([\w-]+)", (await caller.manage("list")).text)):
            await caller.manage("delete", session)
    for caller in callers:
        await eventually(lambda caller=caller: none_busy(caller), 30)
    assert not phones.sessions
    assert phones.double_holds == 0


async def none_busy(caller):
    return "busy" not in (await caller.call("select_device")).text


def place(result):
    assert result.code == "pending", result.text
    return int(re.search(r"state=queued position=(\d+)", result.text)[1])


async def test_another_pool_is_neither_seen_nor_leased(callers):
    big, _, own = callers
    assert re.findall(r"(\S+): free", (await big.call("select_device")).text) == ["android-1"]
    assert "android-1" not in (await own.call("select_device")).text
    for wanted in ({"udid": "udid-android-2"}, {"deviceName": "android-2"}, {"platformVersion": "14"}):
        assert (await big.create(capabilities=wanted)).code == "no_device"
    assert (await big.create("ios")).code == "no_device"
    assert (await big.call("select_device", deviceUdid="android-2")).code == "no_device"


@pytest.mark.parametrize(
    ("platform", "wanted", "device"),
    [
        ("ios", {}, "ios-1"),
        ("android", {"appium:platformVersion": 14}, "android-3"),
        ("android", {"platformVersion": "15.0"}, "android-2"),
        ("android", {"appium:deviceName": " Android-3 "}, "android-3"),
        ("android", {"appium:options": {"udid": "udid-android-3"}}, "android-3"),
    ],
)
async def test_selection(callers, phones, platform, wanted, device):
    await start(callers[2], platform=platform, capabilities=wanted)
    assert [session.phone.spec.name for session in phones.sessions] == [device]


async def test_a_chosen_device_serves_the_next_create(callers, phones):
    (await callers[2].call("select_device", deviceUdid="udid-android-3")).ok()
    await start(callers[2])
    assert phones.sessions[0].phone.spec.name == "android-3"


async def test_a_tenant_with_a_hundred_queued_does_not_starve_another(callers):
    big, small, _ = callers
    holder = await start(big)
    queued = await asyncio.gather(*(big.create() for _ in range(100)))
    assert {result.code for result in queued} == {"pending"}
    too_deep = await big.create()
    assert too_deep.code == "no_device" and "100 creates waiting" in too_deep.text
    single = await small.create()
    assert place(single) == 1

    (await big.manage("delete", holder)).ok()
    (await settled(small, single)).ok()


async def test_a_queued_create_has_a_place_counts_against_quota_and_can_be_given_up(callers):
    _, small, _ = callers
    holder = await start(small)
    first, second = await small.create(), await small.create()
    assert (place(first), place(second)) == (1, 2)
    assert "ID:" not in first.text
    assert (await small.create()).code == "quota_exceeded"
    assert place(await small.call(USE, sessionId=second.session_id)) == 2

    (await small.manage("delete", first.session_id)).ok()
    assert place(await small.manage("select", second.session_id)) == 1
    third = await eventually(lambda: admitted(small))
    (await small.manage("delete", holder)).ok()
    assert (await settled(small, second)).ok().session_id == second.session_id
    assert place(await small.manage("select", third.session_id)) == 1


async def admitted(caller):
    result = await caller.create()
    return result.code == "pending" and result


async def test_a_device_that_hangs_or_is_busy_delays_no_other(callers, phones):
    own, on_two = callers[2], {"deviceName": "android-2"}
    hang = phones.hang_create("android-2")
    stuck = await own.create(capabilities=on_two)
    await eventually(lambda: hang.hits)
    assert place(await own.create(capabilities=on_two)) == 1
    (await own.call(USE, sessionId=await start(own))).ok()
    assert "state=starting" in (await own.manage("select", stuck.session_id)).text
    hang.release()
    (await settled(own, stuck)).ok()
    assert hang.hits == 1
