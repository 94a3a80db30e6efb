"""Sessions and devices in the store. Each change is one commit, which also keeps every index in step."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from devicegate.cache import Cache
from devicegate.limits import CACHE_SECONDS
from devicegate.refusal import Refusal
from devicegate.store import Add, Delete, Hold, Remove, Room, Store
from devicegate.store.transaction import Transaction, read, read_many, transact
from devicegate_broker import metrics
from devicegate_broker.farm.records import ABANDONED, DELETED, DETACHED, DeviceState, Ending, Session
from devicegate_broker.leases import Lease
from devicegate_broker.owners import Owner

QUEUE = "sessions/queue"
# Every session that has not ended, by when the keeper should next look at it.
DUE = "sessions/due"
# Tenants, by when each last got a device.
SERVED = "sessions/served"

_JUST_ENDED = "sessions/just-ended"
_JUST_ENDED_SECONDS = 10
_CACHED_SESSIONS, _CACHED_SECONDS = 100_000, 60
_REMEMBER_SECONDS = 24 * 3600
_UNREMARKABLE = (DELETED, DETACHED, ABANDONED)

Change = Callable[[Session, Transaction], Awaitable[Session | None]]


def device_key(device: str) -> str:
    return f"device/{device}"


def selection_key(owner: Owner) -> str:
    return f"selected/{owner.key}"


def bound_key(remote_id: str) -> str:
    return f"bound/{remote_id}"


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._running: Cache[str, Session] = Cache(_CACHED_SESSIONS)
        self._heard_at = 0.0
        self._watchers: dict[str, set[asyncio.Event]] = {}

    async def get(self, session_id: str) -> Session | None:
        began = time.monotonic()
        session = await read(self.store, f"session/{session_id}", Session)
        if session and session.state == "running":
            self._running.put(session_id, session, began + _CACHED_SECONDS)
        return session

    def cached(self, session_id: str) -> Session | None:
        """Only while we are up to date with which sessions have ended, on any Broker."""
        return self._running.get(session_id) if time.monotonic() - self._heard_at < CACHE_SECONDS else None

    async def hear_endings(self) -> None:
        """One small read in place of one for every session that is called."""
        began = time.monotonic()
        for session_id, _ in await self.store.members(_JUST_ENDED):
            self._running.drop(session_id)
        if time.monotonic() - self._heard_at > _JUST_ENDED_SECONDS / 2:
            self._running = Cache(_CACHED_SESSIONS)
        self._heard_at = began

    async def get_many(self, session_ids: list[str]) -> list[Session | None]:
        return await read_many(self.store, [f"session/{each}" for each in session_ids], Session)

    async def live_ids(self, of: Owner | str, limit: int = -1) -> list[str]:
        """An owner's or a tenant's sessions, oldest first."""
        return [member for member, _ in await self.store.members(_listing(of), limit=limit)]

    async def live(self, of: Owner | str, limit: int = -1) -> list[Session]:
        return [s for s in await self.get_many(await self.live_ids(of, limit)) if s and s.live]

    async def unended_ids(self) -> set[str]:
        return {member for member, _ in await self.store.members(DUE)}

    async def last_ended(self, owner: Owner) -> str | None:
        """The owner's latest session, if it ended without their asking."""
        return await read(self.store, f"ended/{owner.key}", str)

    async def device_states(self, devices: list[str]) -> list[DeviceState]:
        return [s or DeviceState() for s in await read_many(self.store, list(map(device_key, devices)), DeviceState)]

    async def admit(self, session: Session, waiter: Lease, queue_depth: int) -> None:
        """The record comes before the quota hold, so that no hold can exist which the keeper does not know of."""
        transaction = Transaction(self.store)
        waiting = _waiting(session.owner)
        transaction.do(Room(waiting, session.id, queue_depth), Hold(waiting, session.id, 0), waiter.write())
        _save(transaction, None, session)
        if await self.store.commit(transaction.writes):
            raise Refusal(
                "no_device", f"Your tenant already has {queue_depth} creates waiting. Delete some, or try again later."
            )

    async def change(self, session_id: str, change: Change) -> Session | None:
        """Gives the changed session, or None if it is gone or `change` declined."""
        before: Session | None = None

        async def body(transaction: Transaction) -> Session | None:
            nonlocal before
            before = await transaction.read(f"session/{session_id}", Session)
            after = await change(before, transaction) if before else None
            if after is None:
                transaction.writes.clear()
            else:
                _save(transaction, before, after)
            return after

        try:
            changed = await transact(self.store, body)
            if before and changed:
                _count(before, changed)
            return changed
        finally:
            self._running.drop(session_id)
            for watcher in self._watchers.get(session_id, ()):
                watcher.set()

    async def update(self, session_id: str, when: Callable[[Session], object], **fields: object) -> Session | None:
        async def change(session: Session, _: Transaction) -> Session | None:
            return replace(session, **fields) if when(session) else None

        return await self.change(session_id, change)

    async def end(
        self, session_id: str, ending: Ending, when: Callable[[Session], object] = lambda _: True
    ) -> Session | None:
        """From here on no call reaches the session. The first cause is the one that is kept."""
        fields = {"state": "ending", "ending": ending, "ended_at": time.time(), "order": None}
        return await self.update(session_id, lambda session: session.live and when(session), **fields)

    async def free(self, session_id: str) -> None:
        """Take an ending session's device away from it, whatever may still be running there."""

        async def change(session: Session, transaction: Transaction) -> Session | None:
            if session.state != "ending" or not session.device:
                return None
            await change_device(transaction, session.device, lambda state: replace(state, holder=""))
            return replace(session, device="")

        await self.change(session_id, change)

    @contextmanager
    def watching(self, session_id: str) -> Iterator[asyncio.Event]:
        """Set when this Broker changes the session. Other Brokers' changes must be polled for."""
        event = asyncio.Event()
        watchers = self._watchers.setdefault(session_id, set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.discard(event)
            if not watchers:
                del self._watchers[session_id]


async def change_device(transaction: Transaction, device: str, change: Callable[[DeviceState], DeviceState]) -> None:
    state = change(await transaction.read(device_key(device), DeviceState) or DeviceState())
    transaction.replicated = True
    if state == DeviceState():
        transaction.do(Delete(device_key(device)))
    else:
        transaction.put(device_key(device), state)


def _listing(of: Owner | str) -> str:
    return f"sessions/of/{of.key}" if isinstance(of, Owner) else f"sessions/in/{of}"


def _waiting(owner: Owner) -> str:
    return f"sessions/waiting/{owner.tenant}"


def _count(before: Session, after: Session) -> None:
    """After the commit, so that of all the Brokers that may try a change, one counts it."""
    # A create that is refused its quota never was a session.
    if before.live and after.ending and before.state != "admitting":
        metrics.sessions_ended.labels(after.ending.cause).inc()
    if (before.state, after.state) == ("queued", "starting"):
        metrics.queue_wait.observe(max(after.leased_at - after.created_at, 0))
    if before.leased_at and _has_device(before) and not _has_device(after):
        metrics.device_seconds.labels(after.owner.tenant).inc(max(time.time() - before.leased_at, 0))


def _has_device(session: Session) -> bool:
    return bool(session.device) and session.state != "ended"


def _save(transaction: Transaction, before: Session | None, after: Session) -> None:
    sid, owner, do = after.id, after.owner, transaction.do
    if after.state != "ended":
        transaction.put(f"session/{sid}", after)
    else:
        # Kept so that its owner can be told why. A create that is waiting needs only a moment to read it.
        remarkable = after.told and after.ending not in _UNREMARKABLE
        transaction.put(f"session/{sid}", after, _REMEMBER_SECONDS if remarkable else 60)
    was = before.state if before else None
    if after.state == was:
        return
    do(Remove(DUE, sid) if after.state == "ended" else Add(DUE, sid, time.time() + 0.5))
    if after.state == "queued":
        do(Add(QUEUE, sid, after.created_at), Hold(_waiting(owner), sid, 0))
    elif was in ("admitting", "queued"):
        do(Remove(QUEUE, sid), Remove(_waiting(owner), sid))
    if was == "admitting" and after.live:
        do(Add(_listing(owner), sid, after.created_at), Add(_listing(owner.tenant), sid, after.created_at))
        do(Delete(f"ended/{owner.key}"))
    if after.state == "running" and after.remote:
        transaction.put(bound_key(after.remote.id), sid)
        transaction.replicated = True
    if was == "running":
        do(Hold(_JUST_ENDED, sid, _JUST_ENDED_SECONDS * 1000))
    if before and before.live and not after.live:
        do(Remove(_listing(owner), sid), Remove(_listing(owner.tenant), sid))
        if after.told and after.ending not in _UNREMARKABLE:
            transaction.put(f"ended/{owner.key}", sid, _REMEMBER_SECONDS)
    if after.state == "ended" and after.remote:
        do(Delete(bound_key(after.remote.id)))
