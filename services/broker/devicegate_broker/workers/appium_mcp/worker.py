"""The Worker protocol over appium-mcp's tools.

appium-mcp sends a call without `sessionId` to whichever session was made last, so no such call leaves here.
"""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from devicegate import settings
from devicegate.refusal import Refusal, quoted
from devicegate_broker.workers.appium_mcp import devices
from devicegate_broker.workers.appium_mcp.client import McpClient, NotOffered
from devicegate_broker.workers.appium_mcp.failures import SESSION_GONE, UNKNOWN_SESSION, create_refusal_for, refusal_for
from devicegate_broker.workers.appium_mcp.replies import Reply, read_reply
from devicegate_broker.workers.appium_mcp.schemas import SCREENSHOT_TOOL, served_tool
from devicegate_broker.workers.interface import (
    SESSION_TOOL,
    Arguments,
    FateUnknown,
    Launch,
    Offer,
    OnProgress,
    Remote,
    SessionLost,
)
from devicegate_broker.workers.screenshots import screenshot_result

_PING_SECONDS = 5
_QUERY_SECONDS = 30
_WIPE_CALL_SECONDS = 20
_DELETE_SECONDS = 120
_APP_TOOL = "appium_app_lifecycle"
_SELECT_DEVICE = "select_device"
_DISCONNECT_HINT = (
    " If this keeps happening: an appium-mcp that devicegate does not start needs APPIUM_MCP_ON_CLIENT_DISCONNECT=skip."
)
_ATTACH_HINT = " appium-mcp 1.92 cannot read sessions from Appium 3: for those, use a worker of kind `appium`."

# appium-mcp's drivers put these into URL paths.
_PATH_ARGUMENTS = ("elementUUID", "sourceElementUUID", "targetElementUUID", "attribute")
_LEAVES_ITS_SEGMENT = re.compile(r"[/\\?#%\x00-\x1f]|^\s*\.\.?\s*$")
_CREATED = re.compile(r"\bID: ([^\s'\"]*[^\s'\".,])")
_LISTED = re.compile(r"^\d+\. sessionId=(\S+).*(?:\n.*?\bplatform=([^,\n]*)(?:.*?\bdeviceName=(.*), curr)?)?", re.M)
_WIDTH = re.compile(r"Width: (\d+(?:\.\d+)?)")


class _App(msgspec.Struct, rename="camel"):
    package_name: str


