"""Durable state, shared by every replica."""

import asyncio
import os
import time
from pathlib import Path

from devicegate.errors import StartupError
from devicegate.settings import Settings
from devicegate.settings.environment import STORE_PASSWORD, unquoted
from devicegate.store.interface import (
    Add,
    Charge,
    Delete,
    Expect,
    Hold,
    Put,
    Remove,
    Room,
    Step,
    Store,
    StoreUnavailable,
)
from devicegate.store.sqlite import SqliteStore

__all__ = [
    "Add",
    "Charge",
    "Delete",
    "Expect",
    "Hold",
    "Put",
    "Remove",
    "Room",
    "Step",
    "Store",
    "StoreUnavailable",
    "open_store",
]


async def open_store(settings: Settings, state_dir: Path, patience_seconds: float = 0) -> Store:
    """With patience, a store that is starting at the same time as we are is waited for."""
    if settings.store is None:
        return SqliteStore(state_dir)
    # The client takes long to import, and one machine does without it.
    from devicegate.store.valkey import ValkeyStore

    store = ValkeyStore(settings.store, unquoted(os.environ.get(STORE_PASSWORD, "")))
    deadline = time.monotonic() + patience_seconds
    while True:
        try:
            await store.open()
            return store
        except StartupError:
            if time.monotonic() >= deadline:
                await store.close()
                raise
        await asyncio.sleep(0.25)
