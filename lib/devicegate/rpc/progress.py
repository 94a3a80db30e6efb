"""Word from a call that is still waiting, carried over its stream."""

from collections.abc import Callable
from contextvars import ContextVar

# On the calling side: told each message of the call that is made in this context.
listener: ContextVar[Callable[[str], None] | None] = ContextVar("progress_listener", default=None)
# On the serving side, for a call that asked for progress: what it is waiting for now.
status: ContextVar[list[str] | None] = ContextVar("progress_status", default=None)


def waiting_for(message: str) -> None:
    if (current := status.get()) is not None:
        current[:] = [message]
