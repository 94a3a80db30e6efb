"""Carries what one edge has for a call or a stream that is open on another."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from devicegate.broker.v1.broker_pb2 import CallRequest
from devicegate.limits import KIB
from devicegate.refusal import Refusal
from devicegate.rpc import hurry
from devicegate.store import Delete, Expect, Hold, Put, Remove, Room, Store, StoreUnavailable
from devicegate.tasks import wait_event
from devicegate_broker.listeners import Listeners
from devicegate_broker.owners import Owner

POLL_SECONDS = 0.1
_RECEIVE_SECONDS = 15
# A stream outlives its edge by this long, and a message that nobody collects by no longer.
_STREAM_MS = 45_000
_MAX_UNREAD = 64
# A large message waits until few are unread, so that a client that does not read cannot fill the store.
_LARGE_BYTES, _MAX_UNREAD_LARGE = 64 * KIB, 4
_NOTHING = b"{}"


def _name(request: CallRequest) -> str:
    """The owner is part of every name, so nobody can post to, read or cancel what is another's."""
    return hashlib.sha256(f"{Owner.of(request.caller).key} {request.address}".encode()).hexdigest()


class Relay:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.listeners = Listeners(store)

    async def run(self, request: CallRequest) -> bytes:
        name = _name(request)
        match request.name:
            case "open":
                await self._store.commit([Put(f"stream/{name}", b"1", _STREAM_MS)])
            case "find":
                if not await self._store.get(f"stream/{name}"):
                    raise _no_stream()
            case "post":
                await self._post(name, request.arguments_json)
            case "receive":
                return await self._receive(name)
            case "close":
                await self._close(name)
            case "cancel" if request.address:
                await self._ring(f"cancel/{name}", [])
        return _NOTHING

    async def unless_cancelled(self, request: CallRequest, work: Callable[[CallRequest], Awaitable[bytes]]) -> bytes:
        """Clients use a request id again, so only a cancellation from after the call began counts.

        The work runs in the call's own task. In another, it could finish just as the call is cancelled, and what it
        had made would be neither handed over nor withdrawn.
        """
        key = f"cancel/{_name(request)}"
        earlier, scope = await self._store.get(key), asyncio.timeout(None)

        async def watch() -> None:
            with self.listeners.listening(key) as changed:
                while True:
                    with suppress(StoreUnavailable):
                        await changed.wait()
                        if await self._read_after(key, changed) not in (None, earlier):
                            return scope.reschedule(0)
                    await asyncio.sleep(POLL_SECONDS)

        try:
            async with scope:
                watching = asyncio.create_task(watch())
                try:
                    return await work(request)
                finally:
                    watching.cancel()
        except TimeoutError:
            if scope.expired():
                raise Refusal("cancelled", "The client cancelled the call.") from None
            raise

    async def _read_after(self, key: str, changed: asyncio.Event) -> bytes | None:
        """A read that fails leaves the event set, so that it is tried again."""
        changed.clear()
        try:
            return await self._store.get(key)
        except StoreUnavailable:
            changed.set()
            raise

    async def _close(self, name: str) -> None:
        box = f"mail/{name}"
        await self._store.commit([Delete(f"stream/{name}")])
        for letter, _ in await self._store.members(box):
            await self._discard(box, letter)

    async def _discard(self, box: str, letter: str) -> None:
        await self._store.commit([Remove(box, letter), Delete(f"{box}/{letter}")])

    async def _post(self, name: str, message: bytes) -> None:
        letter, box = f"{time.time_ns()}-{secrets.token_hex(4)}", f"mail/{name}"
        most = _MAX_UNREAD_LARGE if len(message) > _LARGE_BYTES else _MAX_UNREAD
        steps = [Expect(f"stream/{name}", b"1"), Room(box, letter, most), Hold(box, letter, _STREAM_MS)]
        failed = await self._ring(f"bell/{name}", [*steps, Put(f"{box}/{letter}", message, _STREAM_MS)])
        if failed:
            raise Refusal("unavailable", "The stream is not being read.") if isinstance(failed, Room) else _no_stream()

    async def _receive(self, name: str) -> bytes:
        """The oldest message, or an empty object after a while."""
        box, deadline = f"mail/{name}", time.monotonic() + _RECEIVE_SECONDS
        await self._store.commit([Put(f"stream/{name}", b"1", _STREAM_MS)])
        with self.listeners.listening(f"bell/{name}") as rung, hurry.current.get().waking(rung) as waits:
            while not waits.now and time.monotonic() < deadline:
                rung.clear()
                for letter, _ in await self._store.members(box, limit=_MAX_UNREAD):
                    message = await self._store.get(f"{box}/{letter}")
                    await self._discard(box, letter)
                    if message:
                        return message
                await wait_event(rung, deadline - time.monotonic())
        return _NOTHING

    async def _ring(self, key: str, steps: list[Any]) -> object:
        mark = secrets.token_bytes(8)
        failed = await self._store.commit([*steps, Put(key, mark, _STREAM_MS)])
        if not failed:
            self.listeners.announce(key, mark)
        return failed


def _no_stream() -> Refusal:
    return Refusal("not_found", "You have no such stream. Open one with GET /sse.")
