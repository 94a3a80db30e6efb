"""What one owner leaves on a simulated phone does not reach the next."""

import asyncio

from tests.farm.rig import APPS, USE, side_by_side, start

BUILT_IN = {"com.example.notes"}


def script(name):
    return {"when": lambda request: name in str(request.body)}


async def leave_traces(rig):
    session = await start(rig.ann, capabilities={"app": f"{APPS}shop.apk"})
    (await rig.ann.call("appium_app_lifecycle", action="install", path=f"{APPS}bank.apk")).ok()
    rig.phone.clipboard = b"a password"
    assert set(rig.phone.apps) == BUILT_IN | {"com.example.shop", "com.example.bank"}
    return session


async def lose(rig):
    rig.phones.lose_session()
    assert (await rig.ann.call(USE)).code == "session_ended"


async def assert_clean_for_bob(rig):
    await start(rig.bob)
    assert (set(rig.phone.apps), rig.phone.clipboard) == (BUILT_IN, b"")
    await rig.bob.delete_all()


async def at_delete(rig):
    await rig.ann.manage("delete", await leave_traces(rig))
    await rig.until("free")
    assert (set(rig.phone.apps), rig.phone.clipboard) == (BUILT_IN, b"")
    await assert_clean_for_bob(rig)
    assert len(rig.phones.seen("^POST /session$")) == 2


async def at_the_next_create(rig):
    await leave_traces(rig)
    await lose(rig)
    assert "com.example.bank" in rig.phone.apps
    await assert_clean_for_bob(rig)


async def still_owed_after_the_same_owner_returns(rig):
    await leave_traces(rig)
    await lose(rig)
    await start(rig.ann)
    assert "com.example.bank" in rig.phone.apps
    await lose(rig)
    await assert_clean_for_bob(rig)


async def an_unsupported_step_is_skipped(rig):
    session = await leave_traces(rig)
    rig.phones.fail("", "unknown method", "Method is not implemented", **script("setClipboard"))
    await rig.ann.manage("delete", session)
    await start(rig.bob)
    assert (set(rig.phone.apps), rig.phone.clipboard) == (BUILT_IN, b"a password")
    await rig.bob.delete_all()


async def a_failing_step_sets_the_device_aside(rig):
    session = await leave_traces(rig)
    fault = rig.phones.fail("", **script("removeApp"))
    await rig.ann.manage("delete", session)
    await rig.until("set_aside")
    waiting = asyncio.create_task(assert_clean_for_bob(rig))
    await rig.until_listed(1)
    fault.release()
    await waiting


async def test_wiping():
    await side_by_side(
        {"setAside": "3s", "maxWait": "500ms"},
        *(at_delete, at_the_next_create, still_owed_after_the_same_owner_returns),
        *(an_unsupported_step_is_skipped, a_failing_step_sets_the_device_aside),
    )
