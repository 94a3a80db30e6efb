"""What AuthZ and the Broker need from a store: records, scored indexes, guarded commits and rate counters."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from devicegate.refusal import Refusal

# Raise it with any change to a key or a record that an earlier release has written, and add the migration.
FORMAT_VERSION = 1


class StoreUnavailable(Refusal):
    """After this from a commit, the commit may or may not have been applied."""

    def __init__(self) -> None:
        super().__init__("unavailable", "The gateway's store is not answering. Try again in a few seconds.")


class Expect(NamedTuple):
    """Guard: the record has this value. None means that it does not exist."""

    key: str
    value: bytes | None


class Room(NamedTuple):
    """Guard: the set has fewer than `limit` live members, or already has this one."""

    name: str
    member: str
    limit: int


class Put(NamedTuple):
    key: str
    value: bytes
    # On the store's clock. Zero keeps the record until it is deleted.
    ttl_ms: int = 0


class Delete(NamedTuple):
    key: str


class Add(NamedTuple):
    """Put a member into an index, or move it."""

    name: str
    member: str
    score: float


class Hold(NamedTuple):
    """Put a member into a set that `Room` guards. It lapses on the store's clock; zero means never."""

    name: str
    member: str
    ttl_ms: int


class Remove(NamedTuple):
    name: str
    member: str


Step = Expect | Room | Put | Delete | Add | Hold | Remove


class Charge(NamedTuple):
    """A cost against one counter. A window starts with its first charge."""

    key: str
    limit: int
    window_ms: int
    cost: int


class Store(Protocol):
    """Every method may raise `StoreUnavailable`."""

    async def get(self, key: str) -> bytes | None: ...

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]: ...

    async def members(self, name: str, upto: float = float("inf"), limit: int = -1) -> list[tuple[str, float]]:
        """Members of an index with their scores, lowest first, as far as the score `upto`."""

    async def commit(self, steps: Sequence[Step], replicated: bool = False) -> Step | None:
        """Check every guard, then apply every write, all at once. Gives the first guard that failed.

        With `replicated`, it also waits for a replica where the store has one.
        """

    async def charge(self, groups: list[tuple[Charge, ...]]) -> list[int]:
        """Apply each group whole or not at all, in order. Gives 0 for each that passed, else the ms to wait."""

    async def weaknesses(self) -> list[str]:
        """Ways in which it is set up to lose data, each with its remedy."""

    async def close(self) -> None: ...
