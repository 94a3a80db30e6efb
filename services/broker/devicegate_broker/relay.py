"""Carries what one edge has for a call or a stream that is open on another."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from devicegate.broker.v1.broker_pb2 import CallRequest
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
                await self._store.commit([Delete(f"stream/{name}")])
            case "cancel":
                await self._ring(f"cancel/{name}", [])
        return _NOTHING

    async def unless_cancelled(self, request: CallRequest, work: Coroutine[Any, Any, bytes]) -> bytes:
        """Clients use a request id again, so only a cancellation from after the call began counts."""
        key, began, task = f"cancel/{_name(request)}", time.time(), asyncio.ensure_future(work)
        try:
            with self.listeners.listening(key) as changed:
                task.add_done_callback(lambda _: changed.set())
                while True:
                    await changed.wait()
                    changed.clear()
                    if task.done():
                        return task.result()
                    with suppress(StoreUnavailable):
                        if float(await self._store.get(key) or 0) > began and not task.done():
                            raise Refusal("cancelled", "The client cancelled the call.")
        finally:
            task.cancel()

    async def _post(self, name: str, message: bytes) -> None:
        letter, box = f"{time.time_ns()}-{secrets.token_hex(4)}", f"mail/{name}"
        steps = [Expect(f"stream/{name}", b"1"), Room(box, letter, _MAX_UNREAD), Hold(box, letter, _STREAM_MS)]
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
                    await self._store.commit([Remove(box, letter), Delete(f"{box}/{letter}")])
                    if message:
                        return message
                await wait_event(rung, deadline - time.monotonic())
        return _NOTHING

    async def _ring(self, key: str, steps: list[Any]) -> object:
        moment = repr(time.time()).encode()
        failed = await self._store.commit([*steps, Put(key, moment, _STREAM_MS)])
        if not failed:
            self.listeners.announce(key, moment)
        return failed


def _no_stream() -> Refusal:
    return Refusal("not_found", "You have no such stream. Open one with GET /sse.")
