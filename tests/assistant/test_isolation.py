"""Whose conversations and cards a caller can reach, against the simulated Mobilerun."""

import asyncio
import uuid

import pytest
from mcp.types import ElicitResult

from tests.support import unguarded
from tests.support.programs import eventually
from tests.support.turns import Agent, assistant_gateway, card_ids


@pytest.fixture(scope="module")
def farm():
    with assistant_gateway() as gateway:
        yield gateway


@pytest.fixture(scope="module")
def blocked(farm):
    return asyncio.run(blocked_conversation(farm))


async def blocked_conversation(farm):
    """Alice's, with a card of each kind."""
    alice = Agent(farm, "alice")
    chat, question = await alice.card("question")
    permission = farm.mobilerun.open_card(chat, "approval")

    async def both_shown():
        return len(card_ids(await alice.read(chat))) == 2

    await eventually(both_shown)
    return chat, question, permission


async def attempts(agent, chat, question, permission):
    return [
        await agent.do("get_messages", sessionId=chat),
        await agent.do("get_messages", sessionId=chat.upper(), waitSeconds=1),
        await agent.do("update_session", sessionId=chat, title="Mine now"),
        await agent.send(chat, "#question", 1),
        await agent.permit(permission, "once"),
        await agent.permit(permission, "reject"),
        await agent.answer(question),
        await agent.do("reject_question", questionId=question),
        await agent.do("abort", sessionId=chat),
    ]


async def listed(agent, **arguments):
    return [session["id"] for session in (await agent.do("list_sessions", **arguments)).json["sessions"]]


@pytest.mark.parametrize("name", ["bob", "admin", "pat", "gina", "twin"])
async def test_a_foreign_id_gets_the_answer_of_an_unknown_one(farm, blocked, name):
    stranger, (chat, *cards) = Agent(farm, name), blocked
    foreign = await attempts(stranger, *blocked)
    assert foreign == await attempts(stranger, str(uuid.uuid4()), "que_unknown", "per_unknown")
    assert {result.code for result in foreign} == {"not_found"}
    assert chat not in await listed(stranger)
    upstream = farm.mobilerun.chat(chat)
    assert (upstream.active, upstream.open_cards, upstream.fields["title"]) == (True, cards, "A task")
    assert len(farm.mobilerun.sends(chat)) == 1


async def test_without_the_guard_a_stranger_gets_in():
    with assistant_gateway(command=unguarded.command("conversation_ownership")) as farm:
        chat, *cards = await blocked_conversation(farm)
        bob = Agent(farm, "bob")
        assert chat in await listed(bob)
        assert "not_found" not in {result.code for result in await attempts(bob, chat, *cards)}


async def test_shared_opens_the_whole_account(farm):
    alice, lead = Agent(farm, "alice"), Agent(farm, "lead")
    chat, card = await alice.card("question")
    made = await farm.bearer(next(iter(farm.mobilerun.env.values()))).http(
        url=f"{farm.mobilerun.base_url}/assistant/chat/sessions", json={"title": "Made elsewhere"}
    )
    outside = made.json["session"]["id"]
    assert {chat, outside} <= set(await listed(lead))
    assert await listed(lead, mine=True) == []
    (await lead.answer(card)).ok()
    assert (await lead.send(outside, "#reply")).json["status"] == "completed"
    assert outside not in await listed(alice)
    assert (await alice.do("get_messages", sessionId=outside)).code == "not_found"


async def test_cancelling_a_request_id_does_not_touch_another_callers(farm):
    alice = Agent(farm, "alice")
    chat = await alice.chat()
    send = asyncio.create_task(alice.send(chat, "#hold"))
    await eventually(lambda: farm.mobilerun.chat(chat).active)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert (await farm.caller("bob").http(json=cancel)).status == 202
    farm.mobilerun.end_turn(chat)
    assert (await send).json["status"] == "completed"


@pytest.mark.parametrize("action", ["accept", "decline", None])
async def test_a_client_that_answers_forms_by_itself_decides_nothing(farm, blocked, action):
    chat, _, card = blocked

    async def at_once(*_):
        return ElicitResult(action=action, content={})

    async with farm.client("alice", **({"elicitation_callback": at_once} if action else {})) as client:
        result = await client.call("assistant", operation="answer_permission", permissionId=card, response="once")
    assert result.code == "insufficient_scope"
    assert card in farm.mobilerun.chat(chat).open_cards


async def test_no_wait_can_reach_a_clients_sixty_second_limit(farm):
    alice = Agent(farm, "alice")
    chat = await alice.running()
    assert (await alice.send(chat, "More", 51)).code == "invalid_argument"
    assert (await alice.do("get_messages", sessionId=chat, waitSeconds=51)).code == "invalid_argument"
    assert len(farm.mobilerun.sends(chat)) == 1


async def test_a_key_that_mobilerun_echoes_reaches_no_result_log_or_store(farm):
    alice, key = Agent(farm, "alice"), farm.mobilerun.env["ACME_MOBILERUN_KEY"]
    chat = await alice.chat()
    for status in (400, 401, 418, 500):
        farm.mobilerun.fail("^PATCH ", status, body={"message": f"Bad request from {key}"}, times=1)
        result = await alice.do("update_session", sessionId=chat, pinned=True)
        assert result.is_error
        assert key not in result.text
    assert key not in farm.logs()
    assert not any(key.encode() in file.read_bytes() for file in farm.state_dir.iterdir() if file.is_file())
