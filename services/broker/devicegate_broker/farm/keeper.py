"""Brings devices back: ends what has run out or lost its worker, and takes over from Brokers that died.

One Broker at a time is the keeper, which only saves work: every change that it makes is guarded on its own.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from devicegate.refusal import Refusal
from devicegate.store import Add, Remove, Step
from devicegate.tasks import Tasks
from devicegate_broker.farm import rules
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.ledger import DUE, Ledger
from devicegate_broker.farm.records import ABANDONED, CUT_SHORT, Ending, Session, ended_by_us
from devicegate_broker.farm.runner import Runner, work_lease
from devicegate_broker.leases import Lease, Leases

TICK_SECONDS = 0.25
_PER_TICK = 500
_RETRY_SECONDS = 1.0

LOST = ended_by_us("worker_lost", "The worker no longer has the session.")


def waiter_lease(session_id: str) -> str:
    return f"waiter/{session_id}"


class Keeper:
    def __init__(self, fleet: Fleet, ledger: Ledger, leases: Leases, runner: Runner, kick: Callable[[], None]) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._leases = leases
        self._runner = runner
        self._kick = kick
        self._lease: Lease | None = None
        self._probes = Tasks()

    @property
    def leading(self) -> bool:
        # Read once, because a scrape asks from another thread.
        lease = self._lease
        return lease is not None and lease.held

    async def tick(self) -> None:
        if not self.leading:
            await self.resign()
            self._lease = await self._leases.take("keeper")
            if self._lease is None:
                return
        # Devices also come free without any release: a rest ends, a worker returns, the settings change.
        self._kick()
        now = time.time()
        ids = [member for member, _ in await self._ledger.store.members(DUE, now, _PER_TICK)]
        sessions = await self._ledger.get_many(ids)
        steps = await asyncio.gather(*(self._visit(each, s, now) for each, s in zip(ids, sessions, strict=True)))
        if steps:
            await self._ledger.store.commit(steps)

    async def resign(self) -> None:
        await self._probes.cancel()
        if lease := self._lease:
            self._lease = None
            await self._leases.give_up(lease)

    async def _visit(self, session_id: str, session: Session | None, now: float) -> Step:
        if session is None or session.state == "ended":
            return Remove(DUE, session_id)
        if session.state == "ending":
            self._runner.finish(session_id)
        elif ending := await self._reason_to_end(session, now):
            # Only if nothing has happened to it since we looked, such as a call beginning.
            await self._runner.end(session_id, ending, when=session.__eq__)
        elif session.state == "running" and session.told:
            limits = self._fleet.settings.sessions
            if session.busy_until < now:
                self._probes.spawn(self._probe(session))
            expiry = rules.expiry(session, limits)
            probe_at = now + rules.MISSED_CHECKS * limits.health_interval
            return Add(DUE, session_id, min(probe_at, expiry[0] if expiry else probe_at))
        return Add(DUE, session_id, now + _RETRY_SECONDS)

    async def _reason_to_end(self, session: Session, now: float) -> Ending | None:
        limits = self._fleet.settings.sessions
        if not session.told and not await self._leases.is_held(waiter_lease(session.id)):
            return ABANDONED
        if session.state == "starting" and not await self._leases.is_held(work_lease(session.id)):
            return CUT_SHORT
        if (expiry := rules.expiry(session, limits)) and expiry[0] <= now:
            return expiry[1]
        member = self._fleet.members.get(session.worker)
        down_for = time.monotonic() - member.down_since if member and member.problem else 0
        if session.state == "running" and down_for > rules.MISSED_CHECKS * limits.health_interval:
            return ended_by_us("worker_down", f"The session's worker '{session.worker}' stopped answering.")
        return None

    async def _probe(self, session: Session) -> None:
        """Finds sessions that a worker has lost. It also restarts Appium's own timeout."""
        with suppress(Refusal):
            if session.remote and not await self._fleet.member(session.worker).worker.exists(session.remote):
                await self._runner.end(session.id, LOST)
