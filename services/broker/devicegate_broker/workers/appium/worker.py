"""Sessions on an Appium server or a Selenium Grid."""

from contextlib import suppress
from typing import Any

import msgspec

from devicegate import settings
from devicegate.refusal import Refusal, did_you_mean, quoted
from devicegate.results import text_result
from devicegate_broker.workers.appium import wipe_steps
from devicegate_broker.workers.appium.client import Client
from devicegate_broker.workers.appium.driver import Driver, session_path
from devicegate_broker.workers.appium.errors import DriverRefusal
from devicegate_broker.workers.appium.tools import TOOLS
from devicegate_broker.workers.interface import (
    MARKER,
    SESSION_TOOL,
    Arguments,
    FateUnknown,
    Launch,
    NotSent,
    Offer,
    OnProgress,
    Remote,
    SessionLost,
)

_PING_SECONDS = 4
_LOOK_SECONDS = 10
_WIPE_COMMAND_SECONDS = 28
# A driver may uninstall its helper apps or shut a simulator down.
_DELETE_SECONDS = 120

# What appium-mcp's users get unless they say otherwise: no permission dialogs, and no waiting for a still screen.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "uiautomator2": {
        "appium:autoGrantPermissions": True,
        "appium:settings[actionAcknowledgmentTimeout]": 0,
        "appium:settings[waitForIdleTimeout]": 0,
        "appium:settings[waitForSelectorTimeout]": 0,
    },
    "xcuitest": {
        "appium:settings[animationCoolOffTimeout]": 0.5,
        "appium:settings[maxTypingFrequency]": 45,
        "appium:settings[pageSourceExcludedAttributes]": "visible,accessible",
    },
}


class _Session(msgspec.Struct, rename="camel"):
    session_id: str
    capabilities: dict[str, Any] = {}


class _Listed(msgspec.Struct):
    id: str
    capabilities: dict[str, Any] = {}


class _GridSlot(msgspec.Struct):
    session: _Session | None = None


class _GridNode(msgspec.Struct):
    availability: str = ""
    slots: list[_GridSlot] = []


class _Status(msgspec.Struct):
    ready: bool = True
    nodes: list[_GridNode] = []


def _remote(remote_id: str, capabilities: dict[str, Any], platform: str = "") -> Remote:
    plain = {name.removeprefix("appium:"): value for name, value in capabilities.items()}
    app_id = plain.get("appPackage") or plain.get("bundleId") or ""
    return Remote(remote_id, str(plain.get("platformName") or platform).lower(), str(app_id))


