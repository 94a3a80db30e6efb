"""The ways in which a simulated phone is lost, and comes back."""

import asyncio

from tests.farm.rig import PATIENCE, USE, settled, side_by_side, start
from tests.support.gateway import leave
from tests.support.programs import eventually

CREATE = "^POST /session$"


async def assert_told(rig, session, why):
    for result in (await rig.ann.call(USE, sessionId=session), await rig.ann.call(USE)):
        assert result.code == "session_ended" and why in result.text, result.text
    assert (await rig.bob.call(USE, sessionId=session)).code == "not_session_owner"


async def idle(rig):
    session = await start(rig.ann)
    assert rig.phones.seen(CREATE)[0].capabilities["appium:newCommandTimeout"] > 3
    await rig.until("free")
    assert rig.phones.seen("^DELETE /session/")
    await assert_told(rig, session, "idle for 3")


async def overlong_during_a_call(rig):
    session = await start(rig.ann)
    rig.phones.delay("/source$", 9)
    (await rig.ann.call("appium_get_page_source")).ok()
    await rig.until("free")
    await assert_told(rig, session, "maximum age")


async def queue_timeout(rig):
    hang = rig.phones.hang_create()
    await rig.ann.create()
    await eventually(lambda: hang.hits, PATIENCE)
    late = await settled(rig.bob, await rig.bob.create())
    assert late.code == "no_device" and "No device came free" in late.text
    hang.release()


async def test_time_limits():
    limits = {"idleTimeout": "3s", "maxAge": "6s", "queueTimeout": "4s", "maxWait": "300ms"}
    await side_by_side(limits, idle, overlong_during_a_call, queue_timeout)


async def leaves_while_queued(rig):
    holder = await start(rig.bob)
    create = asyncio.create_task(rig.ann.create())
    await rig.until_listed(2)
    await leave(create)
    await rig.until_listed(1)
    await rig.bob.manage("delete", holder)
    await rig.until("free")
    assert len(rig.phones.seen(CREATE)) == 1


async def leaves_mid_create_and_retries(rig):
    hang = rig.phones.hang_create(times=1)
    create = asyncio.create_task(rig.ann.create())
    await eventually(lambda: hang.hits, PATIENCE)
    await leave(create)
    await rig.until_listed(0)
    retry = asyncio.create_task(start(rig.ann))
    await rig.until_listed(1)
    hang.release()
    session = await retry
    assert [each.capabilities for each in rig.phones.sessions if session in each.capabilities.values()]
    assert len(rig.phones.sessions) == 1
    await rig.ann.delete_all()


async def lost_and_called(rig):
    session = await start(rig.ann)
    rig.phones.lose_session()
    assert (await rig.ann.call(USE, sessionId=session)).code == "session_ended"


async def lost_unnoticed(rig):
    session = await start(rig.ann)
    rig.phones.lose_session()
    await rig.until("free")
    await assert_told(rig, session, "no longer has")


async def worker_dies(rig, keep_sessions=False):
    session = await start(rig.ann)
    rig.phones.stop(keep_sessions)
    await rig.until_listed(0)
    await assert_told(rig, session, "stopped answering")
    assert await rig.states() == ["busy"]
    rig.phones.start()


async def network_dies(rig):
    await worker_dies(rig, keep_sessions=True)


async def answer_to_create_is_lost(rig):
    rig.phones.drop(CREATE, times=1)
    assert (await settled(rig.ann, await rig.ann.create())).code == "outcome_unknown"
    assert len(rig.phones.seen(CREATE)) == 1


async def keeps_failing(rig):
    fault = rig.phones.fail_create()
    for _ in range(2):
        assert "did not start" in (await settled(rig.ann, await rig.ann.create())).text
    waiting = asyncio.create_task(start(rig.ann))
    await rig.until("set_aside")
    fault.release()
    await waiting
    await rig.ann.delete_all()


async def bad_requests_set_nothing_aside(rig):
    rig.phones.fail_create(when=lambda request: "appium:language" in request.capabilities)
    for _ in range(5):
        assert "did not start" in (await settled(rig.ann, await rig.ann.create(capabilities={"language": "xx"}))).text
        assert await rig.states() == ["free"]


async def test_callers_who_leave_and_workers_that_fail():
    await side_by_side(
        {"healthInterval": "300ms", "setAside": "2s", "maxWait": "2s", "idleTimeout": "32s"},
        *(leaves_while_queued, leaves_mid_create_and_retries, lost_and_called, lost_unnoticed),
        *(worker_dies, network_dies, answer_to_create_is_lost, keeps_failing, bad_requests_set_nothing_aside),
    )
