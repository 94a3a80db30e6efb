"""A failed WebDriver reply as a reason code and a next step."""

import re

import msgspec

from devicegate import settings
from devicegate.refusal import Code, Refusal
from devicegate_broker.workers.interface import FateUnknown, NotSent, SessionLost
from devicegate_broker.workers.messages import public_message

_LOOK_FIRST = "Look at the screen before trying again."
_UNSUPPORTED: tuple[Code, str] = ("unsupported", "This device's driver cannot do that.")
_ADVICE: dict[str, tuple[Code, str]] = {
    "no such element": ("not_found", "Read appium_get_page_source for what is on the screen, or scroll."),
    "stale element reference": ("stale_element", "The screen has changed. Find the element again."),
    "no such alert": ("not_found", "No alert is open."),
    "no such context": ("not_found", "List the contexts first."),
    "no such window": ("not_found", "List the contexts, and switch to one that exists."),
    "invalid argument": ("invalid_argument", "Correct the arguments."),
    "invalid selector": ("invalid_argument", "Correct the selector, or use another strategy."),
    "invalid coordinates": ("invalid_argument", "Stay within the size that appium_get_window_size gives."),
    "move target out of bounds": ("invalid_argument", "Stay within the size that appium_get_window_size gives."),
    "element not interactable": ("device_error", "Check that the element is visible, enabled and of the right kind."),
    "invalid element state": ("device_error", "Check that the element is visible, enabled and of the right kind."),
    "element click intercepted": ("device_error", "Something covers the element. Dismiss that first."),
    "unexpected alert open": ("device_error", "Accept or dismiss the alert first."),
    "session not created": ("device_error", "Check the capabilities and the app, then create again."),
    "timeout": ("timeout", _LOOK_FIRST),
    "script timeout": ("timeout", _LOOK_FIRST),
    "unknown command": _UNSUPPORTED,
    "unknown method": _UNSUPPORTED,
    "unsupported operation": _UNSUPPORTED,
}
# Selenium Grid does not always give these the W3C code. Anchored, because later text may be a caller's.
_GRID_LOST = re.compile(
    r"(?:[\w.]+Exception: )?(?:Unable to execute request for an existing session: )?"
    r"(?:Unable to find session with ID|Cannot find session with id)"
)
# XCUITest reports a limit of the kind of device as an unknown error.
_OTHER_KIND_OF_DEVICE = re.compile(r"can only be performed on (?:Simulator|a real device)\.?$")
_PROXY_STATUSES = (502, 503, 504)


class _Error(msgspec.Struct):
    error: str
    message: str | None = None


class _Reply(msgspec.Struct):
    value: _Error


class DriverRefusal(Refusal):
    """The driver itself said no. `error` is its W3C error code."""

    def __init__(self, error: str, message: str) -> None:
        code, advice = _ADVICE.get(error, ("device_error", _LOOK_FIRST))
        if error == "unknown error" and _OTHER_KIND_OF_DEVICE.search(message):
            code, advice = _UNSUPPORTED
        super().__init__(code, f"{message}{'' if message.endswith(('.', '?', '!', '…')) else '.'} {advice}")
        self.error = error


def refusal_for(status: int, body: bytes, worker: settings.Worker) -> Refusal:
    if status in (401, 403, 407):
        return NotSent(worker.name, "it refuses the gateway's login, which an operator must correct")
    if status in _PROXY_STATUSES:
        return FateUnknown(worker.name, f"a proxy before it said HTTP {status}")
    try:
        failure = msgspec.json.decode(body, type=_Reply).value
    except (ValueError, RecursionError):
        if status >= 500:
            return FateUnknown(worker.name, f"HTTP {status}, and not from WebDriver")
        if status == 413:
            return Refusal("too_large", f"The request is more than worker '{worker.name}' accepts. Send less.")
        return NotSent(worker.name, f"HTTP {status}, and not from WebDriver")
    if failure.error == "invalid session id" or _GRID_LOST.match(failure.message or ""):
        return SessionLost()
    return DriverRefusal(failure.error, public_message(failure.message or failure.error, worker))
