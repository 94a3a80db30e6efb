"""The steps of a wipe on both kinds of worker, against simulated phones and the appium-mcp stand-in."""

import pytest

from devicegate import settings
from devicegate.refusal import Refusal
from devicegate_broker.workers.appium import AppiumWorker
from devicegate_broker.workers.appium_mcp import AppiumMcpWorker
from devicegate_broker.workers.interface import Launch
from tests.broker.test_tools_device import Failure, recording
from tests.support.appium_mcp_standin import standin
from tests.support.phones import simulated_phones

GAME = "org.demo.game"
REAL_ONLY = "Original error: That can only be performed on a real device"


@pytest.fixture(scope="module")
def appium_mcp():
    with standin() as running:
        yield running


@pytest.fixture
def farm():
    with simulated_phones(count=1, ios=1) as farm:
        yield farm


@pytest.fixture(params=["appium", "appium-mcp"])
async def worker(request, farm, appium_mcp):
    if request.param == "appium":
        worker = AppiumWorker(settings.Worker(name="rack", kind="appium", url=farm.url))
    else:
        worker = AppiumMcpWorker(settings.Worker(name="mac", kind="appium-mcp", url=appium_mcp.url, appiumUrl=farm.url))
    yield worker
    await worker.close()


async def code_of(step):
    with pytest.raises(Refusal) as raised:
        await step
    return raised.value.code


@pytest.mark.parametrize("platform", ["android", "ios"])
async def test_an_app_and_the_clipboard_are_wiped(worker, farm, platform):
    remote = await worker.create(Launch({"platformName": platform}, 30))
    phone = farm.phone(f"{platform}-1")
    phone.apps[GAME], phone.clipboard = "Game", b"private"
    assert await worker.apps(remote) == list(phone.apps)
    await worker.remove_app(remote, GAME)
    await worker.remove_app(remote, GAME)
    await worker.clear_clipboard(remote)
    assert (GAME in phone.apps, phone.clipboard) == (False, b"")


@pytest.mark.parametrize(
    ("error", "message", "code"),
    [
        ("unknown method", "Not here", "unsupported"),
        ("unknown command", "Not here", "unsupported"),
        ("unknown error", REAL_ONLY, "unsupported"),
        ("unknown error", "The cable fell out", "device_error"),
    ],
)
async def test_a_limit_is_told_from_a_failure(worker, farm, error, message, code):
    remote = await worker.create(Launch({"platformName": "ios"}, 30))
    farm.fail("/execute/sync", error, message)
    assert await code_of(worker.apps(remote)) == code


async def test_an_app_that_stays_is_a_failure(worker, farm):
    remote = await worker.create(Launch({"platformName": "ios"}, 30))
    farm.phone("ios-1").apps[GAME] = "Game"
    farm.respond("/execute/sync", 200, {"value": False}, times=1)
    assert await code_of(worker.remove_app(remote, GAME)) == "device_error"


@pytest.mark.parametrize("answer", [None, "", {"error": "adb is gone"}, [{}]])
async def test_an_odd_answer_is_not_an_empty_list(answer):
    async with recording("android", [answer]) as recorder:
        assert await code_of(recorder.worker.apps(recorder.remote)) == "device_error"


async def test_an_iphone_without_remote_xpc_cannot_promise_an_empty_clipboard():
    answers = [None, Failure("unknown error", REAL_ONLY), None, Failure("unknown error", "No tunnel")]
    async with recording("ios", answers) as recorder:
        await recorder.worker.clear_clipboard(recorder.remote)
        assert await code_of(recorder.worker.clear_clipboard(recorder.remote)) == "unsupported"


@pytest.mark.parametrize(
    ("more", "in_front", "app_id"),
    [
        ({}, {"bundleId": GAME}, GAME),
        ({}, {"bundleId": "com.apple.springboard"}, ""),
        ({}, Failure("unknown error"), ""),
        ({"appium:autoLaunch": False}, {"bundleId": GAME}, ""),
    ],
)
async def test_an_ios_create_learns_which_app_it_installed(more, in_front, app_id):
    async with recording("ios", [{"sessionId": "s1", "capabilities": {}}, in_front]) as recorder:
        remote = await recorder.worker.create(Launch({"platformName": "iOS", "appium:app": "game.ipa"} | more, 30))
    assert remote.app_id == app_id
