"""Durable state, shared by every replica."""

from pathlib import Path

from devicegate.settings import Settings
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


async def open_store(settings: Settings, state_dir: Path) -> Store:
    return SqliteStore(state_dir)
