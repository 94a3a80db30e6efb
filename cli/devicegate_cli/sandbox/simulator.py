"""WebDriver sessions on simulated phones."""

import math
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from devicegate_cli.sandbox import mobile
from devicegate_cli.sandbox.phone import NOTES_APP, Phone, PhoneSpec, WebDriverError, Widget

ELEMENT_KEY = "element-6066-11e4-a52e-4f735466cecf"
_DEFAULT_COMMAND_TIMEOUT = 60
# A finger that moves further than this, in points, swipes and does not tap.
_TAP_SLOP = 10


@dataclass
class Session:
    id: str
    phone: Phone
    # Without the `appium:` prefix, as Appium reports them.
    capabilities: dict[str, Any]
    # Seconds, or 0 for never.
    command_timeout: float
    created_ms: int
    last_command: float

    def reference(self, widget: Widget) -> dict[str, str]:
        element_id = f"{self.phone.visit:08d}-{widget.name}"
        return {ELEMENT_KEY: element_id, "ELEMENT": element_id}

    def widget(self, element_id: str) -> Widget:
        visit, _, name = element_id.partition("-")
        if len(visit) != 8 or not visit.isdecimal():
            raise WebDriverError("no such element", f"The element '{element_id}' is not known")
        for widget in self.phone.widgets():
            if widget.name == name and int(visit) == self.phone.visit:
                return widget
        raise WebDriverError("stale element reference", f"The element '{element_id}' is no longer on the screen")

    def perform(self, sources: list[dict[str, Any]]) -> None:
        """W3C actions, one source after the other. Pauses take no time."""
        for source in sources:
            at: tuple[float, float] = (0, 0)
            pressed_at = None
            for action in source["actions"]:
                match action["type"]:
                    case "keyDown":
                        self.phone.type(action["value"])
                    case "pointerMove":
                        at = self._target(action, at)
                    case "pointerDown":
                        pressed_at = at
                    case "pointerUp" | "pointerCancel" as ending:
                        stayed = pressed_at and math.dist(pressed_at, at) <= _TAP_SLOP * self.phone.taps_per_point
                        if stayed and ending == "pointerUp":
                            self.phone.tap_at(*at)
                        pressed_at = None

    def _target(self, move: dict[str, Any], at: tuple[float, float]) -> tuple[float, float]:
        origin = move.get("origin", "viewport")
        if isinstance(origin, dict):
            box = self.phone.rect(self.widget(origin[ELEMENT_KEY]).box)
            at = (box.x + box.width / 2, box.y + box.height / 2)
        elif origin != "pointer":
            at = (0, 0)
        x, y = at[0] + move.get("x", 0), at[1] + move.get("y", 0)
        screen = self.phone.rect(self.phone.screen)
        if not (0 <= x <= screen.width and 0 <= y <= screen.height):
            raise WebDriverError("move target out of bounds", f"({x}, {y}) is outside {screen.width}x{screen.height}")
        return x, y


class Simulator:
    """Like Appium, it does not stop a second session on a phone that is named by its udid."""

    def __init__(self, phones: Iterable[PhoneSpec], clock: Callable[[], float] = time.monotonic) -> None:
        self.phones = {spec.udid: Phone(spec) for spec in phones}
        self.session_discovery = True
        self.clock = clock
        self._sessions: dict[str, Session] = {}

    def sessions(self) -> list[Session]:
        return [session for session in list(self._sessions.values()) if not self._expire(session)]

    def use(self, session_id: str) -> Session:
        session = self._sessions.get(session_id)
        if session is None or self._expire(session):
            raise WebDriverError("invalid session id", "A session is either terminated or not started")
        session.last_command = self.clock()
        return session

    def create(self, requested: dict[str, Any]) -> Session:
        capabilities = {name.removeprefix("appium:"): value for name, value in requested.items()}
        capabilities |= capabilities.pop("options", {})
        command_timeout = float(capabilities.get("newCommandTimeout", _DEFAULT_COMMAND_TIMEOUT))
        phone = self._choose(str(capabilities.get("platformName", "")).lower(), capabilities.get("udid"))
        if not capabilities.get("noReset"):
            phone.reset_app()
        app_id = mobile.install(phone, capabilities["app"]) if capabilities.get("app") else NOTES_APP
        capabilities.setdefault("appPackage" if phone.android else "bundleId", app_id)
        capabilities |= {"udid": phone.spec.udid, "deviceName": phone.spec.name, "platformVersion": phone.spec.version}
        session = Session(
            str(uuid.uuid4()), phone, capabilities, command_timeout, time.time_ns() // 10**6, self.clock()
        )
        self._sessions[session.id] = session
        return session

    def delete(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)

    def _choose(self, platform: str, udid: str | None) -> Phone:
        busy = set() if udid else {session.phone.spec.udid for session in self.sessions()}
        for candidate, phone in self.phones.items():
            if phone.spec.platform == platform and udid in (None, candidate) and candidate not in busy:
                return phone
        wanted = f"with the udid '{udid}' is connected" if udid else "is free"
        raise WebDriverError("session not created", f"No '{platform}' device {wanted}")

    def _expire(self, session: Session) -> bool:
        expired = 0 < session.command_timeout < self.clock() - session.last_command
        if expired:
            self.delete(session.id)
        return expired
