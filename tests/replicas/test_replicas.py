"""Limits, hand-overs and restarts, with two of each service on Valkey."""

import asyncio
from collections import Counter
from itertools import pairwise

import aiohttp
import pytest

from tests.farm.rig import PATIENCE, USE, settled, start
from tests.replicas.cluster import KeptAlive, balancer, bring_back, running_cluster
from tests.support import unguarded
from tests.support.gateway import key_of
from tests.support.programs import eventually
from tests.support.turns import Agent


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as gateway:
        yield gateway


async def race(cluster):
    """What 400 parallel calls against a limit of 100 come to, and 20 parallel creates against a quota of 1."""
    calls = await asyncio.gather(*(cluster.caller("limited", n % 2).manage("list") for n in range(400)))
    creates = await asyncio.gather(*(cluster.caller("capped", n % 2).create() for n in range(20)))
    return Counter(call.code for call in calls), Counter(create.code for create in creates)


async def test_a_limit_and_a_quota_are_exact(cluster):
    assert await race(cluster) == ({"ok": 100, "rate_limited": 300}, {"ok": 1, "quota_exceeded": 19})
    assert len(cluster.phones["capped"].sessions) == 1


async def test_both_are_overrun_when_each_replica_counts_alone():
    with running_cluster(command=unguarded.command("shared_counting")) as gateway:
        calls, creates = await race(gateway)
    assert calls["ok"] > 100
    assert creates["ok"] > 1


async def waiting_calls(cluster):
    """Through the first edge: two sends that wait on their turns, and two creates in the queue."""
    agent, single = Agent(cluster, "acme"), cluster.caller("single")
    chats = [await agent.chat() for _ in range(2)]
    holder = await start(single)
    # The second is large enough to take the connections for bulky calls.
    texts = ["#hold", "#hold " + "\N{GRINNING FACE}" * 17_000]
    sends = [asyncio.create_task(agent.send(chat, text, 50)) for chat, text in zip(chats, texts, strict=True)]
    creates = [asyncio.create_task(single.create()) for _ in range(2)]

    async def all_wait():
        queued = (await single.manage("list")).text.count("sessionId=") == 3
        return queued and all(cluster.mobilerun.chat(chat).active for chat in chats)

    await eventually(all_wait, PATIENCE)
    return chats, holder, sends, creates


async def carry_on(cluster, chats, holder, sends, creates):
    """The waits were cut short, and through the second edge each piece of work comes to its end."""
    agent, single = Agent(cluster, "acme", 1), cluster.caller("single", 1)
    async with asyncio.timeout(30):
        assert [(await send).json["status"] for send in sends] == ["running"] * 2
        assert [(await create).code for create in creates] == ["pending"] * 2
    (await single.call(USE, sessionId=holder)).ok()
    (await single.manage("delete", creates[0].result().session_id)).ok()
    (await single.manage("delete", holder)).ok()
    (await settled(single, creates[1].result())).ok()
    await single.delete_all()
    for chat in chats:
        cluster.mobilerun.end_turn(chat)
    for chat in chats:
        assert (await agent.read(chat, waitSeconds=30))["lastTurnOutcome"] == "completed"
        assert len(cluster.mobilerun.sends(chat)) == 1


async def test_a_stopping_edge_ends_its_waits_and_the_other_serves_its_client(cluster):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    session = {"Mcp-Session-Id": (await cluster.caller("single").rpc("initialize", hello)).headers["Mcp-Session-Id"]}
    waiting = await waiting_calls(cluster)
    stopping = asyncio.create_task(asyncio.to_thread(cluster.edge.stop))
    try:
        await carry_on(cluster, *waiting)
        assert (await cluster.caller("single", 1).rpc("tools/list", headers=session)).json["result"]["tools"]
    finally:
        status = await stopping
        await bring_back(cluster.edge)
    assert status == 0


async def test_stopping_brokers_end_their_waits_and_their_successors_carry_on(cluster):
    waiting = await waiting_calls(cluster)
    statuses = await asyncio.gather(*(asyncio.to_thread(broker.stop) for broker in cluster.brokers))
    await bring_back(*cluster.brokers)
    assert statuses == [0, 0]
    await both_edges_serve(cluster)
    await carry_on(cluster, *waiting)


