"""How a client follows a call: by its progress, and by cancelling a wait for a device or a turn."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from devicegate.broker.v1.broker_pb2 import Progress
from devicegate_edge.jsonrpc import Message, encode

_WAITING_TOOLS = frozenset({"appium_session_management", "assistant"})

# Set by a transport that can send a notification ahead of the answer.
notifier: ContextVar[Callable[[bytes], None] | None] = ContextVar("notifier", default=None)


class Following(NamedTuple):
    address: str
    progress: Callable[[Progress], None] | None


def call_address(headers: Mapping[str, str], request_id: object) -> str:
    """Clients that share a key also share request ids, so the session id that we gave each one tells them apart.

    Without one, a call has no address, and only hanging up cancels it.
    """
    session = headers.get("Mcp-Session-Id", "")[:64].encode(errors="replace").decode()
    return f"{session} {encode(request_id).decode()[:256]}" if session else ""


def follow(message: Message, headers: Mapping[str, str], modern: bool) -> Following | None:
    """Since 2026-07-28 a client cancels by hanging up, so there the call needs no address."""
    meta: Any = message.params.get("_meta")
    token, notify = meta.get("progressToken") if type(meta) is dict else None, notifier.get()
    progress = _notifying(notify, token) if notify and type(token) in (str, int) else None
    address = call_address(headers, message.id) if message.params["name"] in _WAITING_TOOLS and not modern else ""
    return Following(address, progress) if address or progress else None


def _notifying(notify: Callable[[bytes], None], token: object) -> Callable[[Progress], None]:
    last = float("-inf")

    def tell(progress: Progress) -> None:
        """MCP wants each value to be above the last. A wait has no measure, so its notices are counted."""
        nonlocal last
        done = progress.done if progress.HasField("done") else max(last, 0) + 1
        if done > last:
            last = done
            params = {"progressToken": token, "progress": done}
            params |= {"total": progress.total} if progress.HasField("total") else {}
            params |= {"message": progress.message} if progress.message else {}
            notify(encode({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}))

    return tell
