"""Cut connections and dead Brokers, against the simulated Mobilerun. Slow cases run side by side."""

import asyncio

import pytest

from tests.support.gateway import leave
from tests.support.programs import eventually
from tests.support.turns import Agent, assistant_gateway, card_ids


@pytest.fixture(scope="module")
def farm():
    with assistant_gateway("flat") as gateway:
        yield gateway


async def test_a_cut_send_is_settled_by_reading_and_never_repeated(farm):
    mobilerun, alice = farm.mobilerun, Agent(farm, "alice")

    async def before():
        chat = await alice.chat()
        mobilerun.cut_send("before", chat)
        assert (await alice.send(chat, "#reply")).code == "not_delivered"
        assert (len(mobilerun.sends(chat)), mobilerun.deliveries(chat, "#reply")) == (1, 0)
        assert (await alice.read(chat))["delivered"] is False
        assert (await alice.send(chat, "#reply")).json["status"] == "completed"
        assert mobilerun.deliveries(chat, "#reply") == 1

    async def during():
        chat = await alice.chat()
        mobilerun.cut_send("during", chat)
        assert (await alice.send(chat, "#hold", 1)).json["status"] == "running"
        await eventually(lambda: mobilerun.chat(chat).active)
        again = (await alice.send(chat, "#hold", 2)).json
        assert (again["duplicate"], again["delivered"]) == (True, True)
        mobilerun.end_turn(chat)
        assert (await alice.read(chat, waitSeconds=30))["lastTurnOutcome"] == "completed"
        assert len(mobilerun.sends(chat)) == 1

    async def after():
        chat = await alice.chat()
        mobilerun.cut_send("after", chat)
        result = (await alice.send(chat, "#reply")).json
        assert (result["status"], result["assistantText"]) == ("completed", mobilerun.chat(chat).turns[0].text)
        assert len(mobilerun.sends(chat)) == 1

    async def arriving_after_it_was_called_lost():
        chat = await alice.chat()
        mobilerun.cut_send("before", chat)
        assert (await alice.send(chat, "#reply")).code == "not_delivered"
        mobilerun.on_thread(mobilerun.chat(chat).begin, "#reply")
        assert (await alice.send(chat, "#reply")).json["duplicate"]
        assert mobilerun.deliveries(chat, "#reply") == 1

    async def retry_after():
        gina = Agent(farm, "gina")
        chat = await gina.running()
        limited = mobilerun.fail(mobilerun.HISTORY, 429, retry_after=3, chat=chat, times=1)
        await eventually(lambda: limited.hits)
        told = len(mobilerun.polls(chat))
        await eventually(lambda: len(mobilerun.polls(chat)) > told)
        refused, following = mobilerun.polls(chat)[told - 1 : told + 1]
        assert following.at - refused.at >= 3

    await asyncio.gather(before(), during(), after(), arriving_after_it_was_called_lost(), retry_after())


async def test_an_answer_whose_reply_is_lost_is_settled_by_reading(farm):
    mobilerun, pat = farm.mobilerun, Agent(farm, "pat")
    chat, card = await pat.card("approval")
    mobilerun.drop(mobilerun.ANSWER, acted=False, times=1)
    assert (await pat.permit(card, "once")).code == "outcome_unknown"
    assert card_ids(await pat.read(chat)) == [card]
    mobilerun.drop(mobilerun.ANSWER, acted=True, times=1)
    assert (await pat.permit(card, "once")).json == {"ok": True}
    assert (await pat.permit(card, "once")).json["alreadyResolved"]
    assert len(mobilerun.seen(mobilerun.ANSWER)) == 2


async def test_a_killed_broker_loses_no_turn_card_or_hold(farm):
    mobilerun, sam, alice = farm.mobilerun, Agent(farm, "sam"), Agent(farm, "alice")
    (blocked, card), working, ending, unsent = await asyncio.gather(
        alice.card("question"), sam.running(), sam.running(), sam.chat()
    )
    stuck = mobilerun.hang(mobilerun.SEND, chat=unsent, times=1)
    send = asyncio.create_task(sam.send(unsent, "#reply"))
    await eventually(lambda: stuck.hits)
    farm.broker.kill()
    assert (await send).code == "outcome_unknown"
    mobilerun.end_turn(ending)
    polls = len(mobilerun.polls(working))
    await asyncio.to_thread(farm.broker.restart)

    await eventually(lambda: len(mobilerun.polls(working)) > polls, 30)
    assert (await sam.send(working, "#hold", 1)).json["duplicate"]
    mobilerun.end_turn(working)
    (await alice.answer(card)).ok()
    for agent, chat in ((sam, working), (sam, ending), (alice, blocked)):
        assert (await agent.read(chat, waitSeconds=30))["lastTurnOutcome"] == "completed"
    assert (await sam.read(unsent, waitSeconds=30))["delivered"] is False
    assert [len(mobilerun.sends(chat)) for chat in (blocked, working, ending, unsent)] == [1] * 4
    # All three of the tenant's holds are back.
    await asyncio.gather(*(sam.card("question") for _ in range(3)))


async def test_a_caller_who_leaves_stops_nothing(farm):
    mobilerun, alice = farm.mobilerun, Agent(farm, "alice")
    chat = await alice.chat()
    slow = mobilerun.hang(mobilerun.SEND, chat=chat)
    send = asyncio.create_task(alice.send(chat, "#reply"))
    await eventually(lambda: slow.hits)
    await leave(send)
    assert (await alice.read(chat))["turnActive"]
    slow.release()
    assert (await alice.read(chat, waitSeconds=30))["lastTurnOutcome"] == "completed"
    assert len(mobilerun.sends(chat)) == 1
