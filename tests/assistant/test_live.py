"""A smoke test of the real Mobilerun. It only reads, unless MOBILERUN_LIVE_SEND=1 allows one billed turn."""

import os

import pytest

from tests.support.gateway import key_record, running_gateway

KEY = os.environ.get("MOBILERUN_LIVE_KEY")
pytestmark = pytest.mark.skipif(not KEY, reason="set MOBILERUN_LIVE_KEY to test against the real Mobilerun")


@pytest.fixture(scope="module")
def gateway():
    profile = "full" if os.environ.get("MOBILERUN_LIVE_SEND") == "1" else "readonly"
    settings = {"auth": {"apiKeys": [key_record("ann", scopes=["assistant:use", "assistant:shared"])]}}
    with running_gateway(settings, env={"MOBILERUN_API_KEY": KEY, "MCP_POLICY_PROFILE": profile}) as gateway:
        yield gateway


async def test_conversations_can_be_listed_and_read(gateway):
    async with gateway.client("ann") as ann:
        sessions = (await ann.call("assistant", operation="list_sessions")).json["sessions"]
        assert isinstance(sessions, list)
        for session in sessions[:3]:
            history = (await ann.call("assistant", operation="get_messages", sessionId=session["id"], limit=5)).json
            assert len(history["messages"]) <= 5 and all(message["role"] for message in history["messages"])


@pytest.mark.skipif(
    os.environ.get("MOBILERUN_LIVE_SEND") != "1", reason="with MOBILERUN_LIVE_KEY, set MOBILERUN_LIVE_SEND=1 to send"
)
async def test_one_turn_completes(gateway):
    async with gateway.client("ann") as ann:
        made = await ann.call("assistant", operation="create_session", title="devicegate smoke test")

        async def call(operation, **arguments):
            return await ann.call("assistant", operation=operation, sessionId=made.json["session"]["id"], **arguments)

        try:
            (await call("send_message", message="Reply with the word pong. Use no tools.")).ok()
            history = (await call("get_messages", waitSeconds=50)).json
            assert history["lastTurnOutcome"] == "completed" and history["messages"][-1]["role"] == "assistant"
        finally:
            await call("abort")
            await call("update_session", status="archived")
