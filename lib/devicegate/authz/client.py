"""The sync and the async client. What they send and how they read it is in `calls`."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Generic, Self

import grpc

from devicegate.authz import calls
from devicegate.authz.calls import Call, Result
from devicegate.authz.channels import Channel, Channels, Tls
from devicegate.authz.types import AuthzError, Check, Decision, Hold, Identity, Token
from devicegate.rpc.security import strip_bearer

log = logging.getLogger(__name__)

_HOLD_SECONDS = 3600


class _Client(Generic[Channel]):
    _openers: tuple[Callable[..., Channel], Callable[..., Channel]]

    def __init__(
        self,
        address: str | Sequence[str],
        credential: str,
        *,
        tls: Tls | None = None,
        plaintext: bool = False,
        timeout: float = 5,
    ) -> None:
        """`credential` is this service's own, with `authz:check`. `timeout` is each call's deadline, in seconds."""
        credential = strip_bearer(credential.lstrip("\ufeff"))
        if not (credential and credential.isascii() and credential.isprintable()):
            raise ValueError("the service's credential must be one line of ASCII")
        if not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive number of seconds")
        self._metadata = (("authorization", f"Bearer {credential}"),)
        self._timeout = timeout
        self._channels: Channels[Channel] = Channels(address, tls, plaintext, timeout, *self._openers)


@contextmanager
def _left_to_lapse(hold: Hold) -> Iterator[None]:
    """A failed release must not hide the outcome of the work that the hold covered."""
    try:
        yield
    except AuthzError as error:
        log.warning("A hold on %r was not released, and will lapse: %s", hold.resource, error)


class AuthzClient(_Client[grpc.Channel]):
    """Threads may share one. Make it after any fork."""

    _openers = (grpc.secure_channel, grpc.insecure_channel)

    def authenticate(self, credential: str | None, *, request_id: str = "") -> Identity:
        """Whose credential it is. Counts against no limit."""
        return self._send(calls.authenticate(credential, request_id))

    def check(
        self,
        credential: str | None,
        action: str,
        *,
        scopes: str | Sequence[str] | None = None,
        cost: int = 1,
        request_id: str = "",
    ) -> Decision:
        """A no is a false `Decision`, not an exception."""
        return self._send(calls.check(Check(credential, action, scopes=scopes, cost=cost, request_id=request_id)))

    def check_many(self, checks: Iterable[Check]) -> tuple[Decision, ...]:
        """Up to 1,000 independent checks, answered in order."""
        return self._send(calls.check_many(checks))

    def reserve(
        self,
        owner: Identity,
        resource: str,
        *,
        name: str | None = None,
        ttl: float = _HOLD_SECONDS,
        request_id: str = "",
    ) -> Hold:
        """Take one unit for `ttl` seconds. The same name again renews it."""
        return self._send(calls.reserve(calls.new_hold(owner, resource, name), ttl, request_id))

    def release(self, hold: Hold) -> None:
        self._send(calls.release(hold))

    @contextmanager
    def quota(
        self, owner: Identity, resource: str, *, ttl: float = _HOLD_SECONDS, request_id: str = ""
    ) -> Iterator[Hold]:
        """Hold one unit for a block. It is also released when the reservation's answer was lost."""
        hold = calls.new_hold(owner, resource)
        try:
            yield self._send(calls.reserve(hold, ttl, request_id))
        finally:
            with _left_to_lapse(hold):
                self.release(hold)

    def issue_token(self, api_key: str, *, request_id: str = "") -> Token:
        return self._send(calls.issue_token(api_key, request_id))

    def revoke_token(self, token: str | Token, *, request_id: str = "") -> None:
        self._send(calls.revoke_token(token, request_id))

    def close(self) -> None:
        for channel in self._channels.close():
            channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, call: Call[Result]) -> Result:
        deadline = time.monotonic() + self._timeout
        self._channels.addresses.looked_up.wait(self._timeout)
        for channel in self._channels.spent():
            channel.close()
        send = self._channels.method(call.method)
        try:
            response = send(call.request, metadata=self._metadata, timeout=deadline - time.monotonic())
        except grpc.RpcError as error:
            raise calls.failure(error.code(), error.details()) from None
        return call.read(response)


class AsyncAuthzClient(_Client[grpc.aio.Channel]):
    """It belongs to the event loop that makes its first call."""

    _openers = (grpc.aio.secure_channel, grpc.aio.insecure_channel)

    async def authenticate(self, credential: str | None, *, request_id: str = "") -> Identity:
        """Whose credential it is. Counts against no limit."""
        return await self._send(calls.authenticate(credential, request_id))

    async def check(
        self,
        credential: str | None,
        action: str,
        *,
        scopes: str | Sequence[str] | None = None,
        cost: int = 1,
        request_id: str = "",
    ) -> Decision:
        """A no is a false `Decision`, not an exception."""
        return await self._send(calls.check(Check(credential, action, scopes=scopes, cost=cost, request_id=request_id)))

    async def check_many(self, checks: Iterable[Check]) -> tuple[Decision, ...]:
        """Up to 1,000 independent checks, answered in order."""
        return await self._send(calls.check_many(checks))

    async def reserve(
        self,
        owner: Identity,
        resource: str,
        *,
        name: str | None = None,
        ttl: float = _HOLD_SECONDS,
        request_id: str = "",
    ) -> Hold:
        """Take one unit for `ttl` seconds. The same name again renews it."""
        return await self._send(calls.reserve(calls.new_hold(owner, resource, name), ttl, request_id))

    async def release(self, hold: Hold) -> None:
        await self._send(calls.release(hold))

    @asynccontextmanager
    async def quota(
        self, owner: Identity, resource: str, *, ttl: float = _HOLD_SECONDS, request_id: str = ""
    ) -> AsyncIterator[Hold]:
        """Hold one unit for a block. It is also released when the reservation's answer was lost."""
        hold = calls.new_hold(owner, resource)
        try:
            yield await self._send(calls.reserve(hold, ttl, request_id))
        finally:
            with _left_to_lapse(hold):
                await self.release(hold)

    async def issue_token(self, api_key: str, *, request_id: str = "") -> Token:
        return await self._send(calls.issue_token(api_key, request_id))

    async def revoke_token(self, token: str | Token, *, request_id: str = "") -> None:
        await self._send(calls.revoke_token(token, request_id))

    async def close(self) -> None:
        for channel in self._channels.close():
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send(self, call: Call[Result]) -> Result:
        deadline = time.monotonic() + self._timeout
        if not self._channels.addresses.looked_up.is_set():
            await asyncio.to_thread(self._channels.addresses.looked_up.wait, self._timeout)
        for channel in self._channels.spent():
            await channel.close()
        send = self._channels.method(call.method)
        try:
            response = await send(call.request, metadata=self._metadata, timeout=deadline - time.monotonic())
        except grpc.RpcError as error:
            raise calls.failure(error.code(), error.details()) from None
        return call.read(response)
