"""The Broker's gauges. Only the keeper exports those of the whole farm, so that several Brokers add up."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import TypeVar

from prometheus_client.core import Metric

from devicegate.metrics import Values, gauge
from devicegate_broker.assistant.assistant import Assistant
from devicegate_broker.assistant.chats import TURNS, open_cards_index
from devicegate_broker.farm.farm import Farm
from devicegate_broker.farm.ledger import DUE
from devicegate_broker.tools.devices import condition

T = TypeVar("T")

_STATES = ("free", "busy", "drained", "offline", "set_aside")
_RESOURCES = ("sessions", "turns")
_RECORDS_AT_ONCE = 250
_INDEXES_AT_ONCE = 25
# A count takes a fiftieth of the time at most, within these bounds on the pause.
_PAUSE_FACTOR, _SHORTEST_PAUSE, _LONGEST_PAUSE = 50, 1, 30

_FARM_WIDE = {
    "devices": ("Devices and slots.", "pool state"),
    "devices_held": ("Devices that a tenant holds.", "tenant"),
    "queue_depth": ("Creates that wait for a device.", "tenant"),
    "queue_oldest_seconds": ("How long the first of them has waited.", "tenant"),
    "quota_used": ("Units of a tenant's quota in use.", "tenant resource"),
    "quota_limit": ("A tenant's quota, where it has one.", "tenant resource"),
    "turns_active": ("Assistant turns that are running.", "tenant"),
    "turn_oldest_seconds": ("The age of the oldest of them.", "tenant"),
    "cards_open": ("Questions and approvals that wait for an answer.", "tenant"),
    "card_oldest_seconds": ("The age of the oldest of them.", "tenant"),
}


class _Census:
    def __init__(self, tenants: Iterable[str]) -> None:
        zeros: Values = {(tenant,): 0 for tenant in tenants}
        self.values = {name: dict(zeros) if labels == "tenant" else {} for name, (_, labels) in _FARM_WIDE.items()}

    def add(self, name: str, *key: str, amount: int = 1) -> None:
        values = self.values[name]
        values[key] = values.get(key, 0) + amount

    def age(self, name: str, tenant: str, since: float) -> None:
        values = self.values[name]
        values[tenant,] = max(values.get((tenant,), 0), time.time() - since)


class Gauges:
    """The farm is counted in the background, so that a scrape never waits for the store."""

    def __init__(self, farm: Farm, assistant: Assistant) -> None:
        self._farm = farm
        self._assistant = assistant
        self._counted: dict[str, Values] = {}
        self.pause = float(_SHORTEST_PAUSE)

    def read(self) -> Iterator[Metric]:
        fleet, leading = self._farm.fleet, self._farm.keeper.leading
        workers: Values = {
            (each.name,): not fleet.members[each.name].problem
            for each in fleet.settings.workers
            if each.name in fleet.members
        }
        accounts: Values = {(tenant,): account.up for tenant, account in self._assistant.accounts.by_tenant.items()}
        yield gauge("devicegate_worker_up", "1 if the worker answers this Broker.", "worker", workers)
        yield gauge("devicegate_mobilerun_up", "0 if Mobilerun could not serve the last request.", "tenant", accounts)
        yield gauge("devicegate_keeper", "1 on the Broker that is the keeper.", "", {(): leading})
        for name, values in self._counted.items() if leading else ():
            yield gauge(f"devicegate_{name}", *_FARM_WIDE[name], values)

    async def count(self) -> None:
        began, counted = time.monotonic(), {}
        try:
            if self._farm.keeper.leading:
                counted = await self._census()
        finally:
            self._counted = counted
            took = time.monotonic() - began if counted else 0
            self.pause = min(max(_PAUSE_FACTOR * took, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    async def _census(self) -> dict[str, Values]:
        tenants = self._farm.fleet.settings.tenants
        census = _Census(tenants)
        for (name, tenant), resource in product(tenants.items(), _RESOURCES):
            census.add("quota_used", name, resource, amount=0)
            if limit := tenant.quota(resource):
                census.add("quota_limit", name, resource, amount=limit)
        for part in (self._devices, self._sessions, self._turns, self._cards):
            await part(census)
        return census.values

    async def _devices(self, census: _Census) -> None:
        farm = self._farm
        devices = list(farm.fleet.inventory.devices.values())
        for pool, name in product({device.pool for device in devices}, _STATES):
            census.add("devices", pool, name, amount=0)
        for chunk in _chunks(devices, _RECORDS_AT_ONCE):
            states, now = await farm.ledger.device_states([device.key for device in chunk]), time.time()
            for device, state in zip(chunk, states, strict=True):
                census.add("devices", device.pool, condition(farm, device, state, now))
            await asyncio.sleep(0)

    async def _sessions(self, census: _Census) -> None:
        ledger = self._farm.ledger
        for chunk in _chunks(await ledger.store.members(DUE), _RECORDS_AT_ONCE):
            for session in await ledger.get_many([session_id for session_id, _ in chunk]):
                if session is None or session.state in ("admitting", "ended"):
                    continue
                tenant = session.owner.tenant
                census.add("quota_used", tenant, "sessions", amount=not session.quota_released)
                census.add("devices_held", tenant, amount=bool(session.device))
                if session.state == "queued":
                    census.add("queue_depth", tenant)
                    census.age("queue_oldest_seconds", tenant, session.created_at)
            await asyncio.sleep(0)

    async def _turns(self, census: _Census) -> None:
        chats = self._assistant.chats
        for chunk in _chunks(await chats.store.members(TURNS), _RECORDS_AT_ONCE):
            for chat, (_, since) in zip(await chats.get_many([each for each, _ in chunk]), chunk, strict=True):
                if chat and chat.turn:
                    census.add("turns_active", chat.tenant)
                    census.age("turn_oldest_seconds", chat.tenant, since)
                    census.add("quota_used", chat.tenant, "turns", amount=chat.turn.sender is not None)
            await asyncio.sleep(0)

    async def _cards(self, census: _Census) -> None:
        store = self._assistant.chats.store
        for tenants in _chunks(list(self._assistant.accounts.by_tenant), _INDEXES_AT_ONCE):
            indexes = await asyncio.gather(*(store.members(open_cards_index(tenant)) for tenant in tenants))
            for tenant, cards in zip(tenants, indexes, strict=True):
                if cards:
                    census.add("cards_open", tenant, amount=len(cards))
                    census.age("card_oldest_seconds", tenant, cards[0][1])


def _chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
