"""Works on sessions apart from any caller, under each one's work lease: starts them, and cleans up after them."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from devicegate.refusal import Refusal
from devicegate.store.transaction import Transaction
from devicegate.tasks import Tasks
from devicegate_broker.farm import rules, wiping
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.inventory import Device
from devicegate_broker.farm.ledger import Ledger, change_device
from devicegate_broker.farm.records import DETACHED, Ending, Session
from devicegate_broker.farm.starter import Start
from devicegate_broker.leases import Lease, Leases
from devicegate_broker.quota import Quota
from devicegate_broker.workers.interface import NotSent, SessionLost

log = logging.getLogger(__name__)

_UNWIPEABLE = ("detached", "worker_lost", "worker_down")


def work_lease(session_id: str) -> str:
    return f"work/{session_id}"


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
            await Start(self._fleet, self._ledger, session, device, lease).run()
            await self._finish(session.id, lease)
        # The request may have gone back into the queue.
        self._freed()

    async def _take_and_finish(self, session_id: str) -> None:
        if lease := await self._leases.take(work_lease(session_id)):
            async with self._leases.keeping(lease):
                await self._finish(session_id, lease)

    async def _finish(self, session_id: str, lease: Lease) -> None:
        session = await self._ledger.get(session_id)
        if session is None or session.state != "ending":
            return
        if not session.quota_released and lease.held:
            await self._wipe(session)
        gone = await self._remove_from_worker(session)
        # A device that we cannot reclaim yet is our problem, and no longer counts against its owner.
        if not session.quota_released:
            await self._quota.release(session.id, session.owner)

        async def change(current: Session, transaction: Transaction) -> Session | None:
            if current.state != "ending" or (current.quota_released and not gone):
                return None
            if not gone or (current.remote, current.create_sent_at) != (session.remote, session.create_sent_at):
                # The wipe's commands restarted the worker's own timeout.
                return replace(current, quota_released=True, ended_at=time.time())
            if current.device:
                await change_device(transaction, current.device, lambda state: replace(state, holder=""))
            return replace(current, state="ended", quota_released=True)

        if (ended := await self._ledger.change(session_id, change)) and ended.state == "ended" and ended.device:
            self._freed()

    async def _wipe(self, session: Session) -> None:
        """Through the session itself, while it lasts. Whatever is left undone is done at the next owner's create."""
        remote, limits = session.remote, self._fleet.settings.sessions
        if (
            not remote
            # It was freed by force, and may be someone else's by now.
            or not session.device
            or remote.platform not in wiping.PHONE_PLATFORMS
            or (session.ending or DETACHED).cause in _UNWIPEABLE
        ):
            return
        (state,) = await self._ledger.device_states([session.device])
        try:
            await wiping.wipe(self._fleet.member(session.worker).worker, remote, state.owed)
        except (NotSent, SessionLost):
            return
        except Refusal as refusal:
            log.warning("Device %s is set aside, because its wipe failed: %s", session.device_name, refusal.message)
            await wiping.mark_device(self._ledger, session.id, lambda now: rules.set_aside(now, limits, time.time()))
            return
        # An install that has not answered may yet finish, so then the mark must stay.
        if state.owed and not state.owed.installing:
            await wiping.mark_device(
                self._ledger, session.id, lambda now: replace(now, owed=None) if now.owed == state.owed else now
            )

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