class AppiumMcpWorker:
    def __init__(self, worker: settings.Worker) -> None:
        self._worker = worker
        self._client = McpClient(worker)
        self._server = {"remoteServerUrl": worker.appium_url} if worker.appium_url else {}
        self._takes_session: dict[str, bool] = {}

    async def ping(self) -> None:
        await self._client.request("ping", {}, _PING_SECONDS, msgspec.Raw)

    async def offer(self) -> Offer:
        offer = Offer(await self._tools(), [])
        with suppress(NotOffered):
            offer.resources = await self._listed("resources", "resources", "uri")
        with suppress(NotOffered):
            offer.templates = await self._listed("resources/templates", "resourceTemplates", "uriTemplate")
        return offer

    async def create(self, launch: Launch) -> Remote:
        platform = str(launch.capabilities.get("platformName", "")).lower()
        arguments = _without_nulls(launch.arguments or {})
        arguments.pop("remoteServerUrl", None)
        arguments.pop("sessionId", None)
        if launch.tool == SESSION_TOOL:
            arguments["action"] = "create"
        arguments["platform"] = platform if platform in ("android", "ios") else "general"
        arguments["capabilities"] = msgspec.json.encode(launch.capabilities).decode()
        reply = await self._run(launch.tool, arguments | self._server, launch.timeout)
        if reply.is_error:
            raise create_refusal_for(reply.text, self._worker)
        created = _CREATED.search(reply.text)
        if not created:
            raise FateUnknown(self._worker.name, "its reply names no session")
        return Remote(created[1], platform)

    async def attach(self, remote_id: str, platform: str) -> tuple[Remote, dict[str, Any]]:
        _require_one_segment("sessionId", remote_id)
        listed = await self._sessions()
        if remote_id not in listed and await self._attach_from_appium(remote_id, platform):
            listed = await self._sessions()
        capabilities = listed.get(remote_id, {})
        remote = Remote(remote_id, capabilities.get("platformName", platform).lower())
        if remote_id not in listed or not await self.exists(remote):
            hint = _ATTACH_HINT if self._server else ""
            raise Refusal("not_found", f"Worker '{self._worker.name}' found no such session to attach to.{hint}")
        return remote, capabilities

    async def detach(self, remote: Remote) -> None:
        # It refuses for a session that it made itself or does not know. Both are left as they should be.
        await self._manage("detach", remote.id)

    async def delete(self, remote: Remote) -> None:
        reply = await self._manage("delete", remote.id, _DELETE_SECONDS)
        if not reply.is_error or SESSION_GONE.search(reply.text):
            return
        if remote.id in await self._sessions():
            raise Refusal("unavailable", refusal_for(reply.text, self._worker).message)
        # A restarted appium-mcp has forgotten the session, while Appium still holds the device for it.
        if await self._attach_from_appium(remote.id, remote.platform):
            reply = await self._manage("delete", remote.id, _DELETE_SECONDS)
            if reply.is_error and not SESSION_GONE.search(reply.text):
                raise Refusal("unavailable", refusal_for(reply.text, self._worker).message)

    async def call(
        self, tool: str, arguments: Arguments, remote: Remote | None, timeout: float, on_progress: OnProgress = None
    ) -> bytes:
        if tool in (SESSION_TOOL, _SELECT_DEVICE):
            raise Refusal("policy_denied", f"{tool} acts on every caller's sessions, so only the gateway calls it.")
        arguments = _without_nulls(arguments)
        for name in _PATH_ARGUMENTS:
            if name in arguments:
                _require_one_segment(name, str(arguments[name]))
        if remote:
            arguments["sessionId"] = remote.id
        elif await self._needs_session(tool):
            raise Refusal("no_session", f"{tool} needs a session. Create one with {SESSION_TOOL}.")
        if tool == SCREENSHOT_TOOL and remote:
            return await self._screenshot(arguments, remote, timeout)
        params = {"name": tool, "arguments": arguments}
        whole = await self._client.request("tools/call", params, timeout, msgspec.Raw, on_progress)
        try:
            reply = read_reply(whole)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise FateUnknown(self._worker.name, "its reply is not a tool result") from None
        if reply.is_error:
            raise await self._failure(reply.text, remote)
        return reply.for_caller(whole, tool, self._worker.name)

    async def apps(self, remote: Remote) -> list[str]:
        text = await self._wipe_call(remote, _APP_TOOL, action="list")
        try:
            listed = msgspec.json.decode(text.removeprefix("Installed apps:"), type=list[_App])
        except msgspec.DecodeError:
            raise Refusal("device_error", f"Worker '{self._worker.name}' gave no readable list of apps.") from None
        return [app.package_name for app in listed]

    async def remove_app(self, remote: Remote, app_id: str) -> None:
        # It also says "was not installed" when the driver failed to remove the app.
        if "was not installed" in await self._wipe_call(remote, _APP_TOOL, action="uninstall", id=app_id):
            answer = await self._wipe_call(remote, _APP_TOOL, action="is_installed", id=app_id)
            if not answer.endswith("is not installed."):
                raise Refusal("device_error", f"The device did not remove {app_id}.")

    async def clear_clipboard(self, remote: Remote) -> None:
        await self._wipe_call(remote, "appium_mobile_clipboard", action="set", content="")

    async def read_resource(self, uri: str) -> bytes:
        return bytes(await self._client.request("resources/read", {"uri": uri}, _QUERY_SECONDS, msgspec.Raw))

    async def exists(self, remote: Remote) -> bool:
        # Its list keeps a session that Appium has ended, and lacks one that it would restore from disk.
        try:
            reply = await self._run("appium_driver_settings", {"action": "get", "sessionId": remote.id}, _QUERY_SECONDS)
        except NotOffered:
            return remote.id in await self._sessions()
        return not (reply.is_error and SESSION_GONE.search(reply.text))

    async def find(self, marker: str) -> list[Remote] | None:
        """appium-mcp lists sessions without their capabilities."""
        return None

    async def attached_devices(self) -> list[dict[str, Any]]:
        """The phones and booted simulators on its host, as `devices` entries of the settings."""

        async def select_device(arguments: Arguments) -> str:
            return (await self._run(_SELECT_DEVICE, arguments, _QUERY_SECONDS)).text

        try:
            return await devices.attached_devices(select_device)
        except NotOffered:
            return []

    async def close(self) -> None:
        await self._client.close()

    async def _run(self, tool: str, arguments: Arguments, timeout: float) -> Reply:
        return await self._client.request("tools/call", {"name": tool, "arguments": arguments}, timeout, Reply)

    async def _succeed(self, tool: str, arguments: Arguments, remote: Remote | None, timeout: float) -> Reply:
        reply = await self._run(tool, arguments, timeout)
        if reply.is_error:
            raise await self._failure(reply.text, remote)
        return reply

    async def _failure(self, text: str, remote: Remote | None) -> Refusal:
        # Errors quote callers, and a lost session frees its device. So ask again, with no caller's text.
        if remote and SESSION_GONE.search(text) and not await self._may_exist(remote):
            return SessionLost(_DISCONNECT_HINT if UNKNOWN_SESSION in text else "")
        return refusal_for(text, self._worker)

    async def _wipe_call(self, remote: Remote, tool: str, **arguments: str) -> str:
        if remote.platform not in ("android", "ios"):
            raise Refusal("unsupported", "This works only on Android and iOS.")
        return (await self._succeed(tool, arguments | {"sessionId": remote.id}, remote, _WIPE_CALL_SECONDS)).text

    async def _may_exist(self, remote: Remote) -> bool:
        try:
            return await self.exists(remote)
        except Refusal:
            return True

    async def _screenshot(self, arguments: Arguments, remote: Remote, timeout: float) -> bytes:
        max_width = arguments.pop("maxWidth", None)
        reply = await self._succeed(SCREENSHOT_TOOL, arguments | {"returnRawBase64": True}, remote, timeout)
        if not (image := reply.image):
            raise Refusal("unsupported", f"Worker '{self._worker.name}' gave no image. Its appium-mcp needs an update.")
        window_width = None if arguments.get("elementUUID") else partial(self._window_width, remote)
        return await screenshot_result(image, max_width, window_width)

    async def _window_width(self, remote: Remote) -> float | None:
        if remote.platform == "android":
            return None
        reply = await self._succeed("appium_get_window_size", {"sessionId": remote.id}, remote, _QUERY_SECONDS)
        width = _WIDTH.match(reply.text)
        return float(width[1]) if width else None

    async def _listed(self, kind: str, field: str, named_by: str) -> list[dict[str, Any]]:
        listed = await self._client.listing(kind, field, _QUERY_SECONDS)
        return [entry for entry in listed if isinstance(entry.get(named_by), str)]

    async def _tools(self) -> list[dict[str, Any]]:
        tools = list(map(served_tool, await self._listed("tools", "tools", "name")))
        self._takes_session = {tool["name"]: "sessionId" in tool["inputSchema"]["properties"] for tool in tools}
        return tools

    async def _needs_session(self, tool: str) -> bool:
        if tool not in self._takes_session:
            await self._tools()
        return self._takes_session.get(tool, False)

    async def _manage(self, action: str, remote_id: str, timeout: float = _QUERY_SECONDS, **more: str) -> Reply:
        return await self._run(SESSION_TOOL, {"action": action, "sessionId": remote_id, **more}, timeout)

    async def _attach_from_appium(self, remote_id: str, platform: str) -> bool:
        if not self._server:
            return False
        capabilities = msgspec.json.encode({"platformName": platform} if platform else {}).decode()
        reply = await self._manage("attach", remote_id, _QUERY_SECONDS, capabilities=capabilities, **self._server)
        return not reply.is_error

    async def _sessions(self) -> dict[str, dict[str, str]]:
        """Every session that it holds, with the capabilities that its list shows."""
        reply = await self._succeed(SESSION_TOOL, {"action": "list"}, None, _QUERY_SECONDS)
        return {
            remote_id: {
                name: value
                for name, value in zip(("platformName", "appium:deviceName"), shown, strict=True)
                if value not in ("", "null")
            }
            for remote_id, *shown in _LISTED.findall(reply.text)
        }


def _without_nulls(arguments: Arguments) -> Arguments:
    """appium-mcp refuses null for an optional argument."""
    return {name: value for name, value in arguments.items() if value is not None}


def _require_one_segment(name: str, value: str) -> None:
    if _LEAVES_ITS_SEGMENT.search(value):
        raise Refusal("invalid_argument", f"{name} {quoted(value)} is not valid: it must not look like a path or URL.")
