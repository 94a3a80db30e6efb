"""Gives free devices to queued creates: tenants take turns, and inside a tenant the first to come is served first.

Any Broker may do this at any time. A grant is one guarded commit, so two that race cannot both win.
"""

import asyncio
import random
import time
from collections import defaultdict, deque

from msgspec.structs import replace

from devicegate.store import Add
from devicegate.store.transaction import Transaction
from devicegate_broker.farm import rules
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.inventory import Device, Wanted
from devicegate_broker.farm.ledger import QUEUE, SERVED, Ledger, change_device, device_key
from devicegate_broker.farm.records import DeviceState, Session
from devicegate_broker.farm.runner import Runner, work_lease
from devicegate_broker.leases import Lease

_READ_AT_ONCE = 64


async def take_device(transaction: Transaction, session: Session, device: Device, now: float) -> Session | None:
    state = await transaction.read(device_key(device.key), DeviceState) or DeviceState()
    if not state.is_free(now):
        return None
    await change_device(transaction, device.key, lambda state: replace(state, holder=session.id))
    return replace(session, device=device.key, device_name=device.name, worker=device.worker, leased_at=now)


class Dispatcher:
    def __init__(self, fleet: Fleet, ledger: Ledger, runner: Runner) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._runner = runner
        self._kicked = asyncio.Event()
        # What a queued session asks for never changes, so it is read once.
        self._known: dict[str, Session] = {}

    def kick(self) -> None:
        self._kicked.set()

    async def run_when_kicked(self) -> None:
        await self._kicked.wait()
        self._kicked.clear()
        queues = await self._queues()
        if not queues:
            return
        served = dict(await self._ledger.store.members(SERVED))
        turns = deque(sorted(queues, key=lambda tenant: served.get(tenant, 0)))
        free: dict[str, bool] = {}
        hopeless: set[tuple[str, Wanted]] = set()
        while turns:
            tenant = turns.popleft()
            if await self._serve_one(queues[tenant], free, hopeless):
                turns.append(tenant)

    async def _queues(self) -> dict[str, deque[Session]]:
        ids = [member for member, _ in await self._ledger.store.members(QUEUE)]
        fresh = await self._ledger.get_many([each for each in ids if each not in self._known])
        known = self._known | {session.id: session for session in fresh if session}
        self._known = {each: known[each] for each in ids if each in known}
        queues: dict[str, deque[Session]] = defaultdict(deque)
        for session in self._known.values():
            queues[session.owner.tenant].append(session)
        return queues

    async def _serve_one(self, queue: deque[Session], free: dict[str, bool], hopeless: set[tuple[str, Wanted]]) -> bool:
        """A create that waits for a busy model does not hold up a later one that wants a free model."""
        while queue:
            session = queue.popleft()
            request = (session.owner.tenant, session.wanted)
            while request not in hopeless:
                device = await self._find_free(self._fleet.inventory.matching(*request), free)
                if device is None:
                    hopeless.add(request)
                    break
                # A grant that is committed must be started, even if we are told to stop meanwhile.
                if await asyncio.shield(self._runner.tasks.spawn(self._grant(session.id, device))):
                    free[device.key] = False
                    return True
                current = await self._ledger.get(session.id)
                if current is None or current.state != "queued":
                    break
                free[device.key] = False
        return False

    async def _find_free(self, devices: list[Device], free: dict[str, bool]) -> Device | None:
        # In a large pool, each look starts somewhere else, or all would wade through the same busy devices.
        starts = list(range(0, len(devices), _READ_AT_ONCE))
        random.shuffle(starts)
        for start in starts:
            usable = [d for d in devices[start : start + _READ_AT_ONCE] if not self._fleet.member(d.worker).problem]
            unread = [device.key for device in usable if device.key not in free]
            states, now = await self._ledger.device_states(unread), time.time()
            free.update((key, state.is_free(now)) for key, state in zip(unread, states, strict=True))
            for device in usable:
                if free[device.key]:
                    return device
        return None

    async def _grant(self, session_id: str, device: Device) -> bool:
        lease = Lease(work_lease(session_id))

        async def change(session: Session, transaction: Transaction) -> Session | None:
            now = time.time()
            taken = await take_device(transaction, session, device, now) if session.state == "queued" else None
            if taken is None:
                return None
            transaction.do(lease.write(), Add(SERVED, session.owner.tenant, now))
            timeout = rules.worker_timeout(self._fleet.settings.sessions)
            return replace(taken, state="starting", worker_timeout=timeout)

        granted = await self._ledger.change(session_id, change)
        if granted:
            self._runner.start(granted, device, lease)
        return granted is not None
