"""`--httpStream`, with the remaining variables. The phones are simulated."""

import json
import time
from datetime import datetime

import pytest

from tests.support.gateway import Caller, key_of, key_record, official_client, running_gateway
from tests.support.phones import simulated_phones


@pytest.fixture(scope="module")
def gateway():
    keys = [{"id": "ci", "secret": "CHANGE-ME", "subject": "ci-bot", "scopes": ["appium:use"]}]
    keys += [key_record("mate"), key_record("hasty"), key_record("outsider", "acme")]
    variables = {
        "API_KEYS": json.dumps(keys),
        "ARG": "pass",
        "GATEWAY_HEADER": "X-Farm-Key",
        "PUBLIC_TOOLS": "auth_login,auth_whoami",
        "SESSION_TTL_MS": "600000",
        "RATE_LIMIT": "20/3600000",
        "ENFORCE_OWNERSHIP": "false",
        "AUDIT": "false",
    }
    with simulated_phones() as phones:
        settings = {
            "tenants": {"acme": {"pools": ["default"]}},
            "workers": [{"name": "grid", "kind": "appium", "url": f"http://127.0.0.1:{phones.port}", "slots": 2}],
        }
        env = {f"APPIUM_MCP_AUTH_{name}": value for name, value in variables.items()}
        with running_gateway(settings, env=env, edge_flags=["--httpStream", "--endpoint=/sse"]) as running:
            yield running
        assert "CHANGE-ME" not in repr(phones.requests) and "secret-of-" not in repr(phones.requests)


def by(name):
    return {"pass": key_of(name)}


async def test_log_in_drive_and_log_out(gateway):
    async with official_client(gateway.base + "/sse", None, mode="legacy") as client:
        assert all("pass" in tool["inputSchema"]["properties"] for tool in (await client.tools()).values())
        assert (await client.create()).code == "unauthenticated"
        assert (await client.call("auth_login", apiKey="ak_ci_wrong")).code == "unauthenticated"
        began = time.time()
        login = (await client.call("auth_login", apiKey="ak_ci_CHANGE-ME")).json
        assert began - 1 <= datetime.fromisoformat(login["expiresAt"]).timestamp() - 600 <= time.time() + 1
        token = {"pass": login["sessionToken"]}
        assert (await client.call("auth_whoami", **token)).json["subject"] == "ci-bot"
        session = await client.open(**token)
        (await client.call("appium_gesture", action="tap", x=5, y=5, sessionId=session, **token)).ok()
        (await client.call("auth_logout", **token)).ok()
        assert (await client.call("appium_screenshot", sessionId=session, **token)).code == "unauthenticated"


async def test_a_public_tool_needs_no_credential_and_the_named_header_wins(gateway):
    caller = Caller(gateway.url, None)
    assert (await caller.call("auth_whoami")).json["method"] == "anonymous"
    caller.headers = {"X-Farm-Key": f"Bearer {key_of('mate')}"}
    assert (await caller.call("auth_whoami", **by("outsider"))).json["subject"] == "mate"


async def test_without_ownership_a_tenant_shares_but_tenants_do_not(gateway):
    caller = Caller(gateway.url, None)
    session = await caller.open(**by("mate"))
    (await caller.call("appium_get_window_size", sessionId=session, **{"pass": "ak_ci_CHANGE-ME"})).ok()
    refused = await caller.call("appium_get_window_size", sessionId=session, **by("outsider"))
    assert refused.code == "not_session_owner"


async def test_the_auth_tools_count_against_the_rate_and_audit_can_be_off(gateway):
    caller = Caller(gateway.url, None)
    assert [(await caller.call("auth_whoami", **by("hasty"))).code for _ in range(21)] == ["ok"] * 20 + ["rate_limited"]
    assert (await caller.call("auth_login", apiKey=key_of("hasty"))).code == "rate_limited"
    assert gateway.audit() == []
