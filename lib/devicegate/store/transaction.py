"""Read, decide, write: applied only if nothing that was read has changed, and tried again if it has."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from devicegate.store.interface import Expect, Put, Step, Store, StoreUnavailable

T = TypeVar("T")

_ATTEMPTS = 30


class Transaction:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.guards: list[Step] = []
        self.writes: list[Step] = []
        self.replicated = False

    async def read(self, key: str, kind: type[T]) -> T | None:
        stored = await self.read_raw(key)
        return None if stored is None else msgspec.json.decode(stored, type=kind)

    async def read_raw(self, key: str) -> bytes | None:
        stored = await self._store.get(key)
        self.guards.append(Expect(key, stored))
        return stored

    def put(self, key: str, value: object, ttl_seconds: float = 0) -> None:
        self.writes.append(Put(key, msgspec.json.encode(value), round(ttl_seconds * 1000)))

    def do(self, *writes: Step) -> None:
        self.writes += writes


async def transact(store: Store, body: Callable[[Transaction], Awaitable[T]]) -> T:
    """`body` may run several times, so it must touch nothing but the transaction."""
    for attempt in range(_ATTEMPTS):
        transaction = Transaction(store)
        result = await body(transaction)
        steps = [*transaction.guards, *transaction.writes]
        if not transaction.writes or await store.commit(steps, transaction.replicated) is None:
            return result
        await asyncio.sleep(random.random() * 0.003 * attempt)
    raise StoreUnavailable


async def read(store: Store, key: str, kind: type[T]) -> T | None:
    stored = await store.get(key)
    return None if stored is None else msgspec.json.decode(stored, type=kind)


async def read_many(store: Store, keys: list[str], kind: type[T]) -> list[T | None]:
    found = await store.get_many(keys) if keys else []
    return [None if stored is None else msgspec.json.decode(stored, type=kind) for stored in found]
