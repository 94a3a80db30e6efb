"""A worker's error text, without what a caller must not learn about the farm."""

import base64
import os
import re

from yarl import URL

from devicegate import settings

MAX_MESSAGE_CHARS = 600
# Only this much is looked at, so no pattern below can be made slow.
_READ_CHARS = 4000
# A shorter login would match ordinary words. Inside a URL it goes whatever its length.
_MIN_SECRET_CHARS = 4

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}m")
_TRACE = re.compile(
    r"\n[ \t]{1,16}at \S|\\n(?: {1,16}|\\t)at \S|\nat [\w$.<>]{1,200} ?\(|[ \t]{4}at \S|\tat \S"
    r"|Traceback \(most recent call last\)|(?i:stack ?trace)\"?:|\b(?:Build|Host|System|Driver) info:"
)
_URL = re.compile(r"(?<![a-z])([a-z][a-z0-9+]{1,15})://([^\s\"<>`]*)", re.IGNORECASE)
_CLOSING = "'.,;:)]}"
_HOST_AND_PORT = re.compile(
    r"(?<![\w.-])(?:"
    r"\d{1,3}(?:\.\d{1,3}){3}(?::\d{1,5})?(?!\.?\d)"
    r"|(?:\[[0-9a-f]{0,4}:[0-9a-f:.]{1,45}\]|::1|[a-z][\w.-]{0,252}+):\d{2,5}\b"
    r")",
    re.IGNORECASE,
)
# Paths on a phone and absolute XPath expressions are the caller's own. Any other path is taken for the worker's.
_CALLERS_ROOTS = (
    "sdcard|storage|system|data/(?:local|data|app|user)|hierarchy|AppiumAUT|XCUIElementTypeApplication|html"
)
_PATH_START = rf"(?:/(?!(?:{_CALLERS_ROOTS})/)[\w.-]{{1,255}}+/|~/|[A-Za-z]:[\\/]|\\\\\w)"
_DISK_PATH = re.compile(
    rf"(?<=['\"]){_PATH_START}[^'\"\n]{{0,500}}+(?=['\"])|(?<![\w/.\])*>-]){_PATH_START}[^\s'\",;)]*"
)
_PRIVATE_NAME = re.compile(r"[^.]*|[\d.]*|.*\.(?:local|localhost|localdomain|internal|lan|corp|svc)|.*:.*")


def public_message(text: str, worker: settings.Worker) -> str:
    """One short line. It keeps what helps a caller: the cause, selectors, and public URLs without their query."""
    if len(text) > _READ_CHARS:
        # The last word may be half of a secret, which nothing below would recognise.
        text = text[: max(text.rfind(" ", 0, _READ_CHARS), MAX_MESSAGE_CHARS)] + " …"
    text = _COLOUR.sub("", text)
    if trace := _TRACE.search(text):
        text = text[: trace.start()]

    addresses = [URL(address) for address in (worker.url, worker.appium_url) if address]
    hosts = {address.host.lower() for address in addresses if address.host}
    text = _URL.sub(lambda match: _public_url(match, hosts), text)
    for secret in sorted(_secrets(addresses, worker), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "<hidden>", text)
    text = _DISK_PATH.sub("<path>", text)
    text = _HOST_AND_PORT.sub("<address>", text)
    for host in hosts:
        # A host may be called `appium`, which also starts capability names.
        text = re.sub(rf"(?<![\w.-]){re.escape(host)}(?![\w-]|[:.]\w)", "<address>", text)

    text = " ".join(text.split())
    if len(text) > MAX_MESSAGE_CHARS:
        return text[: MAX_MESSAGE_CHARS - 1] + "…"
    return text or "The worker gave no reason."


def _public_url(match: re.Match[str], worker_hosts: set[str]) -> str:
    scheme, rest = match[1], match[2].rstrip(_CLOSING)
    closing = match[2][len(rest) :]
    if scheme.lower() == "file":
        return "<path>" + closing
    place = re.split(r"[?#]", rest, maxsplit=1)[0]
    authority, slash, path = place.partition("/")
    host = authority.rpartition("@")[2]
    is_web = scheme.lower() in ("http", "https", "ws", "wss")
    if host.lower() in worker_hosts or ":" in host or (is_web and _PRIVATE_NAME.fullmatch(host.lower())):
        return "<address>" + closing
    return f"{scheme}://{host}{slash}{path}{closing}"


def _secrets(addresses: list[URL], worker: settings.Worker) -> set[str]:
    found: set[str | None] = set()
    for address in addresses:
        found |= {address.user, address.raw_user, address.password, address.raw_password, *address.query.values()}
        if address.user:
            found.add(base64.b64encode(f"{address.user}:{address.password or ''}".encode()).decode())
    if worker.authorization_env:
        found.add(os.environ.get(worker.authorization_env, "").strip().rpartition(" ")[2])
    return {secret for secret in found if secret and len(secret) >= _MIN_SECRET_CHARS}
