"""What the farm asks of a driver between two owners. A step is at most two commands."""

from contextlib import suppress
from typing import Any

from devicegate.refusal import Refusal
from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.appium.errors import DriverRefusal


def app_argument(driver: Driver, app_id: str) -> dict[str, Any]:
    return {driver.choose("appId", "bundleId"): app_id}


async def installed_apps(driver: Driver, kind: str = "User") -> dict[str, str]:
    """Each app's name by its id. Android has one list for both kinds, and no names."""
    listed = await driver.execute("listApps", driver.choose({}, {"applicationType": kind}), acts=False)
    # Older Android drivers give only the ids.
    if isinstance(listed, list) and all(isinstance(app_id, str) for app_id in listed):
        listed = {app_id: {} for app_id in listed}
    if not isinstance(listed, dict) or not all(isinstance(facts, dict) for facts in listed.values()):
        raise Refusal("device_error", "The driver's answer is not a list of apps. Try again.")
    return {
        app_id: str(facts.get("CFBundleDisplayName") or facts.get("CFBundleName") or app_id)
        for app_id, facts in listed.items()
    }


async def remove_app(driver: Driver, app_id: str, keep_data: bool | None = None) -> bool:
    """Whether it was there. The drivers answer false both for an absent app and for a failed removal."""
    app = app_argument(driver, app_id)
    if await driver.execute("removeApp", app | driver.choose({"keepData": keep_data}, {})):
        return True
    if await driver.execute("isAppInstalled", app, acts=False):
        raise Refusal("device_error", f"The device did not remove {app_id}. It may be a system app.")
    return False


async def clear_clipboard(driver: Driver) -> None:
    empty = {"content": "", "contentType": "plaintext"}
    # A real iPhone ignores WebDriverAgent's write while another app is in front. RemoteXPC has no such limit.
    needs_xpc = driver.choose(False, True)
    await driver.execute("setClipboard", empty)
    if needs_xpc:
        try:
            await driver.execute("setClipboard", empty | {"mode": "xpc"})
        except DriverRefusal as refusal:
            is_simulator = "on a real device" in refusal.message
            if not is_simulator:
                raise Refusal("unsupported", "This iPhone's clipboard can be cleared only over RemoteXPC.") from None


async def launched_app(driver: Driver) -> str:
    """The app in front on iOS, or nothing. Apple's own are never what a create installed."""
    with suppress(Refusal):
        match await driver.execute("activeAppInfo", acts=False):
            case {"bundleId": str(app_id)} if not app_id.startswith("com.apple."):
                return app_id
    return ""
