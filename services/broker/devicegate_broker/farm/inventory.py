"""The devices that the settings describe, and which of them meet a request."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from devicegate import settings
from devicegate.cache import Cache

_W3C = {"platformName", "browserName", "browserVersion", "acceptInsecureCerts", "pageLoadStrategy", "proxy"}
_W3C |= {"unhandledPromptBehavior", "timeouts", "webSocketUrl", "setWindowRect", "strictFileInteractability"}
_PLATFORM_NAMES = {"android": "Android", "ios": "iOS"}
# All that a slot starts unless its worker pins a platformName: a Grid may also have desktop browsers.
_PHONE_PLATFORMS = {"android", "ios", "tvos", "fake"}
_DRIVERS = {"android": "UiAutomator2", "ios": "XCUITest"}


def prefixed(name: str) -> str:
    return name if ":" in name or name in _W3C else f"appium:{name}"


class Wanted(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a caller asks of a device. An empty field asks nothing."""

    platform: str = ""
    version: str = ""
    name: str = ""
    udid: str = ""
    server: str = ""
    driver: str = ""
    may_choose_driver: bool = False

    def describe(self) -> str:
        asked = {"platform": self.platform, "version": self.version, "name": self.name, "udid": self.udid}
        parts = [f"{field} {value!r}" for field, value in {**asked, "automationName": self.driver}.items() if value]
        return ", ".join([*parts, *(["that remoteServerUrl"] if self.server else [])]) or "any device"


class Device(NamedTuple):
    """A listed device, or a slot, in which the worker picks the device."""

    # Its name in the store. It follows the udid, so that renaming a phone cannot lease it twice.
    key: str
    name: str
    worker: str
    pool: str
    # Empty for a slot.
    platform: str
    version: str
    udid: str
    capabilities: dict[str, Any]
    servers: tuple[str, ...]
    # False for one of several slots, which is a different phone each time.
    same_phone: bool

    @property
    def pinned_platform(self) -> str:
        return str(self.capabilities.get("platformName", "")).lower()

    def meets(self, wanted: Wanted) -> bool:
        pinned = self.capabilities
        platforms = {self.platform, self.pinned_platform} - {""}
        if wanted.platform and wanted.platform not in (platforms or _PHONE_PLATFORMS):
            return False
        if wanted.version and self.platform and not f"{self.version}.0.".startswith(f"{wanted.version}."):
            return False
        names = (self.name.lower(), self.udid.lower(), str(pinned.get("appium:deviceName", "")).lower())
        if wanted.name and wanted.name.lower() not in names:
            return False
        if wanted.udid and wanted.udid.lower() != self.udid.lower():
            return False
        if wanted.server and wanted.server not in self.servers:
            return False
        if driver := pinned.get("appium:automationName"):
            return wanted.driver.lower() in ("", str(driver).lower())
        return not wanted.driver or wanted.may_choose_driver

    def launch_capabilities(self, wanted: Wanted, callers: dict[str, Any]) -> dict[str, Any]:
        """The caller's have passed the allow-list, so they may replace the operator's defaults, such as the app."""
        platform = self.platform or wanted.platform
        chosen = {
            "platformName": _PLATFORM_NAMES.get(platform, platform),
            "appium:automationName": wanted.driver or _DRIVERS.get(platform),
            "appium:platformVersion": "" if self.platform else wanted.version,
        }
        return {**{name: value for name, value in chosen.items() if value}, **self.capabilities, **callers}


def server_name(url: str) -> str:
    """A server's URL without its login or spelling, for comparing."""
    try:
        parts = urlsplit(url.strip())
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
        return f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}{parts.path.rstrip('/')}"
    except ValueError:
        return "invalid"


def _devices(worker: settings.Worker) -> Iterator[Device]:
    servers = tuple(server_name(url) for url in (worker.url, worker.appium_url) if url)
    shared = {prefixed(name): value for name, value in worker.capabilities.items()}
    for device in worker.devices:
        pinned = shared | {prefixed(name): value for name, value in device.capabilities.items()}
        for name in {"appium:udid", "appium:platformVersion"} & pinned.keys():
            pinned[name] = str(pinned[name])
        udid = pinned.get("appium:udid", "")
        version = device.version or pinned.get("appium:platformVersion", "")
        key, pool = f"{worker.name}/{udid or device.name}", device.pool or worker.pool
        yield Device(key, device.name, worker.name, pool, device.platform, version, udid, pinned, servers, True)
    slots = 0 if worker.devices else worker.slots or 1
    for number in range(1, slots + 1):
        name = f"{worker.name}#{number}"
        yield Device(name, name, worker.name, worker.pool, "", "", "", shared, servers, slots == 1)


class Inventory:
    def __init__(self, current: settings.Settings) -> None:
        self._tenants = current.tenants
        self.devices = {device.key: device for worker in current.workers for device in _devices(worker)}
        self._pools: dict[str, list[Device]] = defaultdict(list)
        workers_of_pool: dict[str, dict[str, None]] = defaultdict(dict)
        for device in self.devices.values():
            self._pools[device.pool].append(device)
            workers_of_pool[device.pool][device.worker] = None
        self.workers_of = {
            name: list({worker: None for pool in tenant.pools for worker in workers_of_pool[pool]})
            for name, tenant in current.tenants.items()
        }
        self._tenants_of: dict[str, set[str]] = defaultdict(set)
        for name, tenant in current.tenants.items():
            for pool in tenant.pools:
                self._tenants_of[f"pool {pool}"].add(name)
            for worker in self.workers_of[name]:
                self._tenants_of[f"worker {worker}"].add(name)
        self._matches: Cache[tuple[tuple[str, ...], Wanted], list[Device]] = Cache(4096)

    def matching(self, tenant: str, wanted: Wanted = Wanted()) -> list[Device]:  # noqa: B008 (frozen)
        """Only ever the tenant's own."""
        pools = self._tenants[tenant].pools if tenant in self._tenants else ()
        found = self._matches.get((pools, wanted))
        if found is None:
            found = [device for pool in dict.fromkeys(pools) for device in self._pools[pool] if device.meets(wanted)]
            self._matches.put((pools, wanted), found, float("inf"))
        return found

    def worker_is_shared(self, worker: str) -> bool:
        return len(self._tenants_of[f"worker {worker}"]) > 1

    def pool_is_shared(self, pool: str) -> bool:
        return len(self._tenants_of[f"pool {pool}"]) > 1
