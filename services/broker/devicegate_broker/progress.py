"""Word from a call that is still under way, for a caller who asked for it."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar

# A call that is over quickly sends none.
_FIRST_SECONDS, _REPEAT_SECONDS = 0.5, 2


class Reporter:
    def __init__(self, send: Callable[..., None]) -> None:
        self.send = send
        self._waiting_for = ""
        self._timer: asyncio.TimerHandle | None = None

    def waiting_for(self, message: str) -> None:
        """It is repeated until the call ends, which also keeps a client's own timeout from running out."""
        self._waiting_for = message
        self._timer = self._timer or asyncio.get_running_loop().call_later(_FIRST_SECONDS, self._repeat)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _repeat(self) -> None:
        self.send(message=self._waiting_for)
        self._timer = asyncio.get_running_loop().call_later(_REPEAT_SECONDS, self._repeat)


current: ContextVar[Reporter | None] = ContextVar("progress_reporter", default=None)


def waiting_for(message: str) -> None:
    if reporter := current.get():
        reporter.waiting_for(message)
