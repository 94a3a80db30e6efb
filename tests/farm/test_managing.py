"""Reloading the settings, and `devicegate devices` and `sessions` as real commands, on simulated phones."""

import asyncio
import json
import subprocess

import pytest

from tests.farm.rig import PATIENCE, USE, manage, settled, start
from tests.support.gateway import DEVICEGATE, clean_environment, key_of, key_record, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

KEYS = [
    key_record("ann", "acme"),
    key_record("boss", "acme", roles=["admin"]),
    key_record("zed", "zeta"),
    key_record("ops", roles=["operator"]),
]


@pytest.fixture(scope="module")
def phones():
    with simulated_phones(2, ios=1) as farm:
        yield farm


@pytest.fixture(scope="module")
def gateway(phones):
    own, _, shared = phones.devices("acme")
    settings = {
        "auth": {"apiKeys": KEYS},
        "tenants": {"acme": {"pools": ["acme", "shared"]}, "zeta": {"pools": ["shared"]}},
        "workers": [phones.worker() | {"devices": [own, shared | {"pool": "shared"}]}],
        "sessions": {"maxWait": "300ms"},
    }
    with running_gateway(settings) as running:
        yield running


async def command(gateway, who, *words):
    """Its output, or its error after `failed: `."""
    environment = clean_environment(DEVICEGATE_URL=gateway.url, DEVICEGATE_KEY=key_of(who))
    done = await asyncio.to_thread(
        subprocess.run, [*DEVICEGATE, *words], env=environment, capture_output=True, text=True
    )
    return f"failed: {done.stderr}" if done.returncode else done.stdout


async def test_each_role_sees_and_changes_only_its_own(gateway):
    ann, zed = gateway.caller("ann"), gateway.caller("zed")
    mine, theirs = await start(ann), await start(zed, platform="ios")
    user, devices, sessions, everything, foreign, shared = await asyncio.gather(
        command(gateway, "ann", "devices", "list"),
        command(gateway, "boss", "devices", "list"),
        command(gateway, "boss", "sessions", "list"),
        command(gateway, "ops", "sessions", "list", "--json"),
        command(gateway, "boss", "sessions", "end", theirs),
        command(gateway, "boss", "devices", "drain", "ios-1"),
    )
    assert user.startswith("failed: ") and "[insufficient_scope]" in user
    assert "acme/ann" in devices and "ios-1" in devices and "zed" not in devices
    assert mine in sessions and theirs not in sessions
    assert [session["id"] for session in json.loads(everything)["sessions"]] == [mine, theirs]
    assert "[not_found]" in foreign
    assert "[insufficient_scope]" in shared

    assert "Ended." in await command(gateway, "ops", "sessions", "end", theirs)
    assert "administrator" in (await zed.call(USE)).text
    assert "no new session" in await command(gateway, "boss", "devices", "drain", " Android-1")
    (await ann.call(USE)).ok()
    await ann.delete_all()
    waiting = await ann.create()
    assert "state=queued" in waiting.text
    assert "in use again" in await command(gateway, "boss", "devices", "enable", "android-1")
    (await settled(ann, waiting)).ok()
    await ann.delete_all()
    assert gateway.audit(subject="boss", target="android-1")


async def test_force_frees_a_device_whose_worker_cannot_delete(gateway, phones):
    ann = gateway.caller("ann")
    session = await start(ann)
    fault = phones.fail("^DELETE /session/")
    assert not (await manage(gateway.caller("boss"), "sessions/end", id=session))["deviceFree"]
    assert "Its device is free" in await command(gateway, "boss", "sessions", "end", session, "--force")
    assert "android-1: free" in (await ann.call("select_device")).text
    fault.release()
    await eventually(lambda: not phones.sessions, PATIENCE)


async def test_reload_changes_keys_and_devices_and_keeps_sessions(gateway, phones):
    ann, before = gateway.caller("ann"), gateway.settings
    session, waiting = await start(ann), await ann.create()

    async def logged(text, times):
        await eventually(lambda: all(each.log().count(text) >= times for each in gateway.processes), PATIENCE)

    # The device in use leaves the settings, and another comes.
    worker = phones.worker() | {"devices": phones.devices("acme")[1:2]}
    keys = [KEYS[0], key_record("new", "acme")]
    gateway.write_settings(before | {"auth": {"apiKeys": keys}, "workers": [worker]})
    await logged("settings were reloaded", 1)
    assert "Device: android-2" in (await settled(ann, waiting)).ok().text

    for times, bad in enumerate(('{"workers": [', '{"workrs": []}', ""), 1):
        gateway.config.write_text(bad)
        await logged("last good ones stay", times)
    assert "android-2: busy" in (await gateway.caller("new").call("select_device")).text
    assert (await gateway.caller("zed").rpc("tools/list")).status == 401
    (await ann.call(USE, sessionId=session)).ok()

    gateway.write_settings(before)
    await logged("settings were reloaded", 2)
    assert "android-1: busy" in (await ann.call("select_device")).text
    await ann.delete_all()
    await eventually(lambda: not phones.sessions, PATIENCE)
