"""Seeded walks over everything that can happen to a session, on two replicas and simulated phones.

The seed fixes each walker's choices. How the walkers interleave is up to the machine.
"""

import asyncio
import os
import random
from collections import Counter

from tests.farm.rig import PATIENCE, USE, rigs
from tests.support.gateway import leave
from tests.support.programs import eventually

SEED = int(os.environ.get("FARM_SEED", "1"))
QUOTA = 5
LIMITS = {"idleTimeout": "1s", "maxWait": "300ms", "createTimeout": "2s", "healthInterval": "200ms", "setAside": "1s"}
TROUBLE = {"unavailable", "outcome_unknown"}


class Walker:
    def __init__(self, rig, who, edge, seed):
        self.rig = rig
        self.caller = rig.gateway.caller(f"{rig.name}-{who}", edge)
        self.random = random.Random(seed)
        self.known = []
        self.over = set()
        self.outcomes = Counter()

    async def walk(self, until):
        steps = [self.create] * 3 + [self.use] * 3 + [self.cancel, self.delete, self.delete, self.abandon]
        while not until.done():
            step, pause, pick = self.random.choice(steps), self.random.uniform(0, 0.1), self.random.random()
            await step(self.known[int(pick * len(self.known))] if self.known else None, pause)
            await asyncio.sleep(pause)

    async def create(self, _, __):
        result = await self.caller.create()
        self.outcomes[f"create {result.code}"] += 1
        if result.code in ("ok", "pending"):
            assert result.session_id not in {*self.known, *self.over}
            self.known.append(result.session_id)

    async def cancel(self, _, pause):
        create = asyncio.create_task(self.caller.create())
        await asyncio.sleep(pause)
        await leave(create)

    async def use(self, session, _):
        if session:
            result = await self.caller.call(USE, sessionId=session)
            self.outcomes[f"use {result.code}"] += 1
            if result.code not in {"ok", "pending", *TROUBLE}:
                self._forget(session)

    async def delete(self, session, _):
        if session and (await self.caller.manage("delete", session)).code not in TROUBLE:
            self._forget(session)
            assert (await self.caller.call(USE, sessionId=session)).code != "pending"

    async def abandon(self, session, _):
        """Only the reaper can end it now."""
        if session:
            self._forget(session)

    def _forget(self, session):
        self.known.remove(session)
        self.over.add(session)


async def disasters(rig, chance):
    async def lose_sessions():
        rig.phones.lose_session()

    async def worker_restarts():
        rig.phones.stop(keep_sessions=chance.random() < 0.5)
        await asyncio.sleep(chance.uniform(0.2, 1.5))
        rig.phones.start()

    async def broker_restarts():
        await asyncio.to_thread(chance.choice(rig.gateway.brokers).restart)

    async def create_fails():
        rig.phones.fail_create(times=1)

    async def answer_is_lost():
        rig.phones.drop(rig.phones.CREATE, times=1)

    events = [lose_sessions, lose_sessions, worker_restarts, broker_restarts, create_fails, answer_is_lost]
    for event in chance.sample(events, len(events)):
        served = len(rig.phones.seen("/window/"))
        await eventually(lambda served=served: len(rig.phones.seen("/window/")) > served + 1, PATIENCE)
        await event()


async def test_no_device_has_two_holders_and_everything_comes_back():
    with rigs({"walk": 3}, LIMITS, QUOTA, replicas=2) as (rig,):
        rig.phones.delay_create(0.05)
        upheaval = asyncio.create_task(disasters(rig, random.Random(SEED)))
        walkers = [Walker(rig, who, edge, f"{SEED}{who}{edge}") for who in ("ann", "bob") for edge in (0, 1)]
        await asyncio.gather(upheaval, *(walker.walk(upheaval) for walker in walkers))
        outcomes = sum((walker.outcomes for walker in walkers), Counter())
        print(outcomes)
        assert outcomes["use ok"] and outcomes["create pending"]

        rig.phones.clear_faults()
        await rig.until_listed(0)
        await rig.assert_all_comes_back(QUOTA)