class AppiumWorker:
    def __init__(self, worker: settings.Worker) -> None:
        self._name = worker.name
        self._client = Client(worker)

    async def ping(self) -> None:
        status = await self._status()
        # A Grid whose slots are all taken says that it is not ready, though its sessions are well.
        if not status.ready and not any(node.availability != "DOWN" for node in status.nodes):
            raise NotSent(self._name, "it says that it is not ready")

    async def offer(self) -> Offer:
        return Offer([tool.definition() for tool in TOOLS.values()], [])

    async def create(self, launch: Launch) -> Remote:
        if launch.tool != SESSION_TOOL:
            raise Refusal("unsupported", f"Worker '{self._name}' creates sessions only with {SESSION_TOOL}.")
        defaults = _DEFAULTS.get(str(launch.capabilities.get("appium:automationName")).lower(), {})
        body = {"capabilities": {"alwaysMatch": defaults | launch.capabilities, "firstMatch": [{}]}}
        try:
            value = await self._client.send("POST", "/session", body, launch.timeout, acts=True)
            session = msgspec.json.decode(value, type=_Session)
        except DriverRefusal as refusal:
            if refusal.error == "unknown command":
                raise self._wrong_path() from None
            raise
        except SessionLost:
            raise DriverRefusal("session not created", "The driver lost the session while starting it") from None
        except ValueError:
            raise FateUnknown(self._name, "its reply names no session") from None
        remote = _remote(session.session_id, launch.capabilities | session.capabilities)
        # XCUITest does not report the id of the app that it installed, but it has just brought that app to the front.
        launched = "appium:app" in launch.capabilities and launch.capabilities.get("appium:autoLaunch") is not False
        if launched and remote.platform == "ios" and not remote.app_id:
            app_id = await wipe_steps.launched_app(Driver(self._client, remote, _LOOK_SECONDS))
            return Remote(remote.id, remote.platform, app_id)
        return remote

    async def attach(self, remote_id: str, platform: str) -> tuple[Remote, dict[str, Any]]:
        # Appium 3, then Appium 2. A server with neither can still say that the session exists.
        for path in ("/appium/capabilities", ""):
            with suppress(DriverRefusal):
                found = self._client.decode(await self._look(session_path(remote_id) + path), dict[str, Any])
                capabilities = found["capabilities"] if isinstance(found.get("capabilities"), dict) else found
                return _remote(remote_id, capabilities, platform), capabilities
        await self._look(session_path(remote_id) + "/timeouts")
        return _remote(remote_id, {}, platform), {}

    async def detach(self, remote: Remote) -> None:
        """Nothing is kept about a session."""

    async def delete(self, remote: Remote) -> None:
        with suppress(SessionLost):
            await self._client.send("DELETE", session_path(remote.id), None, _DELETE_SECONDS, acts=True)

    async def call(
        self, tool: str, arguments: Arguments, remote: Remote | None, timeout: float, on_progress: OnProgress = None
    ) -> bytes:
        if tool not in TOOLS:
            raise Refusal("unsupported", f"This device has no tool {quoted(tool)}.{did_you_mean(tool, TOOLS)}")
        if remote is None:
            raise Refusal("no_session", f"{tool} needs a session. Create one with {SESSION_TOOL}.")
        result = await TOOLS[tool].run(Driver(self._client, remote, timeout), arguments)
        return text_result(result) if isinstance(result, str) else result

    async def apps(self, remote: Remote) -> list[str]:
        return list(await wipe_steps.installed_apps(Driver(self._client, remote, _WIPE_COMMAND_SECONDS)))

    async def remove_app(self, remote: Remote, app_id: str) -> None:
        await wipe_steps.remove_app(Driver(self._client, remote, _WIPE_COMMAND_SECONDS), app_id)

    async def clear_clipboard(self, remote: Remote) -> None:
        await wipe_steps.clear_clipboard(Driver(self._client, remote, _WIPE_COMMAND_SECONDS))

    async def read_resource(self, uri: str) -> bytes:
        raise Refusal("not_found", f"There is no resource {quoted(uri)}.")

    async def exists(self, remote: Remote) -> bool:
        try:
            await self._look(session_path(remote.id) + "/timeouts")
        except SessionLost:
            return False
        except DriverRefusal:
            pass  # A server looks the session up before it gives any other error.
        return True

    async def find(self, marker: str) -> list[Remote] | None:
        # Appium 3 lists sessions only with the feature `session_discovery`. Appium 2 always does.
        for path in ("/appium/sessions", "/sessions"):
            with suppress(DriverRefusal):
                listed = self._client.decode(await self._look(path), list[_Listed])
                return [_remote(one.id, one.capabilities) for one in listed if one.capabilities.get(MARKER) == marker]
        running = [slot.session for node in (await self._status()).nodes for slot in node.slots if slot.session]
        marked = [
            _remote(one.session_id, one.capabilities) for one in running if one.capabilities.get(MARKER) == marker
        ]
        # A Grid shows only the capabilities that the driver repeated, so finding none there proves nothing.
        return marked or None

    async def close(self) -> None:
        await self._client.close()

    async def _look(self, path: str, timeout: float = _LOOK_SECONDS) -> msgspec.Raw:
        return await self._client.send("GET", path, None, timeout, acts=False)

    async def _status(self) -> _Status:
        try:
            return self._client.decode(await self._look("/status", _PING_SECONDS), _Status)
        except DriverRefusal as refusal:
            if refusal.error == "unknown command":
                raise self._wrong_path() from None
            raise NotSent(self._name, "it cannot give its status") from None

    def _wrong_path(self) -> NotSent:
        return NotSent(self._name, "its url is not WebDriver's base path; an operator should add or remove /wd/hub")
