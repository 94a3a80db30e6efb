"""From a caller's request to a session that they know about, or to nothing at all."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from devicegate.refusal import Refusal
from devicegate.rpc import hurry
from devicegate.rpc.streams import if_never_received
from devicegate.store.transaction import Transaction
from devicegate.tasks import wait_event
from devicegate_broker import progress
from devicegate_broker.farm import rules, wiping
from devicegate_broker.farm.dispatch import take_device
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.inventory import Device, Wanted
from devicegate_broker.farm.keeper import waiter_lease
from devicegate_broker.farm.ledger import Ledger, bound_key, change_device
from devicegate_broker.farm.records import ABANDONED, Order, Session
from devicegate_broker.farm.runner import Runner
from devicegate_broker.leases import Lease, Leases
from devicegate_broker.metrics import waited
from devicegate_broker.owners import Owner
from devicegate_broker.quota import Quota
from devicegate_broker.workers.interface import Remote

_POLL_SECONDS = 0.25


class Creator:
    def __init__(
        self, fleet: Fleet, ledger: Ledger, leases: Leases, quota: Quota, runner: Runner, kick: Callable[[], None]
    ) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._leases = leases
        self._quota = quota
        self._runner = runner
        self._kick = kick

    async def create(self, owner: Owner, wanted: Wanted, order: Order) -> Session:
        """Gives a session that is running, or still on its way after the longest wait."""
        deadline = time.monotonic() + self._fleet.settings.sessions.max_wait
        await self._require_possible(owner.tenant, wanted)

        async def enqueue(session: Session) -> None:
            await self._ledger.update(session.id, lambda s: s.live, state="queued")
            self._kick()
            await self.wait(session.id, deadline)

        return await self._open(Session(str(uuid.uuid4()), owner, "admitting", time.time(), wanted, order), enqueue)

    async def attach(self, owner: Owner, remote: Remote, devices: list[Device]) -> Session:
        limits = self._fleet.settings.sessions

        async def change(session: Session, transaction: Transaction) -> Session | None:
            if await transaction.read(bound_key(remote.id), str):
                raise Refusal("conflict", "That session is already bound to a caller.")
            now = time.time()
            for device in devices if session.live else ():
                if taken := await take_device(transaction, session, device, now):
                    if wiping.is_wiped(device, remote.platform):
                        await change_device(
                            transaction, device.key, lambda s: wiping.owing(replace(s, holder=session.id), owner)
                        )
                    taken = replace(taken, state="running", remote=remote, worker_timeout=rules.worker_timeout(limits))
                    return replace(taken, started_at=now, busy_until=now + rules.busy_margin(limits))
            raise Refusal("no_device", "That session's device is not free to lease. Try again when it is.")

        session = Session(str(uuid.uuid4()), owner, "admitting", time.time(), Wanted(), attached=True)
        return await self._open(session, lambda _: self._ledger.change(session.id, change))

    async def wait(self, session_id: str, deadline: float) -> Session:
        """Until it runs or the deadline passes. If it ends, the reason is raised once its quota is back."""
        with self._ledger.watching(session_id) as changed:
            while True:
                changed.clear()
                session = await self._ledger.get(session_id)
                if session is None:
                    raise ABANDONED.refusal()
                left = 0 if hurry.current.get().now else deadline - time.monotonic()
                if session.ending and (session.quota_released or left <= 0):
                    raise session.ending.refusal()
                if session.state == "running" or left <= 0:
                    return session
                device = session.device_name
                progress.waiting_for(f"Starting on {device}." if device else "Waiting in the queue for a device.")
                with waited.get():
                    await wait_event(changed, min(left, _POLL_SECONDS))

    async def _open(self, session: Session, proceed: Callable[[Session], Awaitable[object]]) -> Session:
        waiter = Lease(waiter_lease(session.id))
        try:
            await self._ledger.admit(session, waiter, self._fleet.settings.sessions.queue_depth)
            async with self._leases.keeping(waiter):
                await self._reserve(session)
                await proceed(session)
                told = await self._ledger.update(session.id, lambda s: s.live, told=True)
                if told is None:
                    return await self.wait(session.id, 0)
        except BaseException:
            self._withdraw(session)
            raise
        if_never_received(lambda: self._withdraw(session))
        return told

    async def _reserve(self, session: Session) -> None:
        """A reservation that is under way runs to its end, or its release could overtake it."""
        reserving = self._runner.tasks.spawn(_outcome(self._quota.reserve(session.id, session.owner)))
        try:
            refusal = await asyncio.shield(reserving)
        except asyncio.CancelledError:
            await asyncio.wait([reserving])
            raise
        if refusal:
            raise refusal

    def _withdraw(self, session: Session) -> None:
        async def withdraw() -> None:
            if not await self._runner.end(session.id, ABANDONED):
                current = await self._ledger.get(session.id)
                # The keeper may have finished it while we were paused, before our reservation went through.
                if current is None or current.state == "ended":
                    await self._quota.release(session.id, session.owner)

        self._runner.tasks.spawn(withdraw())

    async def _require_possible(self, tenant: str, wanted: Wanted) -> None:
        devices = self._fleet.inventory.matching(tenant, wanted)
        if not devices:
            raise Refusal(
                "no_device", f"None of your tenant's devices matches: {wanted.describe()}. See them with select_device."
            )
        if all(self._fleet.member(device.worker).problem for device in devices):
            # It may have come back since its last check.
            member = self._fleet.member(devices[0].worker)
            await member.check()
            if problem := member.problem:
                raise Refusal(problem.code, problem.message)


async def _outcome(work: Awaitable[None]) -> Refusal | None:
    try:
        await work
    except Refusal as refusal:
        return refusal
    return None