async def both_edges_serve(cluster):
    async def serve():
        return {(await cluster.caller("single", n).manage("list")).code for n in range(2)} == {"ok"}

    await eventually(serve, PATIENCE)


async def test_the_keeper_the_queue_and_a_watcher_move_to_the_surviving_broker(cluster):
    doomed, survivor = cluster.brokers
    store, mobilerun = cluster.valkey.client, cluster.mobilerun
    agent, single = Agent(cluster, "acme"), cluster.caller("single")
    # Alone, the first Broker comes to hold every duty.
    assert await asyncio.to_thread(survivor.stop) == 0
    chat, holder = await agent.chat(), await start(single)
    sending = asyncio.create_task(agent.send(chat, "#hold", 50))
    creating = asyncio.create_task(single.create())

    async def queued():
        return (await single.manage("list")).text.count("sessionId=") == 2 and mobilerun.chat(chat).active

    await eventually(queued, PATIENCE)
    assert await asyncio.to_thread(cluster.edge.stop) == 0
    pending, _ = await asyncio.gather(creating, sending)
    (keeper,) = await eventually(lambda: store.keys("*lease/keeper"), PATIENCE)
    first_keeper = store.get(keeper)
    await bring_back(survivor, cluster.edge)
    doomed.kill()
    try:
        polled = len(mobilerun.polls(chat))
        await eventually(lambda: store.get(keeper) not in (None, first_keeper), PATIENCE)
        await eventually(lambda: len(mobilerun.polls(chat)) > polled, PATIENCE)
        await both_edges_serve(cluster)
        (await single.manage("delete", holder)).ok()
        (await settled(single, pending)).ok()
        await single.delete_all()
    finally:
        await bring_back(doomed)
    since = len(mobilerun.polls(chat))
    # A watcher polls each second, so two of them would not leave this gap.
    await eventually(lambda: any(b.at - a.at > 0.95 for a, b in pairwise(mobilerun.polls(chat)[since:])), PATIENCE)
    assert len(store.keys("*lease/watcher/*")) == 1
    mobilerun.end_turn(chat)


async def test_a_rolling_restart_under_load_fails_no_call(cluster):
    phones, mobilerun, done, rolled = cluster.phones["acme"], cluster.mobilerun, Counter(), asyncio.Event()

    async def tap(caller):
        session = await start(caller)
        while not rolled.is_set():
            (await caller.call("appium_gesture", action="tap", x=5, y=5, sessionId=session)).ok()
            done["taps"] += 1
            await asyncio.sleep(0.02)

    async def churn(caller):
        while not rolled.is_set():
            (await caller.manage("delete", await start(caller))).ok()
            done["creates"] += 1
            await asyncio.sleep(0.05)

    async def talk(caller):
        agent = Agent(cluster, "acme")
        agent.caller = caller
        while not rolled.is_set():
            chat = await agent.chat()
            if (await agent.send(chat, "#reply")).json["status"] == "running":
                while not (await agent.read(chat, waitSeconds=1)).get("lastTurnOutcome"):
                    await asyncio.sleep(0.05)
            assert mobilerun.deliveries(chat, "#reply") == 1
            done["sends"] += 1
            await asyncio.sleep(0.1)

    async def roll():
        for process in cluster.processes:
            taps = done["taps"]
            await eventually(lambda taps=taps: done["taps"] > taps + 4, PATIENCE)
            assert await asyncio.to_thread(process.stop) == 0
            await bring_back(process)
        rolled.set()

    async with balancer(cluster.edges) as url, aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
        for work in (tap, tap, churn, churn, talk, talk):
            group.create_task(work(KeptAlive(url, key_of("acme"), session)))
        group.create_task(roll())
    print(done)
    assert done["creates"] and done["sends"]
    assert len(phones.seen(r"^POST .*/actions$")) == done["taps"]
    assert (len(phones.sessions), phones.double_holds) == (2, 0)
