"""Keeps the keeper away from sessions that are in use."""

import asyncio
import time

from devicegate_broker.farm import rules
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.ledger import Ledger
from devicegate_broker.farm.records import Session


class Activity:
    """A call starts only while `busy_until` is ahead of the clock, and it is kept ahead until the call ends."""

    def __init__(self, fleet: Fleet, ledger: Ledger) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._calls: dict[str, int] = {}
        self._busy_until: dict[str, float] = {}
        self._extending: dict[str, asyncio.Task[None]] = {}
        self.configure()

    def configure(self) -> None:
        self.margin = rules.busy_margin(self._fleet.settings.sessions)

    def needs_extending(self, busy_until: float) -> bool:
        return busy_until - time.time() < self.margin / 2

    async def extend(self, session_id: str) -> None:
        """Calls that arrive together share one write."""
        task = self._extending.get(session_id)
        if task is None:
            task = self._extending[session_id] = asyncio.create_task(self._extend(session_id))
            task.add_done_callback(lambda done: (self._extending.pop(session_id), done.cancelled() or done.exception()))
        await asyncio.shield(task)

    def begin(self, session: Session) -> None:
        self._calls[session.id] = self._calls.get(session.id, 0) + 1
        self._busy_until[session.id] = session.busy_until

    def end(self, session_id: str) -> None:
        self._calls[session_id] -= 1
        if not self._calls[session_id]:
            del self._calls[session_id], self._busy_until[session_id]

    async def tick(self) -> None:
        lapsing = [each for each, until in self._busy_until.items() if self.needs_extending(until)]
        await asyncio.gather(*map(self.extend, lapsing))

    async def _extend(self, session_id: str) -> None:
        until = time.time() + self.margin
        await self._ledger.update(session_id, lambda s: s.state == "running" and s.busy_until < until, busy_until=until)
        if session_id in self._busy_until:
            self._busy_until[session_id] = until
