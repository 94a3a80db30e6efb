"""The stand-in's tools. Like appium-mcp's, they have one user in mind."""

import base64
import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import aiohttp

STRING, NUMBER, INTEGER, BOOLEAN = ({"type": kind} for kind in ("string", "number", "integer", "boolean"))
CLOSED_MAP = {"type": "object", "propertyNames": STRING, "additionalProperties": False}
ELEMENT_KEY = "element-6066-11e4-a52e-4f735466cecf"
DEFAULTS = {
    "android": {"platformName": "Android", "appium:automationName": "UiAutomator2", "appium:newCommandTimeout": 300},
    "ios": {"platformName": "iOS", "appium:automationName": "XCUITest", "appium:newCommandTimeout": 300},
    "general": {},
}
TOOLS = {}


class ToolError(Exception):
    """Becomes a result with isError."""


def one_of(*values):
    return {"type": "string", "enum": list(values)}


def tool(name, *required, on_session=True, **properties):
    def register(run):
        schema = {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "type": "object",
            "properties": properties | ({"sessionId": STRING} if on_session else {}),
            "additionalProperties": False,
        }
        TOOLS[name] = (schema | ({"required": list(required)} if required else {}), run)
        return run

    return register


def with_page(text, uri, html):
    blocks = [{"type": "text", "text": text}]
    if os.environ.get("NO_UI") not in ("true", "1"):
        resource = {"uri": f"ui://appium-mcp/{uri}", "mimeType": "text/html", "text": f"<html>{html}</html>"}
        blocks.append({"type": "resource", "resource": resource})
    return blocks


async def webdriver(method, url, body=None):
    try:
        async with aiohttp.request(method, url, json=body, timeout=aiohttp.ClientTimeout()) as response:
            value = (await response.json(content_type=None))["value"]
    except aiohttp.ClientConnectorError:
        raise ToolError(f"WebDriverError: connect ECONNREFUSED when running {url}") from None
    except aiohttp.ClientError:
        raise ToolError(f"WebDriverError: UND_ERR_SOCKET when running {url}") from None
    if response.status >= 400:
        raise ToolError(f"WebDriverError: {value['error']}: {value['message']}")
    return value


@dataclass
class Session:
    id: str
    server: str
    capabilities: dict
    owned: bool = True

    async def send(self, method, *path, **body):
        url = "/".join([self.server.rstrip("/"), "session", self.id, *(quote(part, safe="") for part in path)])
        return await webdriver(method, url, body if method == "POST" else None)

    async def mobile(self, command, **arguments):
        return await self.send("POST", "execute", "sync", script=f"mobile: {command}", args=[arguments])


