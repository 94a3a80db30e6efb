"""Starts and ends sessions on workers. It runs apart from any caller, under the session's work lease."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from devicegate.refusal import Refusal
from devicegate.store import StoreUnavailable
from devicegate.store.transaction import Transaction
from devicegate.tasks import Tasks
from devicegate_broker.farm import rules
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.inventory import Device, Wanted
from devicegate_broker.farm.ledger import Ledger, change_device
from devicegate_broker.farm.records import DETACHED, DeviceState, Ending, Order, Session
from devicegate_broker.leases import Lease, Leases
from devicegate_broker.quota import Quota
from devicegate_broker.workers.interface import MARKER, FateUnknown, Launch, NotSent, Remote

log = logging.getLogger(__name__)

CUT_SHORT = Ending(
    "create_unknown", "outcome_unknown", "The create was cut short. Anything it started is cleaned up; create it again."
)


def work_lease(session_id: str) -> str:
    return f"work/{session_id}"


class _Unfit(Exception):
    """The device failed at something that no caller chose, so the request deserves another."""


class Runner:
    def __init__(self, fleet: Fleet, ledger: Ledger, leases: Leases, quota: Quota, freed: Callable[[], None]) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._leases = leases
        self._quota = quota
        self._freed = freed
        self.tasks = Tasks()

    def start(self, session: Session, device: Device, lease: Lease) -> None:
        self.tasks.spawn(self._start(session, device, lease))

    def finish(self, session_id: str) -> asyncio.Task[None]:
        """Clean up after an ending session, unless someone is on it. The keeper retries whatever this leaves."""
        return self.tasks.spawn(self._take_and_finish(session_id))

    async def end(
        self, session_id: str, ending: Ending, when: Callable[[Session], object] = lambda _: True
    ) -> asyncio.Task[None] | None:
        return self.finish(session_id) if await self._ledger.end(session_id, ending, when) else None

    async def _start(self, session: Session, device: Device, lease: Lease) -> None:
        async with self._leases.keeping(lease):
            try:
                await self._prepare(session, device, lease)
                remote = await self._create(session, device, lease, session.wanted, session.order or Order())
            except NotSent as refusal:
                self._fleet.member(device.worker).mark_down(refusal)
                await self._put_back(session, refusal, lambda state: state)
            except _Unfit as unfit:
                log.warning("Device %s is set aside: %s", device.name, unfit)
                now, limits = time.time(), self._fleet.settings.sessions
                await self._put_back(session, None, lambda state: rules.set_aside(state, limits, now))
            except Refusal as refusal:
                await self._failed(session, device, refusal)
            else:
                await self._started(session, remote)
            await self._finish(session.id)

    async def _prepare(self, session: Session, device: Device, lease: Lease) -> None:
        """A create may fail through its caller's capabilities, so only a plain one can show the device at fault."""
        (state,) = await self._ledger.device_states([device.key])
        if state.failures < rules.FAILURES_BEFORE_TRIAL or not device.same_phone:
            return
        try:
            remote = await self._create(session, device, lease, Wanted(platform=session.wanted.platform), Order())
        except (NotSent, FateUnknown, StoreUnavailable):
            raise
        except Refusal as refusal:
            raise _Unfit(refusal.message) from None
        try:
            await self._fleet.member(device.worker).worker.delete(remote)
        except Refusal:
            await self._ledger.update(session.id, lambda s: s.state != "ended", remote=remote, create_sent_at=0.0)
            raise FateUnknown(device.worker, "a trial session could not be deleted") from None
        if not await self._ledger.update(session.id, lambda s: s.live, create_sent_at=time.time()):
            raise CUT_SHORT.refusal()

    async def _create(self, session: Session, device: Device, lease: Lease, wanted: Wanted, order: Order) -> Remote:
        capabilities: dict[str, Any] = device.launch_capabilities(wanted, order.capabilities)
        capabilities |= {"appium:newCommandTimeout": round(session.worker_timeout), MARKER: session.id}
        # Appium checks no fencing token, so a Broker that was paused must not go on to create.
        if not lease.held:
            raise CUT_SHORT.refusal()
        launch = Launch(capabilities, self._fleet.settings.sessions.create_timeout, order.tool, order.arguments)
        return await self._fleet.member(device.worker).worker.create(launch)

    async def _started(self, session: Session, remote: Remote) -> None:
        async def change(current: Session, transaction: Transaction) -> Session | None:
            if current.state == "ended":
                return None
            await change_device(transaction, current.device, lambda s: replace(s, failures=0, times_set_aside=0))
            now = time.time()
            busy_until = now + rules.busy_margin(self._fleet.settings.sessions)
            current = replace(current, remote=remote, create_sent_at=0, started_at=now, busy_until=busy_until)
            return replace(current, state="running", order=None) if current.live else current

        # Only we know the worker's id. Without it the device would be held until the worker's own timeout.
        for _ in range(round(session.worker_timeout)):
            with suppress(StoreUnavailable):
                if not await self._ledger.change(session.id, change):
                    await self._fleet.member(session.worker).worker.delete(remote)
                return
            await asyncio.sleep(1)

    async def _failed(self, session: Session, device: Device, refusal: Refusal) -> None:
        message = f"The session could not be started on {device.name}. {refusal.message}"
        unknown = isinstance(refusal, FateUnknown)
        ending = CUT_SHORT if unknown else Ending("create_failed", refusal.code, message)

        async def change(current: Session, transaction: Transaction) -> Session | None:
            if current.state == "ended":
                return None
            await change_device(transaction, current.device, lambda s: replace(s, failures=s.failures + 1))
            return current if unknown else replace(current, create_sent_at=0)

        await self._ledger.change(session.id, change)
        await self._ledger.end(session.id, ending)

    async def _put_back(
        self, session: Session, problem: Refusal | None, mark: Callable[[DeviceState], DeviceState]
    ) -> None:
        """Nothing was created. The request keeps its place, unless every worker that could serve it is down."""

        async def change(current: Session, transaction: Transaction) -> Session | None:
            if current.state == "ended":
                return None
            await change_device(transaction, current.device, lambda state: replace(mark(state), holder=""))
            current = replace(current, device="", device_name="", worker="", create_sent_at=0)
            return replace(current, state="queued") if current.live else current

        await self._ledger.change(session.id, change)
        devices = self._fleet.inventory.matching(session.owner.tenant, session.wanted)
        if problem and all(self._fleet.member(device.worker).problem for device in devices):
            await self._ledger.end(session.id, Ending("worker_down", problem.code, problem.message))
        self._freed()

    async def _take_and_finish(self, session_id: str) -> None:
        if lease := await self._leases.take(work_lease(session_id)):
            async with self._leases.keeping(lease):
                await self._finish(session_id)

    async def _finish(self, session_id: str) -> None:
        session = await self._ledger.get(session_id)
        if session is None or session.state != "ending":
            return
        gone = await self._remove_from_worker(session)
        # A device that we cannot reclaim yet is our problem, and no longer counts against its owner.
        if not session.quota_released:
            await self._quota.release(session.id, session.owner)

        async def change(current: Session, transaction: Transaction) -> Session | None:
            if current.state != "ending" or (current.quota_released and not gone):
                return None
            if not gone or current.remote != session.remote:
                return replace(current, quota_released=True)
            if current.device:
                await change_device(transaction, current.device, lambda state: replace(state, holder=""))
            return replace(current, state="ended", quota_released=True)

        if (ended := await self._ledger.change(session_id, change)) and ended.state == "ended" and ended.device:
            self._freed()

    async def _remove_from_worker(self, session: Session) -> bool:
        """Whether the worker's session is known to be over. Until it is, the device is leased to nobody else."""
        if not session.remote and not session.create_sent_at:
            return True
        listed = False
        with suppress(Refusal):
            worker = self._fleet.member(session.worker).worker
            if session.remote and session.ending == DETACHED:
                await worker.detach(session.remote)
                return True
            remotes = [session.remote] if session.remote else await worker.find(session.id)
            if remotes:
                for remote in remotes:
                    await worker.delete(remote)
                return True
            listed = remotes is not None
        return time.time() >= rules.surely_gone_at(session, self._fleet.settings.sessions, listed)
