"""`devicegate approvals` as a real command, and the API under it, against the simulated Mobilerun."""

import asyncio
import json
import subprocess

import pytest

from tests.support.gateway import DEVICEGATE, clean_environment, key_of, leave
from tests.support.programs import eventually
from tests.support.turns import Agent, assistant_gateway, card_ids


@pytest.fixture(scope="module")
def farm():
    with assistant_gateway() as gateway:
        yield gateway


async def approvals(farm, name, *arguments):
    env = clean_environment(DEVICEGATE_URL=farm.url, DEVICEGATE_KEY=key_of(name))
    argv = [*DEVICEGATE, "approvals", *arguments]
    return await asyncio.to_thread(subprocess.run, argv, env=env, capture_output=True, text=True)


async def api(farm, name, verb, **options):
    return await farm.caller(name).http(url=f"{farm.base}/api/v1/approvals/{verb}", **options)


async def deciders(farm, card):
    lines = await eventually(lambda: farm.audit(target=card))
    return [(line["subject"], line["action"]) for line in lines]


async def test_an_agent_asks_and_waits_while_a_person_approves(farm):
    alice = Agent(farm, "alice")
    chat, card = await alice.card("approval")
    refused = await alice.permit(card, "once")
    assert (refused.code, "A person must decide" in refused.text) == ("insufficient_scope", True)
    waiting = asyncio.create_task(alice.read(chat, waitSeconds=40))
    cards = json.loads((await approvals(farm, "pat", "list", "--json")).stdout)["cards"]
    (shown,) = [each for each in cards if each["id"] == card]
    assert (shown["askedBy"], shown["action"], shown["params"]) == ("alice", "devices.reset", {"deviceId": "sandbox-1"})
    assert not waiting.done()
    assert (await approvals(farm, "pat", "approve", f" {card}\r\n")).stdout == "Approved once.\n"
    assert (await waiting)["lastTurnOutcome"] == "completed"
    assert (await api(farm, "pat", "approve", json={"id": card})).json["alreadyResolved"]
    late = await approvals(farm, "pat", "reject", card)
    assert (late.returncode, "[already_answered]" in late.stderr) == (1, True)
    assert await deciders(farm, card) == [("pat", "approvals.approve")]


async def test_only_the_tenants_own_approvers_see_and_decide(farm):
    chat, card = await Agent(farm, "alice").card("approval")
    for verb in ("list", "approve", "reject"):
        for name in ("alice", "admin", "lead"):
            assert (await api(farm, name, verb, json={} if verb == "list" else {"id": card})).status == 403
    for name in ("gina", "twin"):
        assert (await api(farm, name, "list")).json == {"cards": []}
        for verb in ("approve", "reject"):
            foreign, unknown = [await api(farm, name, verb, json={"id": each}) for each in (card, "per_unknown")]
            assert (foreign.status, foreign.body) == (404, unknown.body)
    assert farm.mobilerun.chat(chat).open_cards == [card]
    assert (await approvals(farm, "pat", "reject", card)).stdout == "Rejected.\n"
    assert farm.mobilerun.chat(chat).cards[card]["state"] == "output-error"
    assert await deciders(farm, card) == [("pat", "approvals.reject")]


async def test_card_text_cannot_steer_the_terminal(farm):
    alice, text = Agent(farm, "alice"), "\x1b[2J\x9b1A\u202eharmless\r\n  action        none"
    chat = await alice.running()

    def open_card():
        upstream = farm.mobilerun.chat(chat)
        upstream.cards[upstream.open_card("approval")]["input"] |= {"title": text, "params": {text: [text]}}

    farm.mobilerun.on_thread(open_card)
    assert card_ids(await alice.read(chat, waitSeconds=30))
    shown = (await approvals(farm, "pat", "list")).stdout
    assert r"\x1b[2J\x9b1A\u202eharmless\r\n" in shown
    assert shown.replace("\n", "").isprintable()
    assert "\n  action        none" not in shown


async def test_a_person_who_leaves_is_still_named(farm):
    _, card = await Agent(farm, "alice").card("approval")
    slow = farm.mobilerun.hang(farm.mobilerun.ANSWER, times=1)
    call = asyncio.create_task(api(farm, "pat", "approve", json={"id": card}))
    await eventually(lambda: slow.hits)
    await leave(call)
    await api(farm, "pat", "list")
    slow.release()
    assert await deciders(farm, card) == [("pat", "approvals.approve")]


async def test_a_question_can_be_dismissed_but_not_approved(farm):
    chat, card = await Agent(farm, "alice").card("question")
    assert (await api(farm, "pat", "approve", json={"id": card})).status == 400
    assert (await api(farm, "pat", "reject", json={"id": card})).json == {"ok": True}
    assert farm.mobilerun.chat(chat).open_cards == []


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b'{"id":""}', b'{"id":{}}', b'{"id":"\\ud800"}', b'{"id":"%s"}' % (b"x" * 300)],
    ids=lambda body: repr(body[:16]),
)
async def test_bad_input_is_refused_by_name(farm, body):
    answer = await api(farm, "pat", "approve", data=body)
    assert (answer.status, answer.json["error"]["code"]) == (400, "invalid_argument")


async def test_the_api_needs_a_post_and_a_key(farm):
    assert (await api(farm, "pat", "list", method="GET")).status == 400
    assert (await api(farm, "nobody", "list")).status == 401
    assert (await api(farm, "pat", "erase")).status == 404
