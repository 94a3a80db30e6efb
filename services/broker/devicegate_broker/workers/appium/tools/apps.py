"""Apps and their permissions."""

from devicegate.refusal import Refusal, quoted
from devicegate.results import json_result
from devicegate_broker.workers.appium.driver import Driver
from devicegate_broker.workers.appium.registry import Tool, field, given, need
from devicegate_broker.workers.appium.wipe_steps import app_argument, installed_apps, remove_app
from devicegate_broker.workers.interface import Arguments

_APP = {"id": field("string", "Package or bundle id."), "name": field("string", "Instead of id.")}
_STATES = {
    0: "not installed",
    1: "not running",
    2: "running in background (suspended)",
    3: "running in background",
    4: "running in foreground",
}
_MAX_NAMED = 10


async def _named_app(driver: Driver, arguments: Arguments) -> str | None:
    name = arguments.get("name", "").strip().casefold()
    if arguments.get("id") or not name:
        return arguments.get("id") or None
    apps: dict[str, str] = {}
    for kind in driver.choose(["User"], ["User", "System"]):
        apps |= await installed_apps(driver, kind)
    names = {app_id: (label.casefold(), app_id.casefold().rpartition(".")[2]) for app_id, label in apps.items()}
    matches = (
        [app_id for app_id, (label, _) in names.items() if name == label]
        or [app_id for app_id, (_, last_word) in names.items() if name == last_word]
        or [app_id for app_id, (label, _) in names.items() if name in label or name in app_id.casefold()]
    )
    if not matches:
        raise Refusal("not_found", f"No installed app is called {quoted(name)}. List the apps, and give id.")
    # A guess could clear or uninstall the wrong app.
    if len(matches) > 1:
        shown = ", ".join(sorted(matches)[:_MAX_NAMED])
        raise Refusal("invalid_argument", f"{len(matches)} apps match {quoted(name)}. Give id, such as: {shown}.")
    return matches[0]


async def _app(driver: Driver, arguments: Arguments) -> str:
    if app_id := await _named_app(driver, arguments):
        return app_id
    raise Refusal("invalid_argument", f"The action {arguments['action']} needs id or name.")


lifecycle = Tool(
    "appium_app_lifecycle",
    "Manage apps. clear erases an app's data (not on a real iPhone). iOS simulators lack list and name.",
    _APP
    | {
        "path": field("string", "install: a URL or path in your app sources."),
        "keepData": field("boolean", "Android uninstall."),
        "applicationType": field("string", "iOS list.", enum=["User", "System"]),
        "seconds": field("number", "background: default 5; -1 stays.", minimum=-1, maximum=86400),
        "url": field("string", "For deep_link."),
        "waitForLaunch": field("boolean", "Android deep_link: default true."),
    },
)
_PLAIN_ACTIONS = {"activate": "Activated", "terminate": "Terminated", "clear": "Cleared the data of"}


@lifecycle.action("clear")
@lifecycle.action("terminate")
@lifecycle.action("activate")
async def act_on_app(driver: Driver, arguments: Arguments) -> str:
    action, app_id = arguments["action"], await _app(driver, arguments)
    changed = await driver.execute(f"{action}App", app_argument(driver, app_id))
    if changed is False:
        return f"{app_id} had nothing to {action}."
    return f"{_PLAIN_ACTIONS[action]} {app_id}."


@lifecycle.action("install", needs=["path"])
async def install(driver: Driver, arguments: Arguments) -> str:
    await driver.execute("installApp", {driver.choose("appPath", "app"): arguments["path"]})
    return "Installed the app."


@lifecycle.action("uninstall")
async def uninstall(driver: Driver, arguments: Arguments) -> str:
    app_id = await _app(driver, arguments)
    removed = await remove_app(driver, app_id, arguments.get("keepData", False))
    return f"Uninstalled {app_id}." if removed else f"{app_id} was not installed."


