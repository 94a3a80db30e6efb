"""Holds a caller until a conversation has something for them. It reads the store, and never polls Mobilerun."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from devicegate.rpc import hurry
from devicegate.store.transaction import Transaction
from devicegate.tasks import wait_event
from devicegate_broker import progress
from devicegate_broker.assistant.chats import Chats
from devicegate_broker.assistant.records import Chat
from devicegate_broker.metrics import waited

# So that an agent that waits again and again costs one write, not one each time.
_AWAITED_MARGIN_SECONDS = 15


class Waiting:
    def __init__(self, chats: Chats) -> None:
        self._chats = chats

    async def until(self, chat: Chat, done: Callable[[Chat], object], deadline: float) -> Chat:
        with self._chats.listening(chat.id) as changed, hurry.current.get().waking(changed) as waits:
            while True:
                changed.clear()
                chat = await self._chats.latest(chat)
                left = deadline - time.monotonic()
                if done(chat) or left <= 0 or waits.now:
                    return chat
                if chat.awaited_until < time.time() + left:
                    await self._await_until(chat, time.time() + left)
                progress.waiting_for("A card is waiting for an answer." if chat.open_cards else "The turn is running.")
                with waited.get():
                    await wait_event(changed, deadline - time.monotonic())

    async def _await_until(self, chat: Chat, moment: float) -> None:
        async def change(current: Chat, _: Transaction) -> Chat | None:
            if current.awaited_until >= moment:
                return None
            return replace(current, awaited_until=moment + _AWAITED_MARGIN_SECONDS)

        await self._chats.change(chat, change)
