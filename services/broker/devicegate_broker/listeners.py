"""Word that a record has changed, whichever Broker changed it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from devicegate.store import Store


class Listeners:
    """A listener may be woken when nothing has changed, so it reads the record for itself."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._events: dict[str, set[asyncio.Event]] = {}
        self._heard: dict[str, bytes | None] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._events

    @contextmanager
    def listening(self, key: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        self._events.setdefault(key, set()).add(event)
        try:
            yield event
        finally:
            self._events[key].discard(event)
            if not self._events[key]:
                del self._events[key]
                self._heard.pop(key, None)

    def announce(self, key: str, stored: bytes | None) -> None:
        """For a change made here, so that its listeners need not wait for the next poll."""
        if key in self._events:
            self._heard[key] = stored
            for event in self._events[key]:
                event.set()

    async def poll(self) -> None:
        """One read for all listeners, however many wait on each record."""
        keys = list(self._events)
        for key, stored in zip(keys, await self._store.get_many(keys) if keys else (), strict=True):
            if key not in self._heard or self._heard[key] != stored:
                self.announce(key, stored)
