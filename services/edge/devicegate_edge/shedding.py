"""Refuses work quickly when the edge is full, and slows down those who guess at credentials."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from aiohttp import web

from devicegate.cache import Cache
from devicegate.metrics import count_denial
from devicegate.refusal import Refusal

current_request: ContextVar[web.BaseRequest] = ContextVar("current_request")

_FAILURES_A_MINUTE = 30
_DELAY_SECONDS = 0.5
_MAX_DELAYED = 500
_TRUSTED_SECONDS = 24 * 3600
READ_SECONDS = 120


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
    def tab(self, tenant: str) -> Iterator[Callable[[int], None]]:
        """Gives a function that takes more. All of it is given back at the end."""
        total = 0

        def take(amount: int) -> None:
            nonlocal total
            self.take(tenant, amount)
            total += amount

        try:
            yield take
        finally:
            if total:
                self.give_back(tenant, total)

    def give_back(self, tenant: str, amount: int = 1) -> None:
        self._held[tenant] -= amount
        self.used -= amount


def hold_until_read(results: Shares, tenant: str, size: int) -> None:
    """aiohttp's task for a request ends when the response has left our buffers, or the connection is gone."""
    try:
        results.take(tenant, size)
    except Refusal:
        raise Refusal(
            "too_large", "The call ran, but its result was dropped: too many large results are waiting to be read."
        ) from None
    task, transport = asyncio.current_task(), current_request.get().transport
    assert task is not None
    task.add_done_callback(lambda _: results.give_back(tenant, size))
    if transport:
        cut_off = asyncio.get_running_loop().call_later(READ_SECONDS, transport.abort)
        task.add_done_callback(lambda _: cut_off.cancel())


def _address() -> str:
    return current_request.get().remote or ""


class LoginThrottle:
    """Many callers share an address, so an address is never locked out.

    While it keeps failing, a credential that has not worked before is delayed, right or wrong, so that the delay
    tells a guesser nothing.
    """

    def __init__(self) -> None:
        self._tenants: Cache[int, str] = Cache(200_000)
        self._failures: Cache[str, list[int]] = Cache(20_000)
        self._delayed = 0

    def tenant_of(self, credential: str) -> str:
        """Empty unless the credential has worked here. It is a hint for fairness, and lets nobody in."""
        return self._tenants.get(hash(credential)) or ""

    async def before_unknown(self) -> None:
        if not self._is_throttled():
            return
        if self._delayed >= _MAX_DELAYED:
            count_denial("rate_limited")
            raise Refusal("rate_limited", "Too many failed logins come from your address; try again in 5 s.", 5000)
        self._delayed += 1
        try:
            await asyncio.sleep(_DELAY_SECONDS)
        finally:
            self._delayed -= 1

    def worked(self, credential: str, tenant: str) -> None:
        self._tenants.put(hash(credential), tenant, time.monotonic() + _TRUSTED_SECONDS)

    def failed(self) -> None:
        address, now = _address(), time.monotonic()
        count = self._failures.get(address)
        if count is None:
            self._failures.put(address, count := [0], now + 60)
        count[0] += 1

    def _is_throttled(self) -> bool:
        count = self._failures.get(_address())
        return count is not None and count[0] > _FAILURES_A_MINUTE
