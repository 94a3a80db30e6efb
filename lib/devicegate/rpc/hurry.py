"""Lets a long wait end early, because the edge that is waiting or this service itself is about to stop."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Hurry:
    def __init__(self) -> None:
        self.now = False
        self._waits: set[asyncio.Event] = set()

    def begin(self) -> None:
        self.now = True
        for wake in self._waits:
            wake.set()

    @contextmanager
    def waking(self, wake: asyncio.Event) -> Iterator["Hurry"]:
        self._waits.add(wake)
        try:
            yield self
        finally:
            self._waits.discard(wake)


# Calls that came over one stream share one. A unary call has the default, and so runs its full time.
current: ContextVar[Hurry] = ContextVar("hurry", default=Hurry())  # noqa: B039
