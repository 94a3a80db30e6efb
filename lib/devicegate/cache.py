"""A bounded cache whose entries lapse."""

import time
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Cache(Generic[K, V]):
    """Two generations, so that making room costs nothing per call."""

    def __init__(self, size: int) -> None:
        self._size = size // 2
        self._new: dict[K, tuple[V, float]] = {}
        self._old: dict[K, tuple[V, float]] = {}

    def get(self, key: K) -> V | None:
        entry = self._new.get(key) or self._old.get(key)
        return entry[0] if entry is not None and entry[1] > time.monotonic() else None

    def put(self, key: K, value: V, until: float) -> None:
        """`until` is on the monotonic clock. Count it from before the read, so that a slow read is not kept longer."""
        if len(self._new) >= self._size:
            self._old, self._new = self._new, {}
        self._new[key] = (value, until)

    def drop(self, key: K) -> None:
        self._new.pop(key, None)
        self._old.pop(key, None)
