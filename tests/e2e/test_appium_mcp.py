"""appium-mcp's own tools and resources, under our rules. The worker is the stand-in."""

import asyncio

import pytest

from tests.support.appium_mcp_standin import standin
from tests.support.gateway import key_record, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

ADMIN = ["appium:use", "appium:admin"]
KEYS = [
    key_record("user", "acme"),
    key_record("admin", "acme", ADMIN),
    key_record("operator", "acme", ADMIN, roles=["operator"]),
    key_record("outsider", "default", ADMIN, roles=["operator"]),
]


@pytest.fixture(scope="module")
def phones():
    with simulated_phones(2) as farm:
        yield farm


@pytest.fixture(scope="module")
def worker(phones):
    with standin(phones.url) as running:
        yield running


@pytest.fixture(scope="module")
def gateway(phones, worker):
    settings = {
        "auth": {"apiKeys": KEYS, "toolScopes": {"appium_generate_tests": "appium:use"}},
        "tenants": {"acme": {"pools": ["lab"]}, "globex": {"pools": ["lab"]}},
        "workers": [{"name": "mac", "kind": "appium-mcp", "url": worker.url, "devices": phones.devices("lab")}],
    }
    with running_gateway(settings) as running:
        yield running


async def test_tools_without_a_session_need_admin_and_on_a_shared_worker_operator(gateway):
    for tool, arguments in (("prepare_ios_simulator", {"udid": "x"}), ("plugin_echo", {})):
        assert tool not in await gateway.caller("user").tools()
        assert (await gateway.caller("user").call(tool, **arguments)).code == "insufficient_scope"
        refused = await gateway.caller("admin").call(tool, **arguments)
        assert refused.code == "insufficient_scope" and "operator" in refused.text
        (await gateway.caller("operator").call(tool, **arguments)).ok()
    (await gateway.caller("user").call("appium_generate_tests", steps=["open"])).ok()


async def test_a_tenant_without_the_worker_gets_none_of_it(gateway):
    outsider = gateway.caller("outsider")
    assert "plugin_echo" not in await outsider.tools()
    assert (await outsider.call("plugin_echo")).code == "unsupported"
    assert (await outsider.create()).code == "no_device"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_static_resources_pass_and_no_others(gateway, mode):
    async with gateway.client("user", mode=mode) as user:
        listed = (await user.client.list_resources()).resources
        assert len(listed) == 4
        assert (await user.client.read_resource(str(listed[0].uri))).contents[0].text
    answer = await gateway.caller("user").rpc("resources/read", {"uri": "ui://appium-mcp/session-dashboard/1"})
    assert "[not_found]" in answer.json["error"]["message"]


async def test_parallel_calls_with_one_request_id_all_come_back_over_one_mcp_session(gateway, worker):
    user = gateway.caller("user")
    await user.open()
    before = (await user.http("GET", worker.stats_url)).json
    results = await asyncio.gather(*(user.call("appium_get_window_size") for _ in range(16)))
    assert {result.code for result in results} == {"ok"}
    assert (await user.http("GET", worker.stats_url)).json == before
    await user.delete_all()


async def test_after_the_worker_restarts_the_owner_hears_why_and_can_start_again(gateway, worker, phones):
    user = gateway.caller("user")
    await user.open()
    worker.stop()
    gateway.broker.restart()
    assert "appium_screenshot" in await user.tools()
    worker.restart()
    phones.lose_session()

    async def lost():
        result = await user.call("appium_get_window_size")
        return result.code != "unavailable" and result

    result = await eventually(lost)
    assert result.code == "session_ended"
    assert "APPIUM_MCP_ON_CLIENT_DISCONNECT=skip" in result.text
    await user.open()
    await user.delete_all()
