"""Devices and sessions as an admin sees them in their tenant, and an operator everywhere."""

import time
from typing import Any

from msgspec.structs import replace

from devicegate.access import OPERATOR, require_manager
from devicegate.common.v1.common_pb2 import Identity
from devicegate.durations import iso_time
from devicegate.logs import Audit, request_id
from devicegate.refusal import Refusal, did_you_mean, quoted
from devicegate.store.transaction import transact
from devicegate_broker.farm.farm import Farm
from devicegate_broker.farm.inventory import Device
from devicegate_broker.farm.ledger import DUE, change_device
from devicegate_broker.farm.records import DeviceState, Session, ended_by_us
from devicegate_broker.tools.devices import condition

Json = dict[str, Any]

_ENDED_BY_ADMIN = ended_by_us("admin", "An administrator ended the session.")


class FarmAdmin:
    def __init__(self, farm: Farm, audit: Audit) -> None:
        self._audit = audit
        self._farm = farm

    async def devices(self, caller: Identity) -> Json:
        devices = self._devices_of(caller)
        states, now = await self._farm.ledger.device_states([device.key for device in devices]), time.time()
        held = await self._farm.ledger.get_many([state.holder for state in states if state.holder])
        holders = {session.id: session for session in held if session and self._may_see(caller, session)}
        return {
            "devices": [
                shown_device(self._farm, device, state, holders.get(state.holder), now)
                for device, state in zip(devices, states, strict=True)
            ]
        }

    async def set_drained(self, caller: Identity, name: str, drained: bool) -> Json:
        """A drained device keeps its present session and gets no other. Enabling one also ends its rest."""
        devices = {device.name.lower(): device for device in self._devices_of(caller)}
        device = devices.get(name.strip().lower())
        if device is None:
            raise Refusal("not_found", f"You have no device {quoted(name)}.{did_you_mean(name, devices)}")
        self._require_own_pool(caller, device)

        def change(state: DeviceState) -> DeviceState:
            return replace(state, drained=True) if drained else replace(state, drained=False, aside_until=0)

        self._audit.record(request_id.get(), caller, f"devices.{'drain' if drained else 'enable'}", target=device.name)
        await transact(self._farm.ledger.store, lambda transaction: change_device(transaction, device.key, change))
        self._farm.dispatcher.kick()
        return {"name": device.name, "drained": drained}

    async def sessions(self, caller: Identity) -> Json:
        ledger = self._farm.ledger
        require_manager(caller, self._farm.fleet.settings.auth)
        if OPERATOR in caller.roles:
            found = await ledger.get_many([member for member, _ in await ledger.store.members(DUE)])
            sessions = sorted(filter(None, found), key=lambda session: session.created_at)
        else:
            sessions = await ledger.live(caller.tenant)
        return {"sessions": [shown_session(session) for session in sessions if session.state != "ended"]}

    async def end_session(self, caller: Identity, session_id: str, force: bool) -> Json:
        farm = self._farm
        require_manager(caller, farm.fleet.settings.auth)
        session = await farm.ledger.get(session_id.strip().lower())
        if session is None or session.state == "ended" or not self._may_see(caller, session):
            raise Refusal("not_found", "You manage no session with that id.")
        if force and (device := farm.fleet.inventory.devices.get(session.device)):
            self._require_own_pool(caller, device)
        self._audit.record(request_id.get(), caller, "sessions.force" if force else "sessions.end", target=session.id)
        await farm.end(session.id, _ENDED_BY_ADMIN)
        if force:
            await farm.ledger.free(session.id)
            farm.dispatcher.kick()
        after = await farm.ledger.get(session.id)
        return {"id": session.id, "deviceFree": after is None or after.state == "ended" or not after.device}

    def _devices_of(self, caller: Identity) -> list[Device]:
        fleet = self._farm.fleet
        require_manager(caller, fleet.settings.auth)
        return (
            list(fleet.inventory.devices.values())
            if OPERATOR in caller.roles
            else fleet.inventory.matching(caller.tenant)
        )

    def _may_see(self, caller: Identity, session: Session) -> bool:
        return OPERATOR in caller.roles or session.owner.tenant == caller.tenant

    def _require_own_pool(self, caller: Identity, device: Device) -> None:
        if OPERATOR not in caller.roles and self._farm.fleet.inventory.pool_is_shared(device.pool):
            raise Refusal(
                "insufficient_scope", f"Other tenants share the pool '{device.pool}', so this needs operator."
            )


def shown_session(session: Session) -> Json:
    return {
        "id": session.id,
        "tenant": session.owner.tenant,
        "subject": session.owner.subject,
        "state": session.state,
        "device": session.device_name,
        "wanted": session.wanted.describe(),
        "since": iso_time(session.started_at or session.created_at),
    }


def shown_device(farm: Farm, device: Device, state: DeviceState, holder: Session | None, now: float) -> Json:
    return {
        "name": device.name,
        "pool": device.pool,
        "worker": device.worker,
        "platform": device.platform,
        "version": device.version,
        "udid": device.udid,
        "state": condition(farm, device, state, now),
        "drained": state.drained,
        "session": holder and shown_session(holder),
    }
