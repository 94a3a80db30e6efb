"""When each key was last used, to within a few minutes. It is written apart from the calls."""

import itertools
import time

import msgspec

from devicegate.store import Put, Store

FLUSH_SECONDS = 1
_PRECISION_SECONDS = 300
_PER_FLUSH = 200
_KEPT_MS = 400 * 86400 * 1000


def last_use_record(key_id: str) -> str:
    return f"used/{key_id}"


class LastUse:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._noted: dict[str, float] = {}
        self._unwritten: dict[str, float] = {}

    def note(self, key_id: str) -> None:
        now = time.time()
        if now - self._noted.get(key_id, 0) > _PRECISION_SECONDS or key_id in self._unwritten:
            self._noted[key_id] = self._unwritten[key_id] = now

    async def flush(self) -> None:
        batch = list(itertools.islice(self._unwritten.items(), _PER_FLUSH))
        if batch:
            await self._store.commit(
                [Put(last_use_record(key), msgspec.json.encode(at), _KEPT_MS) for key, at in batch]
            )
        for key_id, _ in batch:
            del self._unwritten[key_id]
