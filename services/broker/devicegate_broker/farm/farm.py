"""The parts of the farm, wired together, and their background work."""

import time
from contextlib import suppress

from devicegate.limits import CACHE_SECONDS
from devicegate.refusal import Refusal
from devicegate.settings import Settings
from devicegate.store import Store
from devicegate.tasks import Tasks
from devicegate_broker.farm.activity import Activity
from devicegate_broker.farm.creating import Creator
from devicegate_broker.farm.dispatch import Dispatcher
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.keeper import TICK_SECONDS, Keeper
from devicegate_broker.farm.ledger import Ledger
from devicegate_broker.farm.reach import Reach
from devicegate_broker.farm.records import Ending
from devicegate_broker.farm.runner import Runner
from devicegate_broker.leases import Leases
from devicegate_broker.quota import Quota


class Farm:
    def __init__(self, settings: Settings, store: Store, leases: Leases, quota: Quota) -> None:
        self.fleet = Fleet(settings, store)
        self.ledger = Ledger(store)
        self.reach = Reach(self.fleet, self.ledger)
        self.activity = Activity(self.fleet, self.ledger)
        self.runner: Runner = Runner(self.fleet, self.ledger, leases, quota, lambda: self.dispatcher.kick())
        self.dispatcher: Dispatcher = Dispatcher(self.fleet, self.ledger, self.runner)
        self.creator = Creator(self.fleet, self.ledger, leases, quota, self.runner, self.dispatcher.kick)
        self.keeper = Keeper(self.fleet, self.ledger, leases, self.runner, self.dispatcher.kick)
        self._duties = Tasks()
        self._duties.repeat(self.dispatcher.run_when_kicked, lambda: 0)
        self._duties.repeat(self.keeper.tick, lambda: TICK_SECONDS)
        self._upkeep = Tasks()
        self._upkeep.repeat(self.ledger.hear_endings, lambda: CACHE_SECONDS / 2.5)
        self._upkeep.repeat(self.activity.tick, lambda: min(1, self.activity.margin / 4))

    def configure(self, settings: Settings) -> None:
        self.fleet.configure(settings)
        self.activity.configure()

    async def end(self, session_id: str, ending: Ending) -> None:
        """Also waits for the clean-up, whoever does it, so that a create straight after this finds its quota free."""
        await self.runner.end(session_id, ending)
        with suppress(Refusal):
            await self.creator.wait(session_id, time.monotonic() + self.fleet.settings.sessions.max_wait)

    async def hand_over(self) -> None:
        """Leave the queue and the keeping to other Brokers."""
        await self._duties.cancel()
        await self.keeper.resign()

    async def close(self, grace: float) -> None:
        await self.runner.tasks.finish(grace)
        await self._upkeep.cancel()
        await self.fleet.close()