@lifecycle.action("list")
async def list_apps(driver: Driver, arguments: Arguments) -> bytes:
    apps = await installed_apps(driver, arguments.get("applicationType", "User"))
    return json_result(
        [{"packageName": app_id} | ({} if name == app_id else {"appName": name}) for app_id, name in apps.items()]
    )


@lifecycle.action("is_installed")
async def is_installed(driver: Driver, arguments: Arguments) -> str:
    app_id = await _app(driver, arguments)
    installed = await driver.query("isAppInstalled", app_argument(driver, app_id), bool)
    return f'App "{app_id}" is {"" if installed else "not "}installed.'


@lifecycle.action("query_state")
async def query_state(driver: Driver, arguments: Arguments) -> str:
    app_id = await _app(driver, arguments)
    state = await driver.query("queryAppState", app_argument(driver, app_id), int)
    return f'App "{app_id}" state: {state} ({_STATES.get(state, "unknown")})'


@lifecycle.action("background")
async def background(driver: Driver, arguments: Arguments) -> str:
    seconds = arguments.get("seconds", 5)
    await driver.execute("backgroundApp", {"seconds": seconds})
    return "The app is in the background." if seconds < 0 else f"The app was in the background for {seconds:g} s."


@lifecycle.action("deep_link", needs=["url"])
async def deep_link(driver: Driver, arguments: Arguments) -> str:
    app_id = await _named_app(driver, arguments)
    target = driver.choose({"package": app_id} | given(arguments, "waitForLaunch"), {"bundleId": app_id})
    await driver.execute("deepLink", given(arguments, "url") | target)
    return "Opened the link."


permissions = Tool(
    "appium_mobile_permissions",
    "Read or set app permissions. iOS get and update need a simulator. reset: iOS.",
    _APP
    | {
        "permissionFilter": field("string", "Android get.", enum=["denied", "granted", "requested"]),
        "service": {"type": ["string", "number"], "description": "iOS get, reset: such as camera."},
        "permissions": {
            "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
            "description": "Android update: full names, or all.",
        },
        "permissionChangeAction": field("string", "Android: grant (default), revoke; appops: allow, deny."),
        "target": field("string", "Android update.", enum=["pm", "appops"]),
        "access": field("object", "iOS update: {camera: yes|no|unset}.", additionalProperties={"type": "string"}),
    },
)


@permissions.action("get")
async def get_permissions(driver: Driver, arguments: Arguments) -> str | bytes:
    if driver.choose(android=True, ios=False):
        wanted = {"type": arguments.get("permissionFilter"), "appPackage": await _named_app(driver, arguments)}
        return json_result(await driver.query("getPermissions", wanted, list[str]))
    need(arguments, "On iOS, get", "service")
    wanted = {"bundleId": await _app(driver, arguments), "service": arguments["service"]}
    return await driver.query("getPermission", wanted, str)


@permissions.action("update")
async def update_permissions(driver: Driver, arguments: Arguments) -> str:
    if driver.choose(android=True, ios=False):
        need(arguments, "On Android, update", "permissions")
        change = {"appPackage": await _named_app(driver, arguments), "action": arguments.get("permissionChangeAction")}
        await driver.execute("changePermissions", given(arguments, "permissions", "target") | change)
    else:
        need(arguments, "On iOS, update", "access")
        await driver.execute("setPermission", {"bundleId": await _app(driver, arguments)} | given(arguments, "access"))
    return "Updated the permissions."


@permissions.action("reset")
async def reset_permission(driver: Driver, arguments: Arguments) -> str:
    if driver.choose(android=True, ios=False):
        raise Refusal("unsupported", "Android has no reset. Use update with permissionChangeAction=revoke.")
    need(arguments, "The action reset", "service")
    service = str(arguments["service"])
    await driver.execute("resetPermission", {"service": int(service) if service.isdecimal() else service})
    return "Reset the permission for the app in front."
