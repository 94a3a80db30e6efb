"""Whether the store answers. It is asked in the background, so that a scrape never waits for it."""

import asyncio
import time

from prometheus_client import Gauge

from devicegate.store.interface import Store, StoreUnavailable
from devicegate.tasks import Tasks

_PAUSE_SECONDS = 1
_PATIENCE_SECONDS = 3


def watch_store(store: Store, tasks: Tasks) -> None:
    up = Gauge("devicegate_store_up", "1 if the store answered the last read.")
    took = Gauge("devicegate_store_ping_seconds", "How long that read took.")
    # It has just been opened.
    up.set(1)

    async def ping() -> None:
        began = time.perf_counter()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await store.get("ping")
            up.set(1)
        except (StoreUnavailable, TimeoutError):
            up.set(0)
        took.set(time.perf_counter() - began)

    tasks.repeat(ping, lambda: _PAUSE_SECONDS)
