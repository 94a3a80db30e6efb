"""Starts a session on the device that it was granted. It runs apart from any caller, under the work lease."""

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
from devicegate_broker.farm import rules, wiping
from devicegate_broker.farm.fleet import Fleet
from devicegate_broker.farm.inventory import Device, Wanted
from devicegate_broker.farm.ledger import Change, Ledger, change_device
from devicegate_broker.farm.records import CUT_SHORT, DeviceState, Ending, Order, Session
from devicegate_broker.leases import Lease
from devicegate_broker.workers.interface import MARKER, FateUnknown, Launch, NotSent, Remote

log = logging.getLogger(__name__)

Mark = Callable[[DeviceState], DeviceState]


class _Unfit(Exception):
    """The device failed at something that no caller chose, so the request deserves another."""


class Start:
    def __init__(self, fleet: Fleet, ledger: Ledger, session: Session, device: Device, lease: Lease) -> None:
        self._fleet = fleet
        self._ledger = ledger
        self._session = session
        self._device = device
        self._lease = lease
        self._member = fleet.member(device.worker)
        self._order = session.order or Order()
        self._platform = device.platform or session.wanted.platform or device.pinned_platform
        # A plain session, with nothing of the caller's in it, can be started only on a known kind of phone.
        self._can_try = wiping.is_wiped(device, self._platform)

    async def run(self) -> None:
        try:
            await self._prepare()
            installs = self._can_try and "appium:app" in self._order.capabilities
            app = wiping.named_app(self._order)
            remote = await self._create(
                self._session.wanted,
                self._order,
                lambda s: wiping.owing(s, self._session.owner, app) if installs else s,
            )
        except NotSent as refusal:
            self._member.mark_down(refusal)
            await self._put_back(refusal, lambda state: state)
        except _Unfit as unfit:
            log.warning("Device %s is set aside: %s", self._device.name, unfit)
            await self._put_back(None, self._set_aside)
        except Refusal as refusal:
            await self._failed(refusal)
        else:
            await self._started(remote)

    async def _prepare(self) -> None:
        """A plain session first, if the device owes a wipe, must show that it works, or its apps must be listed."""
        owner, worker = self._session.owner, self._member.worker
        (state,) = await self._ledger.device_states([self._device.key])
        owed = state.owed if state.owed and state.owed.owner != owner else None
        listing = wiping.needs_baseline(self._order, self._member.described.kind == "appium")
        if not self._can_try or not (owed or listing or state.failures >= rules.FAILURES_BEFORE_TRIAL):
            return
        try:
            remote = await self._create(Wanted(platform=self._platform), Order(), lambda state: state)
        except (NotSent, FateUnknown, _Overtaken, StoreUnavailable):
            raise
        except Refusal as refusal:
            raise _Unfit(refusal.message) from None
        failure, baseline = None, None
        try:
            if owed:
                await wiping.wipe(worker, remote, owed)
            baseline = await wiping.if_supported(worker.apps(remote)) if listing else None
        except Refusal as refusal:
            failure = refusal
        try:
            await worker.delete(remote)
        except Refusal:
            await self._record(lambda state: state, remote=remote)
            raise FateUnknown(self._device.worker, "a trial session could not be deleted") from None
        if failure:
            raise _Unfit(failure.message)

        def tried(state: DeviceState) -> DeviceState:
            state = replace(state, failures=0, owed=None if owed else state.owed)
            return state if baseline is None else wiping.owing(state, owner, baseline=baseline)

        await self._record(tried, create_sent_at=0)

    async def _create(self, wanted: Wanted, order: Order, mark: Mark) -> Remote:
        session, lease = self._session, self._lease

        async def change(current: Session, transaction: Transaction) -> Session | None:
            if current.state != "starting" or await transaction.read_raw(lease.key) != lease.token:
                return None
            await change_device(transaction, current.device, mark)
            return replace(current, create_sent_at=time.time())

        # Appium checks no fencing token, so a Broker that has lost its lease must not go on to create.
        if not await self._ledger.change(session.id, change) or not lease.held:
            raise _Overtaken
        capabilities: dict[str, Any] = self._device.launch_capabilities(wanted, order.capabilities)
        capabilities |= {"appium:newCommandTimeout": round(session.worker_timeout), MARKER: session.id}
        timeout = self._fleet.settings.sessions.create_timeout
        return await self._member.worker.create(Launch(capabilities, timeout, order.tool, order.arguments))

    async def _started(self, remote: Remote) -> None:
        async def change(current: Session, transaction: Transaction) -> Session | None:
            def mark(state: DeviceState) -> DeviceState:
                state = replace(state, failures=0, times_set_aside=0)
                app = remote.app_id if "appium:app" in self._order.capabilities else ""
                return (
                    wiping.owing(state, current.owner, app) if wiping.is_wiped(self._device, remote.platform) else state
                )

            await change_device(transaction, current.device, mark)
            now = time.time()
            busy_until = now + rules.busy_margin(self._fleet.settings.sessions)
            current = replace(current, remote=remote, create_sent_at=0, started_at=now, busy_until=busy_until)
            return replace(current, state="running", order=None) if current.live else current

        if not await self._persist(change):
            await self._member.worker.delete(remote)

    async def _failed(self, refusal: Refusal) -> None:
        unknown = isinstance(refusal, FateUnknown)
        message = f"The session could not be started on {self._device.name}. {refusal.message}"

        def mark(state: DeviceState) -> DeviceState:
            if isinstance(refusal, _Overtaken | StoreUnavailable) or not self._device.same_phone:
                return state
            state = replace(state, failures=state.failures + 1)
            # A trial that passes clears the count, so a caller's bad app does not get this far on a phone.
            return self._set_aside(state) if state.failures > rules.FAILURES_BEFORE_TRIAL else state

        await self._record(mark, **({} if unknown else {"create_sent_at": 0}))
        await self._ledger.end(
            self._session.id, CUT_SHORT if unknown else Ending("create_failed", refusal.code, message)
        )

    async def _put_back(self, problem: Refusal | None, mark: Mark) -> None:
        """Nothing is left on the worker. The request keeps its place, unless every worker for it is down."""

        async def change(current: Session, transaction: Transaction) -> Session | None:
            await change_device(transaction, current.device, lambda state: replace(mark(state), holder=""))
            current = replace(current, device="", device_name="", worker="", create_sent_at=0)
            return replace(current, state="queued") if current.live else current

        await self._persist(change)
        devices = self._fleet.inventory.matching(self._session.owner.tenant, self._session.wanted)
        if problem and all(self._fleet.member(device.worker).problem for device in devices):
            await self._ledger.end(self._session.id, Ending("worker_down", problem.code, problem.message))

    def _set_aside(self, state: DeviceState) -> DeviceState:
        return rules.set_aside(state, self._fleet.settings.sessions, time.time())

    async def _record(self, mark: Mark, **fields: object) -> None:
        async def change(current: Session, transaction: Transaction) -> Session:
            await change_device(transaction, current.device, mark)
            return replace(current, **fields)

        await self._persist(change)

    async def _persist(self, change: Change) -> Session | None:
        """Only we know what became of the create. Unless that is stored, the device waits for the worker's timeout."""

        async def while_held(current: Session, transaction: Transaction) -> Session | None:
            held = current.state != "ended" and current.device == self._device.key
            return await change(current, transaction) if held else None

        for _ in range(2 * round(self._session.worker_timeout)):
            with suppress(StoreUnavailable):
                return await self._ledger.change(self._session.id, while_held)
            await asyncio.sleep(0.5)
        raise StoreUnavailable


class _Overtaken(Refusal):
    def __init__(self) -> None:
        super().__init__("unavailable", "The create was interrupted before it reached the worker. Create it again.")
