"""Short leases that say "a live Broker is on this". They lapse on the store's clock."""

import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from devicegate.store import Delete, Expect, Put, Step, Store, StoreUnavailable

LEASE_SECONDS = 3.0
RENEW_SECONDS = 0.75


class Lease:
    """The token is new for each taking, and a renewal needs it. So a lease that lapsed is lost for good."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.key = f"lease/{name}"
        self.token = secrets.token_hex(8).encode()
        self.until = time.monotonic() + LEASE_SECONDS

    @property
    def held(self) -> bool:
        """Counted from before the write, so this turns false no later than the store forgets the lease."""
        return time.monotonic() < self.until

    def guard(self) -> Step:
        return Expect(self.key, self.token)

    def write(self) -> Step:
        return Put(self.key, self.token, round(LEASE_SECONDS * 1000))


class Leases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: set[Lease] = set()

    async def take(self, name: str) -> Lease | None:
        lease = Lease(name)
        claim = [Expect(lease.key, None), lease.write()]
        if await self._store.get(lease.key) or await self._store.commit(claim, replicated=True):
            return None
        self._kept.add(lease)
        return lease

    async def give_up(self, lease: Lease) -> None:
        self._kept.discard(lease)
        lease.until = 0
        with suppress(StoreUnavailable):
            await self._store.commit([lease.guard(), Delete(lease.key)])

    @asynccontextmanager
    async def keeping(self, lease: Lease) -> AsyncIterator[None]:
        """Renew a lease until the block ends. It must be in the store already, or a renewal would count it lost."""
        self._kept.add(lease)
        try:
            yield
        finally:
            await self.give_up(lease)

    async def renew(self) -> None:
        """All of them in one commit."""
        while leases := {lease.guard(): lease for lease in self._kept}:
            began = time.monotonic()
            lost = await self._store.commit([*leases, *(lease.write() for lease in leases.values())])
            if lost is None:
                for lease in self._kept.intersection(leases.values()):
                    lease.until = began + LEASE_SECONDS
                return
            stored = await self._store.get_many([lease.key for lease in leases.values()])
            for (guard, lease), token in zip(leases.items(), stored, strict=True):
                if guard != Expect(lease.key, token):
                    self._kept.discard(lease)
                    lease.until = 0

    async def is_held(self, name: str) -> bool:
        return await self._store.get(f"lease/{name}") is not None

    async def are_held(self, names: list[str]) -> list[bool]:
        tokens = await self._store.get_many([f"lease/{name}" for name in names]) if names else []
        return [token is not None for token in tokens]