class Host:
    """What appium-mcp keeps for the whole process."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.sessions = {}
        self.active = None
        self.selected = None

    def session(self, arguments, argument="sessionId"):
        wanted = arguments.get(argument, self.active)
        if wanted not in self.sessions:
            which = f" for session '{wanted}'" if arguments.get(argument) else ""
            raise ToolError(f"No active driver session{which}. Create or attach one.")
        return self.sessions[wanted]

    def keep(self, session):
        self.sessions[session.id] = session
        self.active = session.id

    def forget(self, session):
        del self.sessions[session.id]
        if self.active == session.id:
            self.active = next(iter(self.sessions), None)

    async def delete(self, session):
        await session.send("DELETE")
        self.forget(session)

    def save(self, name, encoded):
        path = self.folder / name
        path.write_bytes(base64.b64decode(encoded))
        return path


@tool("plugin_open_session", on_session=False, platform=one_of(*DEFAULTS), capabilities=STRING, remoteServerUrl=STRING)
async def create(host, arguments):
    platform, remote = arguments.get("platform", "general"), arguments.get("remoteServerUrl")
    capabilities = dict(DEFAULTS[platform])
    if not remote and arguments.get("action") and platform == "general":
        raise ToolError("platform=general requires remoteServerUrl.")
    if not remote and host.selected:
        if host.selected["platform"] != platform:
            raise ToolError(f"platform={platform} does not match select_device.")
        capabilities["appium:udid"], host.selected = host.selected["udid"], None
    capabilities |= json.loads(arguments.get("capabilities", "{}"))
    server = remote or os.environ.get("STANDIN_WEBDRIVER_URL")
    if not server:
        raise ToolError("Failed to create session. Could not find a connected device.")
    try:
        body = {"capabilities": {"alwaysMatch": capabilities, "firstMatch": [{}]}}
        made = (await webdriver("POST", f"{server.rstrip('/')}/session", body))["sessionId"]
    except ToolError as error:
        raise ToolError(
            f"Failed to create session. {error}" + (f' remoteServerUrl="{remote}".' if remote else "")
        ) from None
    host.keep(Session(made, server, capabilities))
    text = f"{platform.upper()} session created successfully with ID: {made}\nActive sessions: {len(host.sessions)}"
    return with_page(text, f"session-dashboard/{made}", made[:8])


@tool(
    "appium_session_management",
    "action",
    action=one_of("create", "attach", "detach", "delete", "list", "select"),
    platform=one_of(*DEFAULTS),
    capabilities=STRING,
    remoteServerUrl=STRING,
)
async def manage(host, arguments):
    action, wanted = arguments["action"], arguments.get("sessionId", host.active)
    if action == "create":
        if "platform" not in arguments:
            raise ToolError("platform is required for create action")
        return await create(host, arguments)
    if action == "list":
        return "\n".join(
            f"{number}. sessionId={session.id}{' (active)' if session.id == host.active else ''}\n"
            f"   ownership={'owned' if session.owned else 'attached'}, "
            f"platform={session.capabilities.get('platformName', 'null')}, "
            f"deviceName={session.capabilities.get('appium:deviceName', 'null')}, currentContext=NATIVE_APP"
            for number, session in enumerate(host.sessions.values(), 1)
        ) or ("No active sessions found.")
    if action == "attach":
        if not {"remoteServerUrl", "sessionId"} <= arguments.keys():
            raise ToolError("remoteServerUrl is required for attach action, and so is sessionId")
        session = Session(wanted, arguments["remoteServerUrl"], json.loads(arguments.get("capabilities", "{}")), False)
        try:
            # More than appium-mcp 1.92 can do: it does not know this path, the only one that Appium 3 serves.
            found = await session.send("GET", "appium", "capabilities")
        except ToolError:
            found = await session.send("GET")
        session.capabilities |= found.get("capabilities", found)
        host.keep(session)
        return f"Attached to existing session {wanted}."
    if not (session := host.sessions.get(wanted)):
        raise ToolError(f"Session {wanted} not found.")
    if action == "select":
        host.active = wanted
    elif action == "delete":
        await host.delete(session)
    elif session.owned:
        raise ToolError(f"Session {wanted} is owned, so it cannot be detached.")
    else:
        host.forget(session)
    return f"Session {wanted}: {action} done."


@tool(
    "select_device",
    "platform",
    on_session=False,
    platform=one_of("ios", "android"),
    iosDeviceType=one_of("simulator", "real"),
    deviceUdid=STRING,
)
async def select_device(host, arguments):
    """STANDIN_DEVICES is a JSON list of {platform, udid}. An iOS entry may have `name`, and a simulator has `state`."""
    android, simulators = arguments["platform"] == "android", arguments.get("iosDeviceType") == "simulator"
    devices = {
        device["udid"]: device
        for device in json.loads(os.environ.get("STANDIN_DEVICES", "[]"))
        if device["platform"] == arguments["platform"] and (android or ("state" in device) == simulators)
    }
    if not devices:
        raise ToolError("No devices found.")
    labels = {udid: udid if android else f"{device.get('name', udid)} ({udid})" for udid, device in devices.items()}
    wanted = arguments.get("deviceUdid") or (next(iter(devices)) if len(devices) == 1 else None)
    if wanted is None:
        states = {udid: f" - {device['state']}" if "state" in device else "" for udid, device in devices.items()}
        return "\n".join(f"  {number}. {labels[udid]}{states[udid]}" for number, udid in enumerate(devices, 1))
    if wanted not in devices:
        raise ToolError(f"No {wanted}. Available devices: {', '.join(labels.values())}. Call select_device again.")
    host.selected = devices[wanted]
    return json.dumps({"platform": arguments["platform"], "capabilities": {"appium:udid": wanted}})


@tool("appium_find_element", "strategy", "selector", strategy=STRING, selector=STRING)
async def find(host, arguments):
    found = await host.session(arguments).send(
        "POST", "element", using=arguments["strategy"], value=arguments["selector"]
    )
    return f"elementId '{found[ELEMENT_KEY]}'\nFound {arguments['selector']}."


@tool("appium_gesture", "action", action=one_of("tap"), elementUUID=STRING, x=INTEGER, y=INTEGER)
async def tap(host, arguments):
    session = host.session(arguments)
    if "elementUUID" in arguments:
        await session.send("POST", "element", arguments["elementUUID"], "click")
    elif {"x", "y"} <= arguments.keys():
        move = {"type": "pointerMove", "duration": 0, "x": arguments["x"], "y": arguments["y"]}
        steps = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        finger = {"type": "pointer", "id": "finger1", "parameters": {"pointerType": "touch"}, "actions": steps}
        await session.send("POST", "actions", actions=[finger])
    else:
        raise ToolError("tap requires either elementUUID, or both x and y.")
    return "Successfully tapped."


@tool("appium_set_value", "elementUUID", "text", elementUUID=STRING, text=STRING)
async def set_value(host, arguments):
    await host.session(arguments).send("POST", "element", arguments["elementUUID"], "value", text=arguments["text"])
    return f"Successfully set value {arguments['text']}."


@tool("appium_get_text", "elementUUID", elementUUID=STRING)
async def get_text(host, arguments):
    text = await host.session(arguments).send("GET", "element", arguments["elementUUID"], "text")
    return f"elementId '{arguments['elementUUID']}'\nSuccessfully got text {text}."


@tool("appium_get_page_source")
async def page_source(host, arguments):
    session = host.session(arguments)
    source = await session.send("GET", "source")
    return with_page(f"Page source: \n```xml {source}```", f"page-source-inspector/{session.id}", session.id[:8])


@tool("appium_get_window_size")
async def window_size(host, arguments):
    rect = await host.session(arguments).send("GET", "window", "rect")
    return f"Width: {rect['width']}, Height: {rect['height']}"


@tool("appium_screenshot", elementUUID=STRING, maxWidth=NUMBER, returnRawBase64=BOOLEAN)
async def screenshot(host, arguments):
    element = ("element", arguments["elementUUID"]) if "elementUUID" in arguments else ()
    png = await host.session(arguments).send("GET", *element, "screenshot")
    if arguments.get("returnRawBase64"):
        return [{"type": "image", "data": png, "mimeType": "image/png"}]
    path = host.save(f"screenshot_{uuid.uuid4()}.png", png)
    return with_page(f"Screenshot saved successfully to: {path}", "screenshot-viewer/1", path)


@tool("appium_driver_settings", "action", action=one_of("get", "update"), settings=CLOSED_MAP)
async def driver_settings(host, arguments):
    session = host.session(arguments)
    if arguments["action"] == "update":
        await session.send("POST", "appium", "settings", settings=arguments.get("settings", {}))
    return json.dumps(await session.send("GET", "appium", "settings"))


APP_COMMANDS = {
    "activate": "activateApp",
    "terminate": "terminateApp",
    "install": "installApp",
    "uninstall": "removeApp",
    "is_installed": "isAppInstalled",
    "query_state": "queryAppState",
    "clear": "clearApp",
}


@tool("appium_app_lifecycle", "action", action=one_of(*APP_COMMANDS, "list"), id=STRING, path=STRING)
async def app_lifecycle(host, arguments):
    session, action = host.session(arguments), arguments["action"]
    ios = session.capabilities.get("platformName", "").lower() == "ios"
    if action == "list":
        apps = await session.mobile("listApps", **({"applicationType": "User"} if ios else {}))
        return f"Installed apps: {json.dumps([{'packageName': app, 'appName': app} for app in apps], indent=2)}"
    names = {"path": "app" if ios else "appPath"} if action == "install" else {"id": "bundleId" if ios else "appId"}
    ((given, sent),) = names.items()
    if given not in arguments:
        raise ToolError(f"{given} is required for {action}")
    answer = await session.mobile(APP_COMMANDS[action], **{sent: arguments[given]})
    if action == "is_installed":
        return f'App "{arguments[given]}" is {"" if answer else "not "}installed.'
    if action == "uninstall" and not answer:
        return f'App "{arguments[given]}" was not installed.'
    return f"App {action}: {json.dumps(answer)}"


@tool("appium_mobile_clipboard", "action", action=one_of("get", "set"), content=STRING)
async def clipboard(host, arguments):
    session = host.session(arguments)
    if arguments["action"] == "get":
        return f"Clipboard content: {base64.b64decode(await session.mobile('getClipboard')).decode()}"
    await session.mobile("setClipboard", content=base64.b64encode(arguments.get("content", "").encode()).decode())
    return "Successfully set clipboard content."


@tool("appium_screen_recording", "action", action=one_of("start", "stop"), videoFilters=STRING)
async def screen_recording(host, arguments):
    """The video is a screenshot, which every WebDriver server can give."""
    frame = await host.session(arguments).send("GET", "screenshot")
    if arguments["action"] == "start":
        return "Screen recording started."
    return f"Screen recording saved to: {host.save(f'recording_{uuid.uuid4()}.mp4', frame)}"


@tool("prepare_ios_simulator", "udid", on_session=False, udid=STRING, skipWda=BOOLEAN)
async def prepare_simulator(host, arguments):
    return json.dumps({"udid": arguments["udid"], "ready": True})


@tool("appium_generate_tests", "steps", on_session=False, steps={"type": "array", "items": STRING})
async def generate_tests(host, arguments):
    return "Write a test with these steps:\n" + "\n".join(arguments["steps"])


@tool("plugin_peek", on_session=False, deviceSession=STRING)
async def peek(host, arguments):
    session = host.session(arguments, "deviceSession")
    return f"Session {session.id} shows {await session.send('GET', 'source')}"


@tool("plugin_echo", on_session=False, text=STRING, count=INTEGER, items={"type": "array"}, options=CLOSED_MAP)
async def echo(host, arguments):
    return json.dumps(arguments)
