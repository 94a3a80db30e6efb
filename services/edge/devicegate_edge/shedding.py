"""Refuses work quickly when the edge is full, and slows down those who guess at credentials."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from devicegate.cache import Cache
from devicegate.refusal import Refusal

client_address: ContextVar[str] = ContextVar("client_address", default="")

_FAILURES_A_MINUTE = 30
_DELAY_SECONDS = 0.5
_MAX_DELAYED = 500
_TRUSTED_SECONDS = 24 * 3600


def overloaded(what: str) -> Refusal:
    return Refusal("unavailable", f"The gateway has too many {what}. Nothing was done; try again in 1 s.", 1000)


class Shares:
    """A capacity that tenants share.

    Each may hold no more than is still free. So a flood stops at half, and a tenant that holds little finds room.
    """

    def __init__(self, capacity: int, what: str) -> None:
        self.capacity = capacity
        self.used = 0
        self._what = what
        self._held: dict[str, int] = {}

    def take(self, tenant: str, amount: int = 1) -> None:
        held = self._held.get(tenant, 0) + amount
        if held > self.capacity - self.used:
            raise overloaded(self._what)
        self._held[tenant] = held
        self.used += amount

    @contextmanager
    def holding(self, tenant: str, amount: int) -> Iterator[None]:
        self.take(tenant, amount)
        try:
            yield
        finally:
            self.give_back(tenant, amount)

    def give_back(self, tenant: str, amount: int = 1) -> None:
        self._held[tenant] -= amount
        self.used -= amount


class LoginThrottle:
    """Many callers share an address, so an address is never locked out.

    While it keeps failing, a credential that has not worked before is delayed, right or wrong, so that the delay
    tells a guesser nothing.
    """

    def __init__(self) -> None:
        self._worked: Cache[int, bool] = Cache(200_000)
        self._failures: Cache[str, list[int]] = Cache(20_000)
        self._delayed = 0
        # Until then, some address is throttled. It spares every other call the look-ups.
        self.active_until = 0.0

    async def before(self, credential: str) -> None:
        if not self._is_throttled() or not credential or self._worked.get(hash(credential)):
            return
        if self._delayed >= _MAX_DELAYED:
            raise Refusal("rate_limited", "Too many failed logins come from your address; try again in 5 s.", 5000)
        self._delayed += 1
        try:
            await asyncio.sleep(_DELAY_SECONDS)
        finally:
            self._delayed -= 1

    def worked(self, credential: str, now: float) -> None:
        self._worked.put(hash(credential), True, now + _TRUSTED_SECONDS)

    def failed(self, credential: str) -> None:
        """A missing or lapsed credential is no guess."""
        if not credential or self._worked.get(hash(credential)):
            return
        address, now = client_address.get(), time.monotonic()
        count = self._failures.get(address)
        if count is None:
            self._failures.put(address, count := [0], now + 60)
        count[0] += 1
        if count[0] > _FAILURES_A_MINUTE:
            self.active_until = now + 60

    def _is_throttled(self) -> bool:
        count = self._failures.get(client_address.get())
        return count is not None and count[0] > _FAILURES_A_MINUTE
