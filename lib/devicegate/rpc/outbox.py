"""The sending half of a batched stream."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from devicegate.limits import MIB

_BATCH_BYTES = MIB
# If all waiting calls travelled as one, only one service at a time would have work.
_BATCH_ITEMS = 20


class Outbox:
    """Whatever gathered while the last message was being written goes out in the next. There is no timer."""

    def __init__(self, batch_type: Callable[..., Any]) -> None:
        self._batch_type = batch_type
        self.items: dict[int, tuple[Message, int]] = {}
        # Other fields of the next message.
        self.fields: dict[str, Any] = {}
        self._wake = asyncio.Event()
        self._closing = False

    def put(self, call_id: int, item: Message, size: int = 0) -> None:
        self.items[call_id] = (item, size)
        self._wake.set()

    def nudge(self) -> None:
        """Send a message even if it has no items."""
        self._wake.set()

    def close(self) -> None:
        self._closing = True
        self._wake.set()

    async def run(self, write: Callable[[Any], Awaitable[None]]) -> None:
        """Returns once it is closed and empty."""
        while self.items or not self._closing:
            await self._wake.wait()
            self._wake.clear()
            await write(self._take())

    def _take(self) -> Any:
        ids: list[int] = []
        items, total, most = [], 0, max(_BATCH_ITEMS, len(self.items) // 4)
        for call_id, (item, size) in self.items.items():
            if len(ids) >= most or (ids and total + size > _BATCH_BYTES):
                self._wake.set()
                break
            total += size
            ids.append(call_id)
            items.append(item)
        for call_id in ids:
            del self.items[call_id]
        fields, self.fields = self.fields, {}
        batch = self._batch_type(ids=ids, **fields)
        for item in items:
            # Given to the constructor, each would be serialised and parsed again.
            batch.items.add().CopyFrom(item)
        return batch
