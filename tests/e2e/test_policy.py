"""Callers do not choose what a worker connects to. Both farms are simulated."""

import json

import pytest

from tests.support.gateway import key_record, running_gateway
from tests.support.phones import simulated_phones

APP = "https://builds.example.com/acme/a.apk?signature=secret-of-url"


@pytest.fixture(scope="module")
def world():
    with simulated_phones(2) as ours, simulated_phones(1, prefix="b-") as theirs, simulated_phones(1) as outside:
        settings = {
            "auth": {"apiKeys": [key_record("ann", "acme")]},
            "tenants": {"acme": {"pools": ["a"], "appSources": [APP.partition("a.apk")[0]]}, "bolt": {"pools": ["b"]}},
            "workers": [ours.worker("a", "a"), theirs.worker("b", "b")],
        }
        with running_gateway(settings) as gateway:
            yield gateway.caller("ann"), ours, theirs, outside


async def test_other_servers_and_devices_are_refused_before_any_create(world):
    ann, ours, theirs, outside = world
    before = len(ours.seen(ours.CREATE))
    udid = theirs.specs[0].udid
    for arguments, code in [
        ({"remoteServerUrl": outside.url.replace("//", "//u:secret-of-url@")}, "policy_denied"),
        ({"remoteServerUrl": theirs.url}, "policy_denied"),
        ({"capabilities": {"appium:app": f"{outside.url}/a.apk?secret-of-url"}}, "policy_denied"),
        ({"capabilities": {"appium:options": {"webDriverAgentUrl": outside.url}}}, "policy_denied"),
        ({"capabilities": {"udid": udid}}, "no_device"),
        ({"capabilities": json.dumps({"appium:options": {"appium:udid": udid}})}, "no_device"),
        ({"capabilities": {"deviceName": theirs.specs[0].name}}, "no_device"),
        ({"capabilities": "{"}, "invalid_argument"),
    ]:
        result = await ann.create(**arguments)
        assert result.code == code and "secret-of" not in result.text, arguments
    assert (outside.requests, theirs.seen(theirs.CREATE), len(ours.seen(ours.CREATE))) == ([], [], before)


@pytest.mark.parametrize("form", [dict, json.dumps])
async def test_an_everyday_create_reaches_the_chosen_phone(world, form):
    ann, ours, _, _ = world
    passed = {"appium:app": APP, "appium:appWaitActivity": "com.a.*", "appium:autoGrantPermissions": True}
    chosen = {
        "platformName": "Android",
        "automationName": "UiAutomator2",
        "deviceName": "android-2",
        "platformVersion": "15.0",
    }
    session = await ann.open(capabilities=form(passed | chosen | {"newCommandTimeout": 1}), remoteServerUrl=ours.url)
    sent = ours.seen(ours.CREATE)[-1].capabilities
    (await ann.manage("delete", session)).ok()
    assert sent.items() >= (passed | {"appium:udid": "udid-android-2"}).items()
    assert sent.get("appium:newCommandTimeout") != 1
