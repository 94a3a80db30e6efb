"""`select_device`: shows a caller their own pools, and remembers a choice for their next create."""

import re
import time
from typing import Any

import msgspec

from devicegate.refusal import Refusal, quoted
from devicegate.results import text_result
from devicegate.store import Delete, Put
from devicegate.store.transaction import read
from devicegate_broker.farm.farm import Farm
from devicegate_broker.farm.inventory import Device, Wanted
from devicegate_broker.farm.records import DeviceState
from devicegate_broker.owners import Owner
from devicegate_broker.workers.interface import Arguments

DEFINITION: dict[str, Any] = {
    "name": "select_device",
    "description": "List your devices and which are free. With deviceUdid, choose the one for your next create. "
    "Optional: a create picks a free device by itself.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "platform": {"type": "string", "enum": ["ios", "android"]},
            "iosDeviceType": {"type": "string", "enum": ["simulator", "real"]},
            "deviceUdid": {"type": "string", "description": "A udid or a device name."},
        },
    },
    "annotations": {"readOnlyHint": False, "openWorldHint": False},
}
_LISTED = 200
_CHOICE_MS = 3_600_000
_SIMULATOR_UDID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def condition(farm: Farm, device: Device, state: DeviceState, now: float) -> str:
    if state.holder:
        return "busy"
    if state.drained:
        return "drained"
    if farm.fleet.member(device.worker).problem:
        return "offline"
    return "set_aside" if state.aside_until > now else "free"


async def select_device(farm: Farm, owner: Owner, arguments: Arguments) -> bytes:
    name = arguments.get("deviceUdid", "").strip()
    devices = farm.fleet.inventory.matching(
        owner.tenant, Wanted(platform=arguments.get("platform", ""), name=name[:256])
    )
    if kind := arguments.get("iosDeviceType"):
        devices = [d for d in devices if d.platform != "ios" or not d.udid or _ios_type(d) == kind]
    if name and not devices:
        raise Refusal(
            "no_device", f"Your tenant has no device {quoted(name)}. Leave deviceUdid out to see its devices."
        )
    if not devices:
        return text_result("Your tenant has no such devices. The operator grants pools under tenants.<name>.pools.")
    states, now = await farm.ledger.device_states([device.key for device in devices]), time.time()
    rows = [(device, condition(farm, device, state, now)) for device, state in zip(devices, states, strict=True)]
    rows.sort(key=lambda row: row[1] != "free")
    lines = [_line(*row) for row in rows[:_LISTED]]
    if name:
        choice = Put(f"choice/{owner.key}", msgspec.json.encode(rows[0][0].name), _CHOICE_MS)
        await farm.ledger.store.commit([choice])
        return text_result(f"Selected for your next create:\n{lines[0]}")
    free = sum(state == "free" for _, state in rows)
    more = [f"… and {len(rows) - _LISTED} more."] if len(rows) > _LISTED else []
    return text_result("\n".join([f"{len(rows)} device(s), {free} free:", *lines, *more]))


async def with_choice(farm: Farm, owner: Owner, wanted: Wanted) -> Wanted:
    """A choice serves one create, and gives way to one that names a device itself."""
    name = await read(farm.ledger.store, f"choice/{owner.key}", str)
    if name is None:
        return wanted
    await farm.ledger.store.commit([Delete(f"choice/{owner.key}")])
    return wanted if wanted.name or wanted.udid else msgspec.structs.replace(wanted, name=name)


def _ios_type(device: Device) -> str:
    return "simulator" if _SIMULATOR_UDID.fullmatch(device.udid) else "real"


def _line(device: Device, state: str) -> str:
    facts = {"platform": device.platform or "any", "version": device.version, "udid": device.udid, "pool": device.pool}
    return f"{device.name}: {state} " + " ".join(f"{name}={value}" for name, value in facts.items() if value)
