"""Watching, waiting, quota and answers, with two of each service on one store and the simulated Mobilerun."""

import asyncio
from itertools import pairwise

import pytest

from tests.support import unguarded
from tests.support.programs import eventually
from tests.support.turns import Agent, assistant_gateway, card_ids


@pytest.fixture(scope="module")
def farm():
    with assistant_gateway(replicas=2, auth={"maxTurns": 2}) as gateway:
        yield gateway


def spread(farm, name, count):
    return [Agent(farm, name, number % len(farm.edges)) for number in range(count)]


async def test_parallel_sends_start_one_turn(farm):
    agents = spread(farm, "alice", 6)
    same, mixed = await agents[0].chat(), await agents[0].chat()
    repeats, rivals = await asyncio.gather(
        asyncio.gather(*(agent.send(same, "#question" + " " * n) for n, agent in enumerate(agents))),
        asyncio.gather(*(agent.send(mixed, f"#question {n}") for n, agent in enumerate(agents))),
    )
    assert [result.json.get("duplicate") for result in repeats].count(True) == 5
    assert sorted(result.code for result in rivals) == ["ok"] + ["turn_running"] * 5
    for chat in (same, mixed):
        assert len(farm.mobilerun.sends(chat)) == 1
        (await agents[0].do("abort", sessionId=chat)).ok()
        assert (await agents[1].read(chat, waitSeconds=30))["lastTurnOutcome"] == "aborted"


async def test_the_same_text_is_a_repeat_during_its_send_and_a_new_message_after_its_turn(farm):
    mobilerun, alice = farm.mobilerun, Agent(farm, "alice")
    chat = await alice.chat()
    stuck = mobilerun.hang(mobilerun.SEND, chat=chat)
    first = asyncio.create_task(alice.send(chat, "#reply"))
    await eventually(lambda: stuck.hits)
    assert (await alice.send(chat, "#reply", 1)).json["duplicate"]
    stuck.release()
    assert (await first).json["status"] == "completed"
    assert "duplicate" not in (await alice.send(chat, "#reply")).json
    assert mobilerun.deliveries(chat, "#reply") == 2


async def test_one_watcher_serves_the_waiters_of_both_brokers_and_slows_on_a_card(farm):
    mobilerun, agents = farm.mobilerun, spread(farm, "bob", 6)
    chat = await agents[0].running()
    waiters = asyncio.gather(*(agent.read(chat, waitSeconds=40) for agent in agents))

    def gaps(since):
        return [later.at - earlier.at for earlier, later in pairwise(mobilerun.polls(chat)[since:])]

    # A Broker's first reader costs a poll. Two watchers would never leave two such gaps in a row.
    await eventually(lambda: any(min(pair) > 0.8 for pair in pairwise(gaps(0))), 20)
    card = mobilerun.open_card(chat)
    assert [card_ids(result) for result in await waiters] == [[card]] * 6
    seen = len(mobilerun.polls(chat))
    await eventually(lambda: any(gap > 2 for gap in gaps(seen - 1)), 20)
    (await agents[1].answer(card)).ok()
    assert (await agents[0].read(chat, waitSeconds=30))["lastTurnOutcome"] == "completed"


async def test_max_turns_holds_per_subject_and_tenant_and_every_hold_comes_back(farm):
    mobilerun, sam, sue = farm.mobilerun, Agent(farm, "sam"), Agent(farm, "sue", 1)
    for message in ("#broke", "#replaced", "#stillborn", "#crash", "#reply"):
        await sam.send(await sam.chat(), message)
    agents = spread(farm, "sam", 4)
    chats = [await sam.chat() for _ in agents]
    results = await asyncio.gather(*(agent.send(chat, "#question") for agent, chat in zip(agents, chats, strict=True)))
    assert sorted(result.code for result in results) == ["ok", "ok", "quota_exceeded", "quota_exceeded"]
    assert sum(len(mobilerun.sends(chat)) for chat in chats) == 2
    await sue.card("question")
    spare = await sue.chat()
    refused = await sue.send(spare, "#reply")
    assert (refused.code, "tenant" in refused.text) == ("quota_exceeded", True)

    # Nobody reads this conversation again: the watcher alone gives the hold back.
    (await sam.answer(card_ids(next(result for result in results if result.code == "ok").json)[0])).ok()

    async def admitted():
        return (await sue.send(spare, "#reply")).code == "ok"

    await eventually(admitted, 20)


async def test_a_read_after_an_answer_never_shows_the_card_though_history_lags(farm):
    first, second = spread(farm, "alice", 2)
    chat, card = await first.card("question")
    assert card_ids(await second.read(chat)) == [card]
    lag = farm.mobilerun.lag_history(chat)
    (await first.answer(card)).ok()
    for agent in (second, first):
        result = await agent.read(chat)
        assert card_ids(result) == []
        assert "input-available" not in str(result)
    assert lag.hits
    lag.release()
    assert (await second.read(chat, waitSeconds=30))["lastTurnOutcome"] == "completed"


async def test_a_message_can_follow_at_once_on_the_answer_to_a_stopped_turn(farm):
    alice = Agent(farm, "alice")
    chat, card = await alice.card("await")
    (await alice.answer(card)).ok()
    assert (await alice.send(chat, "#reply")).json["status"] == "completed"


async def race_answers(farm):
    """Three say once and three say reject. Gives their results, and what Mobilerun was sent."""
    mobilerun, agents = farm.mobilerun, spread(farm, "pat", 6)
    _, card = await agents[0].card("approval")
    mobilerun.delay(mobilerun.ANSWER, 0.3, when=lambda request: card in request.body.values())
    responses = ["once"] * 3 + ["reject"] * 3
    results = await asyncio.gather(*map(Agent.permit, agents, [card] * 6, responses))
    sent = [request.body["response"] for request in mobilerun.seen(mobilerun.ANSWER) if card in request.body.values()]
    return list(zip(responses, results, strict=True)), sent


async def test_of_racing_answers_one_is_sent_repeats_agree_and_contradictions_are_refused(farm):
    results, (winner,) = await race_answers(farm)
    assert all(result.code == ("ok" if response == winner else "already_answered") for response, result in results)
    assert sum("alreadyResolved" in result.text for _, result in results) == 2


async def test_without_the_claim_racing_answers_are_all_sent():
    with assistant_gateway(command=unguarded.command("answer_claim")) as farm:
        _, sent = await race_answers(farm)
        assert len(sent) > 1
