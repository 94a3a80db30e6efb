"""One session's WebDriver commands, for the length of one tool call."""

from typing import Any, NamedTuple, TypeVar

import msgspec

from devicegate.refusal import Refusal
from devicegate_broker.workers.appium.client import Client, segment
from devicegate_broker.workers.interface import FateUnknown, Remote

T = TypeVar("T")


class Point(NamedTuple):
    x: int
    y: int


class Rect(msgspec.Struct):
    width: float
    height: float
    x: float = 0
    y: float = 0


class _Reference(msgspec.Struct):
    w3c: str | int | None = msgspec.field(name="element-6066-11e4-a52e-4f735466cecf", default=None)
    legacy: str | int | None = msgspec.field(name="ELEMENT", default=None)


def session_path(remote_id: str) -> str:
    return "/session/" + segment(remote_id, "sessionId")


def element_path(element_id: str) -> str:
    return "/element/" + segment(element_id, "elementUUID")


def _script(command: str, arguments: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if value is not None}
    return {"script": f"mobile: {command}", "args": [given]}


class Driver:
    """Paths follow `/session/<id>`. A caller's text goes into one only through `segment` or `element_path`."""

    def __init__(self, client: Client, remote: Remote, timeout: float) -> None:
        self.platform = remote.platform
        self.app_id = remote.app_id
        self._client = client
        self._session = session_path(remote.id)
        self._timeout = timeout
        self._acted = False

    def choose(self, android: T, ios: T) -> T:
        if self.platform not in ("android", "ios", "tvos"):
            raise Refusal("unsupported", "This works only on Android and iOS.")
        return android if self.platform == "android" else ios

    async def get(self, path: str, shape: type[T]) -> T:
        return self._client.decode(await self.send("GET", path, None, acts=False), shape)

    async def post(self, path: str, body: object = None, *, acts: bool = True) -> Any:
        return self._client.decode(await self.send("POST", path, body or {}, acts=acts), object)

    async def execute(self, command: str, arguments: dict[str, Any] | None = None, *, acts: bool = True) -> Any:
        """Run `mobile: <command>`. Arguments that are None are left out."""
        return await self.post("/execute/sync", _script(command, arguments or {}), acts=acts)

    async def query(self, command: str, arguments: dict[str, Any], shape: type[T]) -> T:
        """Like `execute`, for a command that only reads."""
        value = await self.send("POST", "/execute/sync", _script(command, arguments), acts=False)
        return self._client.decode(value, shape)

    async def send(self, method: str, path: str, body: object, *, acts: bool) -> msgspec.Raw:
        """The reply's value as JSON."""
        try:
            value = await self._client.send(method, self._session + path, body, self._timeout, acts)
        except Refusal as refusal:
            # "Try again" would repeat the steps of this tool that have already happened.
            if self._acted and refusal.code == "unavailable":
                raise FateUnknown(self._client.name, "it stopped partway") from None
            raise
        self._acted |= acts
        return value

    async def find(self, strategy: str, selector: str) -> str:
        return self.element_id(await self.send("POST", "/element", {"using": strategy, "value": selector}, acts=False))

    def element_id(self, value: msgspec.Raw) -> str:
        reference = self._client.decode(value, _Reference)
        found = reference.legacy if reference.w3c is None else reference.w3c
        if found is None:
            raise Refusal("not_found", "The driver named no element. Read appium_get_page_source.")
        return str(found)

    async def window(self) -> Rect:
        return await self.get("/window/rect", Rect)

    async def perform(self, *sources: dict[str, Any]) -> None:
        await self.post("/actions", {"actions": sources})
