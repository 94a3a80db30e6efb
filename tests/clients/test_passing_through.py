"""A worker's progress, resource templates and mirrored arguments, as a plugin of appium-mcp may have them."""

import json

import pytest

from tests.clients.fixture_worker import TEMPLATE
from tests.support.programs import eventually

NAMED = "test://template/private-7/data"


@pytest.fixture(autouse=True)
async def offered(gateway):
    async def is_listed():
        return "test_mirrored" in await gateway.caller("suite").tools()

    await eventually(is_listed, 30)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_workers_progress_comes_without_its_paths(gateway, mode):
    heard = []

    async def hear(*progress):
        heard.append(progress)

    async def all_heard():
        return len(heard) == 3

    async with gateway.client("suite", mode=mode) as caller:
        assert not (await caller.client.call_tool("test_tool_with_progress", progress_callback=hear)).is_error
        await eventually(all_heard)
    assert heard == [(done, 100, f"{done}% of <path>") for done in (0, 50, 100)]


async def test_progress_that_was_not_asked_for_leaves_the_answer_plain(gateway):
    accept = {"Accept": "application/json, text/event-stream"}
    answer = await gateway.caller("suite").rpc("tools/call", {"name": "test_tool_with_progress"}, accept)
    assert answer.json["result"]["content"]


async def test_templates_are_for_admins_of_the_workers_tenant(gateway):
    async def seen_by(name):
        caller = gateway.caller(name)
        resources = (await caller.rpc("resources/list")).json["result"]["resources"]
        templates = (await caller.rpc("resources/templates/list")).json["result"]["resourceTemplates"]
        read = (await caller.rpc("resources/read", {"uri": NAMED})).json
        outcome = read["error"]["message"].split()[0] if "error" in read else read["result"]["contents"][0]["text"]
        return len(resources), [template["uriTemplate"] for template in templates], outcome

    assert await seen_by("suite") == (2, [TEMPLATE], f"Data of {NAMED}")
    assert await seen_by("member") == (2, [], "[insufficient_scope]")
    assert await seen_by("outsider") == (0, [], "[not_found]")
    assert gateway.audit(subject="member", action="mcp/resources/read", reason="insufficient_scope")
    assert "private-7" not in gateway.logs()


async def test_the_official_client_mirrors_arguments_as_we_expect(gateway):
    async with gateway.client("suite") as caller:
        await caller.tools()
        for arguments in ({}, {"region": ""}, {"region": " Zürich\n", "limits": {"count": 3}}):
            (await caller.call("test_mirrored", **arguments)).ok()


@pytest.mark.parametrize(
    ("arguments", "mirrored", "status"),
    [
        ({"limits": {"count": 3.0}}, {"mcp-param-count": "3"}, 200),
        ({"region": None}, {}, 200),
        ({"limits": {"count": 3}}, {"Mcp-Param-Count": "4"}, 400),
        ({"limits": {"count": 3}}, {}, 400),
        ({}, {"Mcp-Param-Region": "eu"}, 400),
        ({"REGION": "us"}, {}, 400),
        (json.dumps({"region": "us"}), {}, 400),
        ({"limits": json.dumps({"count": 3})}, {}, 400),
    ],
)
async def test_a_mirrored_header_must_agree_with_its_argument(gateway, arguments, mirrored, status):
    headers = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "test_mirrored"}
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "test_mirrored", "arguments": arguments, "_meta": meta}
    answer = await gateway.caller("suite").rpc("tools/call", params, headers | mirrored)
    assert (answer.status, answer.json.get("error", {}).get("code")) == (status, -32020 if status == 400 else None)
