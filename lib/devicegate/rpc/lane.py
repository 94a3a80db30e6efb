"""The client's end of one batched stream to one replica."""

import asyncio
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message

from devicegate.rpc.outbox import Outbox

_BEAT_SECONDS = 0.5
# Counted in beats and not on the clock, so that our own pause is not blamed on the replica.
_SUSPECT_BEATS = 3

# Told of the progress of the call that is made in this context.
progress_listener: ContextVar[Callable[[Any], None] | None] = ContextVar("progress_listener", default=None)


class Unsent(Exception):
    """The request never left, so it may go to another replica."""


class Unanswered(Exception):
    """The request left and no reply will come."""


class StreamKind(NamedTuple):
    open: Callable[[grpc.aio.Channel], Any]
    batch_type: Callable[..., Any]
    # Silence for this long fails the calls in flight. Handlers have their own deadlines, so this is the only other.
    patience_seconds: float


class Lane:
    def __init__(self, kind: StreamKind, channel: grpc.aio.Channel, token: str, changed: Callable[[], None]) -> None:
        self._kind = kind
        self._channel = channel
        self._metadata = (("authorization", f"Bearer {token}"),)
        self._changed = changed
        self._outbox = Outbox(kind.batch_type)
        self._ids = itertools.count(1)
        self._silent_beats = 0
        self._retired = False
        self._listed = True
        self.waiting: dict[int, asyncio.Future[Any]] = {}
        self._listeners: dict[int, Callable[[Any], None]] = {}
        self.ready = False
        self.problem = ""

    async def call(self, request: Message, size: int) -> Any:
        call_id = next(self._ids)
        future = self.waiting[call_id] = asyncio.get_running_loop().create_future()
        self._outbox.put(call_id, request, size)
        if listener := progress_listener.get():
            self._listeners[call_id] = listener
            future.add_done_callback(lambda _: self._listeners.pop(call_id))
        try:
            return await future
        except asyncio.CancelledError:
            self.waiting.pop(call_id, None)
            if self._outbox.items.pop(call_id, None) is None:
                self._outbox.fields.setdefault("cancelled", []).append(call_id)
                self._outbox.nudge()
            raise

    def set_listed(self, listed: bool) -> None:
        """Unlike retiring, this can be undone: an address may return to its name while a long call is under way."""
        self._listed = listed
        if not listed:
            self._set_ready(False)

    def say_leaving(self) -> None:
        self._outbox.fields["leaving"] = True
        self._outbox.nudge()

    def retire(self) -> None:
        """Take no new calls, and end once the present ones are answered."""
        self._retired = True
        self._set_ready(False)

    async def run(self) -> None:
        """Returns when the stream has ended, with every call on it settled."""
        stream = self._kind.open(self._channel)(metadata=self._metadata)
        parts = [asyncio.create_task(p) for p in (self._read(stream), self._outbox.run(stream.write), self._beat())]
        try:
            await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.retire()
            for call_id, future in self.waiting.items():
                if not future.done():
                    future.set_exception(Unsent() if call_id in self._outbox.items else Unanswered())
            self.waiting.clear()
            # grpc.aio does not cancel a call that is merely dropped.
            stream.cancel()
            for part in parts:
                part.cancel()
            for outcome in await asyncio.gather(*parts, return_exceptions=True):
                if isinstance(outcome, grpc.aio.AioRpcError):
                    self.problem = f"{outcome.code().name}: {outcome.details()}"

    async def _read(self, stream: Any) -> None:
        while (batch := await stream.read()) is not grpc.aio.EOF:
            self._silent_beats = 0
            for progress in getattr(batch, "progress", ()) if self._listeners else ():
                if listener := self._listeners.get(progress.id):
                    listener(progress)
            for call_id, item in zip(batch.ids, batch.items, strict=True):
                future = self.waiting.pop(call_id, None)
                if future is not None and not future.done():
                    future.set_result(item)
            if batch.draining:
                self.retire()
            elif not self.ready and self._listed and not self._retired:
                self._set_ready(True)

    async def _beat(self) -> None:
        while self.waiting or (self._listed and not self._retired):
            if self._silent_beats * _BEAT_SECONDS >= self._kind.patience_seconds:
                self.problem = "it has stopped answering"
                return
            if self._silent_beats >= _SUSPECT_BEATS:
                self._set_ready(False)
            self._silent_beats += 1
            self._outbox.nudge()
            await asyncio.sleep(_BEAT_SECONDS)

    def _set_ready(self, ready: bool) -> None:
        if ready != self.ready:
            self.ready = ready
            self._changed()
