"""How a client follows a call that may wait for a device or a turn: by progress, and by cancelling it."""

import itertools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from devicegate_edge.jsonrpc import Message, encode

WAITING_TOOLS = frozenset({"appium_session_management", "assistant"})

# Set by a transport that can send a notification ahead of the answer.
notifier: ContextVar[Callable[[bytes], None] | None] = ContextVar("notifier", default=None)


class Following(NamedTuple):
    address: str
    progress: Callable[[str], None] | None


def call_address(headers: Mapping[str, str], request_id: object) -> str:
    """Clients that share a key also share request ids, so the session id that we gave each one tells them apart.

    Without one, a call has no address, and only hanging up cancels it.
    """
    session = headers.get("Mcp-Session-Id", "")[:64].encode(errors="replace").decode()
    return f"{session} {encode(request_id).decode()[:256]}" if session else ""


def follow(message: Message, headers: Mapping[str, str], modern: bool) -> Following:
    """Since 2026-07-28 a client cancels by hanging up, so there the call needs no address."""
    meta: Any = message.params.get("_meta")
    token, notify, count = meta.get("progressToken") if type(meta) is dict else None, notifier.get(), itertools.count(1)

    def progress(text: str) -> None:
        params = {"progressToken": token, "progress": next(count), "message": text}
        if notify:
            notify(encode({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}))

    wanted = notify is not None and type(token) in (str, int)
    return Following("" if modern else call_address(headers, message.id), progress if wanted else None)
