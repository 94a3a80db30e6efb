"""Mobilerun's guide to its MCP tool, through the official client, against the simulator on both history routes."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial

import pytest

from tests.support.gateway import key_record, running_gateway
from tests.support.mobilerun import ROUTES, simulated_mobilerun

USE, APPROVE = "assistant:use", "assistant:approve"
WRITES = {
    "create_session": {"title": "t"},
    "update_session": {"sessionId": "s", "pinned": True},
    "send_message": {"sessionId": "s", "message": "m"},
    "abort": {"sessionId": "s"},
    "answer_permission": {"permissionId": "p", "response": "reject"},
    "answer_question": {"questionId": "q", "answers": [[{"label": "a"}]]},
    "reject_question": {"questionId": "q"},
}
NO_CARDS = {"permissions": [], "questions": []}
FRIDAY = [[{"label": "Friday"}]]


@pytest.fixture(scope="module")
def world():
    with simulated_mobilerun(tenants=(*ROUTES, "reader")) as mobilerun:
        keys = [key_record(route, route, [USE, APPROVE]) for route in ROUTES]
        keys += [key_record(name, "flat", scopes) for name, scopes in (("agent", [USE]), ("phones", ["appium:use"]))]
        keys += [key_record(name, name, [USE], roles=["admin"]) for name in ("readonly", "unset", "wrong")]
        settings = mobilerun.settings(auth={"apiKeys": keys, "rateLimit": "100000/60000"})
        settings["tenants"] |= {
            "readonly": mobilerun.tenant("reader", "readonly"),
            "unset": {"mobilerun": {"apiKeyEnv": "READER_MOBILERUN_KEY"}},
            "wrong": mobilerun.tenant("wrong"),
        }
        with running_gateway(settings, env=mobilerun.env | {"WRONG_MOBILERUN_KEY": "dr_sk_secret-of-x"}) as gateway:
            yield mobilerun, gateway


@pytest.fixture(params=ROUTES)
def mobilerun(world, request):
    world[0].service.route = request.param
    yield world[0]
    world[0].clear_faults()


class Talk:
    def __init__(self, client):
        self.client = client

    async def op(self, operation, **arguments):
        return await self.client.call("assistant", operation=operation, **arguments)

    async def new(self):
        self.id = (await self.op("create_session", title="Dinner")).json["session"]["id"]
        return self.id

    async def here(self, operation, **arguments):
        return await self.op(operation, sessionId=self.id, **arguments)

    async def send(self, message, **arguments):
        return await self.here("send_message", message=message, **arguments)

    async def read(self, **arguments):
        return (await self.here("get_messages", **arguments)).json

    async def settled(self):
        return await self.read(waitSeconds=30)


@asynccontextmanager
async def talking(gateway, name):
    async with gateway.client(name) as client:
        talk = Talk(client)
        await talk.new()
        yield talk


@pytest.fixture
def conversation(world, mobilerun):
    return partial(talking, world[1], mobilerun.service.route)


def question_in(result):
    return result["pending"]["questions"][0]["questionId"]


async def test_sessions_are_created_listed_changed_archived_and_reactivated(conversation):
    async with conversation() as talk:

        async def listed(**arguments):
            return [session["id"] for session in (await talk.op("list_sessions", **arguments)).json["sessions"]]

        made = (await talk.op("create_session", title="Lunch", description="On Friday")).json["session"]
        assert (made["title"], made["description"], made["status"]) == ("Lunch", "On Friday", "active")
        changed = (await talk.here("update_session", title="Tea", description="", pinned=True)).json["session"]
        assert (changed["title"], changed["description"], changed["pinned"]) == ("Tea", "", True)
        assert (await listed(mine=True))[:2] == [talk.id, made["id"]]
        (await talk.here("update_session", status="archived")).ok()
        assert talk.id not in await listed()
        assert (await talk.send("#reply")).code == "not_found"
        (await talk.here("update_session", status="active")).ok()
        assert (await talk.send("#reply")).json["status"] == "completed"


async def test_a_reply_and_its_curated_history(conversation, mobilerun):
    async with conversation() as talk:
        empty = {"turnActive": False, "lastTurnOutcome": None, "turn": None, "messages": [], "pending": NO_CARDS}
        assert await talk.read() == empty
        sent = (await talk.send("Look it up #tools")).json
        assert (sent["status"], sent["chatSessionId"]) == ("completed", talk.id)
        assert sent["assistantText"].startswith("Done.") and not {"errorText", "failed"} & set(sent)
        history = await talk.read()
    assert history["turn"] == {"id": mobilerun.chat(talk.id).turns[0].id, "phase": "delivered", "outcome": "completed"}
    assert all(set(message) == {"id", "role", "createdAt", "source", "parts"} for message in history["messages"])
    assert history["messages"][0]["parts"] == [{"type": "text", "text": "Look it up #tools"}]
    assert set(history["messages"][1]["parts"][-1]) == {"type", "toolCallId", "state"}
    assert "raw " not in json.dumps(history)
    assert mobilerun.sends(talk.id)[0].headers["Accept"] == "application/json"


async def test_a_wait_that_runs_out_does_not_stop_the_turn_and_a_second_message_conflicts(conversation, mobilerun):
    async with conversation() as talk:
        assert (await talk.send("#hold", waitSeconds="1")).json == {
            "status": "running",
            "chatSessionId": talk.id,
            "next": "Call assistant operation=get_messages to poll; do not resend the message.",
        }
        running = await talk.read()
        assert running["turnActive"] and running["lastTurnOutcome"] is None and running["turn"]["phase"] == "running"
        conflict = await talk.send("Something else")
        assert conflict.code == "turn_running" and "409" in conflict.text and "abort" in conflict.text
        assert (await talk.here("update_session", status="archived")).code == "archive_blocked"
        mobilerun.end_turn(talk.id)
        assert (await talk.settled())["lastTurnOutcome"] == "completed"
    assert len(mobilerun.sends(talk.id)) == 1


async def test_cards_block_the_turn_until_they_are_answered(conversation, mobilerun):
    async with conversation() as talk:
        sent = (await talk.send("#questions #approval")).json
        assert sent["status"] == "running" and len(sent["pending"]["questions"][0]["questions"]) == 2
        assert (await talk.send("Friday at 7pm")).code == "turn_running"
        blocked = await talk.read()
        assert blocked["turnActive"] and blocked["pending"] == sent["pending"]
        assert blocked["messages"][-1]["parts"][0]["input"]["questionID"] == question_in(sent)
        answer = partial(talk.op, "answer_question", questionId=question_in(sent))
        for wrong in (FRIDAY, [*FRIDAY, []], [*FRIDAY, [{}]], [*FRIDAY, [{"custom": ""}]], [*FRIDAY, *FRIDAY]):
            assert (await answer(answers=wrong)).code == "invalid_argument"
        answers = [[{"label": "Friday", "custom": "if dry"}], [{"custom": "7pm"}]]
        (await answer(answers=json.dumps(answers))).ok()
        assert (await answer(answers=answers)).json["alreadyResolved"]
        assert (await answer(answers=[*FRIDAY, [{"label": "8pm"}]])).code == "already_answered"
        assert (await talk.op("reject_question", questionId=question_in(sent))).json["ok"]
        sent_up = [r.body for r in mobilerun.seen(mobilerun.ANSWER) if r.body.get("questionId") == question_in(sent)]
        assert sent_up == [{"questionId": question_in(sent), "answers": answers}]

        pending = (await talk.settled())["pending"]
        (card,) = pending["permissions"]
        assert pending["questions"] == [] and set(card) == {"permissionId", "action", "title", "params"}
        assert (card["action"], card["params"]) == ("devices.reset", {"deviceId": "sandbox-1"})
        permit = partial(talk.op, "answer_permission", permissionId=card["permissionId"])
        assert (await permit(response="always")).code == "invalid_argument"
        (await permit(response="once")).ok()
        end = await talk.settled()
        assert (end["turnActive"], end["lastTurnOutcome"], end["pending"]) == (False, "completed", NO_CARDS)
        assert "That was approved." in str(end["messages"])


async def test_both_kinds_of_card_can_be_rejected(conversation):
    async with conversation() as talk:
        (await talk.op("reject_question", questionId=question_in((await talk.send("Book a table")).json))).ok()
        (card,) = (await talk.settled())["pending"]["permissions"]
        (await talk.op("answer_permission", permissionId=card["permissionId"], response="reject")).ok()
        said = str((await talk.settled())["messages"])
        assert "You dismissed" in said and "That was rejected" in said


async def test_abort_stops_one_session_and_may_need_repeating(conversation, mobilerun):
    async with conversation() as talk, conversation() as other:
        asked, _ = await asyncio.gather(talk.send("#question"), other.send("#question"))
        turn = (await talk.read())["turn"]["id"]
        mobilerun.service.stop_seconds = 600
        try:
            assert (await talk.here("abort", expectedTurnId=turn)).code == "turn_stopping"
        finally:
            mobilerun.service.stop_seconds = 0
        (await talk.here("abort", expectedTurnId=turn)).ok()
        end = await talk.settled()
        assert (end["turnActive"], end["lastTurnOutcome"], end["pending"]) == (False, "aborted", NO_CARDS)
        late = await talk.op("answer_question", questionId=question_in(asked.json), answers=FRIDAY)
        assert late.code == "not_found" and "404" in late.text
        (await talk.here("abort")).ok()
        assert mobilerun.chat(other.id).active
        (await other.here("abort")).ok()


async def test_a_card_outlives_its_turn_is_never_hidden_by_limit_and_goes_with_an_idle_abort(conversation):
    async with conversation() as talk:
        card = question_in((await talk.send("#await")).json)
        waiting = await talk.read()
        assert (waiting["turnActive"], waiting["lastTurnOutcome"]) == (False, "awaiting-input")
        assert (await talk.send("#reply")).json["status"] == "completed"
        narrow = await talk.read(limit=1)
        assert len(narrow["messages"]) == 1 and question_in(narrow) == card
        (await talk.here("abort")).ok()
        assert (await talk.read())["pending"] == NO_CARDS


async def test_limit_counts_messages(conversation, mobilerun):
    async with conversation() as talk:
        chat = mobilerun.chat(talk.id)
        mobilerun.on_thread(lambda: [chat.begin(f"{number} #reply") for number in range(60)])
        ids = [message["id"] for turn in chat.turns for message in turn.messages]
        for limit in (1, 21, 100, None):
            history = await talk.read(**{"limit": limit} if limit else {})
            assert [message["id"] for message in history["messages"]] == ids[-(limit or 20) :]


async def test_a_turn_that_ends_badly_says_so(conversation):
    async with conversation() as talk:
        for word, outcome in (("error", "error"), ("budget", "aborted"), ("crash", "crash-recovered")):
            sent, history = (await talk.send(f"#{word}")).json, await talk.read()
            assert sent["status"] == "completed" and sent["failed"] and "tell the user" in sent["next"]
            assert history["lastTurnOutcome"] == history["turn"]["outcome"] == outcome


async def test_a_turn_that_dies_at_birth_is_marked_and_a_nudge_starts_another(conversation):
    async with conversation() as talk:
        dead = (await talk.send("Book it #stillborn")).json
        assert (dead["status"], dead["errorText"], dead["assistantText"]) == ("completed", "Bad Gateway", "")
        assert dead["failed"] and "nudge" in dead["next"]
        history = await talk.read()
        assert not history["turnActive"] and history["messages"][-1]["parts"][0]["text"] == "Book it #stillborn"
        assert (await talk.send("are you still on it?")).json["assistantText"].startswith("Done.")
        (await talk.send("123")).ok()
        assert (await talk.read(limit=2))["messages"][0]["parts"][0]["text"] == "123"


async def test_each_refusal_has_its_own_code_and_next_step_and_is_not_retried(conversation, mobilerun):
    account = mobilerun.account(mobilerun.service.route)
    async with conversation() as talk:
        account.max_turns = 0
        crowded = await talk.send("#reply")
        account.max_turns = None
        mobilerun.chat(talk.id).workflow_id = "nightly"
        for result, code, advice in [
            (crowded, "parallel_limit", "not sent"),
            (await talk.send("#broke"), "no_credits", "top up"),
            (await talk.send("#replaced"), "conversation_gone", "create_session"),
            (await talk.here("update_session", title="Mine"), "title_managed", "Leave title out"),
            (await talk.op("get_messages", sessionId="unknown"), "not_found", "list_sessions"),
        ]:
            assert result.code == code and advice in result.text
    assert len(mobilerun.sends(talk.id)) == 3


async def test_bad_arguments_are_named_and_reach_nobody(world):
    async with talking(world[1], "flat") as talk:
        for operation, arguments, named in [
            ("create_session", {}, "title"),
            ("update_session", {}, "at least one"),
            ("update_session", {"status": "deleted"}, "status"),
            ("send_message", {"message": " "}, "message"),
            ("send_message", {"message": "m", "waitSeconds": 0}, "waitSeconds"),
            ("send_message", {"message": "m", "waitSeconds": 51}, "waitSeconds"),
            ("get_messages", {"limit": 0}, "limit"),
            ("get_messages", {"limit": 101}, "limit"),
            ("answer_permission", {"permissionId": "p"}, "response"),
            ("answer_question", {"questionId": "q"}, "answers"),
            ("reject_question", {}, "questionId"),
            ("stream", {}, "operation"),
        ]:
            result = await talk.here(operation, **arguments)
            assert result.code == "invalid_argument" and named in result.text, result.text
    assert world[0].sends(talk.id) == []


async def test_a_wrong_tenant_key_is_not_the_callers_fault(world):
    async with world[1].client("wrong") as client:
        result = await Talk(client).op("list_sessions")
    assert result.code == "upstream_auth" and "tenant's key" in result.text and "dr_sk_" not in result.text


@pytest.mark.parametrize("name", ["readonly", "unset"])
async def test_lesser_profiles_list_and_allow_only_reading_even_for_an_admin(world, name):
    async with world[1].client(name) as client:
        listed = (await client.tools())["assistant"]["inputSchema"]["properties"]
        assert listed["operation"]["enum"] == ["list_sessions", "get_messages"]
        assert set(listed) == {"operation", "sessionId", "mine", "limit", "waitSeconds"}
        assert (await Talk(client).op("list_sessions")).json == {"sessions": []}
        for operation, arguments in WRITES.items():
            assert (await Talk(client).op(operation, **arguments)).code == "policy_denied"


async def test_the_full_schema_is_flat_and_needs_the_scope(world):
    async with world[1].client("flat") as client, world[1].client("phones") as phones:
        schema = (await client.tools())["assistant"]["inputSchema"]
        assert "assistant" not in await phones.tools()
        assert (await Talk(phones).op("list_sessions")).code == "insufficient_scope"
    assert set(schema["properties"]["operation"]["enum"]) == {"list_sessions", "get_messages", *WRITES}
    assert schema["required"] == ["operation"] and schema["properties"]["response"]["enum"] == ["once", "reject"]
    assert schema["properties"]["answers"]["items"]["items"]["type"] == "object"
    assert not any(word in json.dumps(schema) for word in ("oneOf", "anyOf", "allOf", "$ref", "x-actions"))


async def test_a_card_and_a_denial_are_whole_in_their_one_text_block(world):
    async with talking(world[1], "agent") as talk:
        arguments = {"operation": "send_message", "sessionId": talk.id, "message": "#approval"}
        raw = await talk.client.client.call_tool("assistant", arguments)
        (block,) = raw.content
        sent = json.loads(block.text)
        assert raw.structured_content is None and sent["next"] and "person" in sent["approval"]
        card = sent["pending"]["permissions"][0]["permissionId"]
        denied = await talk.op("answer_permission", permissionId=card, response="once")
        assert denied.code == "insufficient_scope" and len(denied.content) == 1 and "get_messages" in denied.text
    assert world[0].chat(talk.id).open_cards == [card]
