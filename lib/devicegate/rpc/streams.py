"""Serves a unary handler over batched streams.

gRPC costs per message, not per byte, so the edge sends whatever is waiting in one message and gets replies by id.
Each call still runs as its own task: it is cancelled on its own, and a slow one holds up no other.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import grpc
from google.protobuf.message import Message

from devicegate.rpc import hurry
from devicegate.rpc.outbox import Outbox

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)

log = logging.getLogger(__name__)

_CROSSING_SECONDS = 5
# Above what an edge lets in. Past it the stream is not read, and gRPC's flow control holds the client back.
_MAX_UNANSWERED = 32_000
_MAX_UNSENT_PROGRESS = 5000
_current: ContextVar[tuple[Outbox, dict[int, Callable[[], object]], int] | None] = ContextVar(
    "streamed_call", default=None
)


def if_never_received(undo: Callable[[], object]) -> None:
    """Run `undo` if this call's cancellation crosses its reply on the wire."""
    if call := _current.get():
        _, undos, call_id = call
        undos[call_id] = undo
        asyncio.get_running_loop().call_later(_CROSSING_SECONDS, undos.pop, call_id, None)


def progress_sender() -> Callable[..., None]:
    """Takes the fields of a `Progress` for the current call. It works from any context, and drops a flood."""
    call = _current.get()

    def send(**fields: object) -> None:
        if call:
            outbox, _, call_id = call
            if len(unsent := outbox.fields.setdefault("progress", [])) < _MAX_UNSENT_PROGRESS:
                unsent.append({"id": call_id, **fields})
            outbox.nudge()

    return send


class StreamServer(Generic[Request, Response]):
    def __init__(self, batch_type: Callable[..., Any]) -> None:
        self._batch_type = batch_type
        self._outboxes: dict[Outbox, hurry.Hurry] = {}
        self._draining = False

    def drain(self) -> None:
        """Ask every client to finish what it has here and send new work elsewhere."""
        self._draining = True
        for outbox, waits in self._outboxes.items():
            waits.begin()
            outbox.fields["draining"] = True
            outbox.nudge()

    async def serve(
        self,
        context: grpc.aio.ServicerContext[Any, Any],
        handle: Callable[[Request], Awaitable[tuple[Response, int]]],
        recheck: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`handle` gives a response and about how many bytes it holds. It never raises.

        `recheck` runs before each batch, and may abort the stream.
        """
        outbox = Outbox(self._batch_type)
        running: dict[int, asyncio.Task[None]] = {}
        undos: dict[int, Callable[[], object]] = {}
        spawn = asyncio.get_running_loop().create_task

        async def answer(call_id: int, request: Request) -> None:
            _current.set((outbox, undos, call_id))
            try:
                outbox.put(call_id, *await handle(request))
            finally:
                running.pop(call_id, None)

        writer = spawn(outbox.run(context.write))
        waits = self._outboxes[outbox] = hurry.Hurry()
        hurry.current.set(waits)
        if self._draining:
            waits.begin()
            outbox.fields["draining"] = True
        try:
            while (batch := await context.read()) is not grpc.aio.EOF:
                if recheck:
                    await recheck()
                for call_id, request in zip(batch.ids, batch.items, strict=False):
                    running[call_id] = spawn(answer(call_id, request))
                for call_id in batch.cancelled:
                    if task := running.pop(call_id, None):
                        task.cancel()
                    elif undo := undos.pop(call_id, None):
                        undo()
                if not batch.ids:
                    outbox.nudge()
                if getattr(batch, "leaving", False):
                    waits.begin()
                while len(running) + len(outbox.items) > _MAX_UNANSWERED:
                    outbox.nudge()
                    await asyncio.sleep(0.01)
            # A client that has only finished sending still gets its answers. One that has gone cancels us here.
            if running:
                await asyncio.wait(running.values())
            outbox.close()
            await writer
        finally:
            del self._outboxes[outbox]
            for task in (writer, *running.values()):
                task.cancel()
            await asyncio.gather(writer, return_exceptions=True)
