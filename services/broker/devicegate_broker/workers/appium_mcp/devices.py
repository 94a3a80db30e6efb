"""Which phones an appium-mcp sees, asked so that it selects none.

Asked plainly, `select_device` picks a lone device for the whole process, and that choice then shapes or fails
somebody's create. Asked for a device that does not exist, it only lists the ones that do.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from devicegate_broker.workers.interface import Arguments

SelectDevice = Callable[[Arguments], Awaitable[str]]

_NO_SUCH_DEVICE = {"deviceUdid": "devicegate-lists-only"}
_AVAILABLE = re.compile(r"Available devices: (.*)\. Call select_device")
_NAMED = re.compile(r"(.+?) \(([0-9A-Fa-f-]{20,})\)(?:, |$)")
_BOOTED = re.compile(r"^ *\d+\. (.+) \((\S+)\) - Booted$", re.MULTILINE)


async def attached_devices(select_device: SelectDevice) -> list[dict[str, Any]]:
    async def available(kind: Arguments) -> str:
        listed = _AVAILABLE.search(await select_device(kind | _NO_SUCH_DEVICE))
        return listed[1] if listed else ""

    simulator = {"platform": "ios", "iosDeviceType": "simulator"}
    androids = (await available({"platform": "android"})).split(", ")
    iphones = _NAMED.findall(await available({"platform": "ios", "iosDeviceType": "real"}))
    simulators = _NAMED.findall(await available(simulator))
    # Only a list of several tells which are booted. A lone one is taken as it is, and the driver boots it.
    if len(simulators) > 1:
        simulators = _BOOTED.findall(await select_device(simulator))

    found = [("android", udid, udid) for udid in androids if udid]
    found += [("ios", label, udid) for label, udid in iphones + simulators]
    devices: dict[str, dict[str, Any]] = {}
    for platform, label, udid in found:
        name = _device_name(label)
        if name in devices:
            name = _device_name(f"{name[:60]} {udid}")
        devices[name] = {"name": name, "platform": platform, "capabilities": {"appium:udid": udid}}
    return list(devices.values())


def _device_name(label: str) -> str:
    return re.sub(r"^\W+", "", re.sub(r"[^\w .@()+-]", "-", label))[:128].strip() or "device"
