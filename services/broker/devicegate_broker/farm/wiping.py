"""What one owner leaves on a phone, and its removal before the next.

The mark in the device's record is written before anything is installed and cleared only after a whole wipe,
so no crash or lost session can make us forget.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from msgspec.structs import replace

from devicegate.refusal import Refusal
from devicegate.store import StoreUnavailable
from devicegate.store.transaction import Transaction
from devicegate_broker.farm.inventory import Device
from devicegate_broker.farm.ledger import Ledger, change_device
from devicegate_broker.farm.records import DeviceState, Order, Owed, Session
from devicegate_broker.owners import Owner
from devicegate_broker.workers.interface import FateUnknown, Remote, Worker

T = TypeVar("T")

PHONE_PLATFORMS = ("android", "ios")


def is_wiped(device: Device | None, platform: str) -> bool:
    """One of several slots is another phone each time, so there a mark would mean nothing."""
    return platform in PHONE_PLATFORMS and (device is None or device.same_phone)


def owing(
    state: DeviceState, owner: Owner, *apps: str, baseline: list[str] | None = None, installing: int = 0
) -> DeviceState:
    """Adds to the mark. The earliest baseline is kept: whatever came after it was installed through us."""
    owed = state.owed or Owed(owner)
    return replace(
        state,
        owed=Owed(
            owner if owed.owner == owner else None,
            tuple(dict.fromkeys((*owed.apps, *filter(None, apps)))),
            owed.baseline if owed.baseline is not None or baseline is None else tuple(baseline),
            owed.installing + installing,
        ),
    )


def named_app(order: Order) -> str:
    """The id of the app that a create installs, if the caller has said."""
    given = order.capabilities
    return str(given.get("appium:appPackage") or given.get("appium:bundleId") or "") if "appium:app" in given else ""


def needs_baseline(order: Order, worker_names_app: bool) -> bool:
    """Whether a create installs something that only a list of apps from before it can identify."""
    unnamed = "appium:app" in order.capabilities and not worker_names_app and not named_app(order)
    return unnamed or "appium:otherApps" in order.capabilities


async def if_supported(step: Awaitable[T]) -> T | None:
    try:
        return await step
    except Refusal as refusal:
        if refusal.code != "unsupported":
            raise
        return None


async def wipe(worker: Worker, remote: Remote, owed: Owed | None) -> None:
    apps = set(owed.apps) if owed else set()
    if owed and (apps or owed.baseline is not None):
        installed = await if_supported(worker.apps(remote))
        if installed is not None:
            apps = {app for app in installed if app in apps or (owed.baseline is not None and app not in owed.baseline)}
    for app in sorted(apps):
        await if_supported(worker.remove_app(remote, app))
    await if_supported(worker.clear_clipboard(remote))


async def mark_device(ledger: Ledger, session_id: str, mark: Callable[[DeviceState], DeviceState]) -> None:
    """Only while the session still holds its device."""

    async def change(session: Session, transaction: Transaction) -> Session | None:
        if not session.device or session.state == "ended":
            return None
        await change_device(transaction, session.device, mark)
        return session

    await ledger.change(session_id, change)


@asynccontextmanager
async def installing(ledger: Ledger, worker: Worker, session: Session, app_id: str) -> AsyncIterator[None]:
    """An install names a file and not an app, so the apps are listed before the first one."""
    (state,) = await ledger.device_states([session.device])
    if state.owed is None or session.remote is None:
        yield
        return
    owner = session.owner
    baseline = await if_supported(worker.apps(session.remote)) if state.owed.baseline is None else None
    await mark_device(ledger, session.id, lambda now: owing(now, owner, app_id, baseline=baseline, installing=1))
    answered = False
    try:
        yield
        answered = True
    except Refusal as refusal:
        answered = not isinstance(refusal, FateUnknown)
        raise
    finally:
        with suppress(StoreUnavailable):
            if answered:
                await mark_device(ledger, session.id, lambda now: owing(now, owner, installing=-1))
