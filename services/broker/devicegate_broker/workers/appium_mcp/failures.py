"""appium-mcp reports failures as prose. This reads a reason code out of it."""

import re

from devicegate import settings
from devicegate.refusal import Code, Refusal
from devicegate_broker.workers.interface import FateUnknown, NotSent
from devicegate_broker.workers.messages import public_message

UNKNOWN_SESSION = "No active driver session"
# Said by appium-mcp or by the Appium behind it. Errors quote the caller too, so a match alone proves nothing.
SESSION_GONE = re.compile(
    rf"{UNKNOWN_SESSION}|invalid session id|session is either terminated or not started|NoSuchDriver", re.IGNORECASE
)

_SERVER_URL = re.compile(r'\s*remoteServerUrl=".*"\.?')
_NO_CONNECTION = re.compile(r"ECONNREFUSED|ENOTFOUND|EAI_AGAIN|EHOSTUNREACH|Unable to connect to \"")
_BROKEN_CONNECTION = re.compile(
    r"UND_ERR_(SOCKET|HEADERS_TIMEOUT|BODY_TIMEOUT)|aborted due to timeout|Request timed out"
    r"|error code (ECONNRESET|EPIPE|ETIMEDOUT)"
)
_CODES: tuple[tuple[Code, re.Pattern[str]], ...] = (
    ("stale_element", re.compile(r"(?i)stale element|no longer attached|not present in the cache|in DOM anymore")),
    ("not_found", re.compile(r"(?i)no such (element|alert|context)|could not be located|not found|No installed app")),
    ("not_found", re.compile(r"modal dialog when one was not open")),
    ("invalid_argument", re.compile(r"(?i)invalid (selector|argument)|\bis required|\brequires\b|must (be|not)")),
    (
        "unsupported",
        re.compile(
            r"(?i)-only\b|unsupported|not supported|not (yet )?(been )?implemented|can only be performed on"
            r"|unknown (mobile )?(command|method)"
        ),
    ),
    ("timeout", re.compile(r"(?i)timed out")),
)


def refusal_for(text: str, worker: settings.Worker) -> Refusal:
    if worker.appium_url:
        text = _SERVER_URL.sub("", text).replace(worker.appium_url, "its Appium server")
    code = next((code for code, pattern in _CODES if pattern.search(text)), None)
    if code is None and _BROKEN_CONNECTION.search(text):
        return FateUnknown(worker.name, "it lost its connection to Appium")
    return Refusal(code or "device_error", public_message(text, worker))


def create_refusal_for(text: str, worker: settings.Worker) -> Refusal:
    if worker.appium_url and _BROKEN_CONNECTION.search(text):
        return FateUnknown(worker.name, "it lost its connection to Appium")
    if worker.appium_url and _NO_CONNECTION.search(text) and "proxy" not in text.lower():
        return NotSent(worker.name, "its Appium server accepts no connection")
    if text.startswith("platform=general requires"):
        return Refusal("unsupported", f"Worker '{worker.name}' runs only Android and iOS until it has an appiumUrl.")
    if text.startswith("Invalid remoteServerUrl"):
        return NotSent(worker.name, "it does not allow its appiumUrl")
    return Refusal("device_error", refusal_for(text, worker).message)
