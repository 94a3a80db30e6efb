"""Conversations and cards in the store, and word of their changes, whichever Broker makes them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager

import msgspec
from msgspec.structs import replace

from devicegate.store import Add, Remove, Store
from devicegate.store.transaction import Transaction, read, read_many, transact
from devicegate_broker.assistant.records import Card, Chat, Turn
from devicegate_broker.listeners import Listeners

# Conversations with a turn to follow.
TURNS = "chats/turns"
_CLOSED_CARD_SECONDS = 7 * 24 * 3600

Change = Callable[[Chat, Transaction], Awaitable[Chat | None]]


def chat_key(chat_id: str) -> str:
    return f"chat/{chat_id.lower()}"


def card_key(tenant: str, card_id: str) -> str:
    return f"card/{tenant}/{card_id}"


def open_cards_index(tenant: str) -> str:
    return f"cards/{tenant}"


def save_card(transaction: Transaction, tenant: str, card: Card) -> None:
    """A closed card is remembered for a while, so that a late answer is still recognised."""
    transaction.put(card_key(tenant, card.card.id), card, _CLOSED_CARD_SECONDS if card.closed else 0)
    index = open_cards_index(tenant)
    transaction.do(Remove(index, card.card.id) if card.closed else Add(index, card.card.id, card.opened_at))


class Chats:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.listeners = Listeners(store)

    async def get(self, chat_id: str) -> Chat | None:
        return await read(self.store, chat_key(chat_id), Chat)

    async def get_many(self, chat_ids: list[str]) -> list[Chat | None]:
        return await read_many(self.store, list(map(chat_key, chat_ids)), Chat)

    async def with_turns(self) -> list[Chat]:
        return [chat for chat in await self.get_many([each for each, _ in await self.store.members(TURNS)]) if chat]

    async def turn_ids(self) -> set[str]:
        return {chat.turn.id for chat in await self.with_turns() if chat.turn}

    async def latest(self, chat: Chat) -> Chat:
        """A conversation from outside has no record until there is something to remember."""
        return await self.get(chat.id) or chat

    async def cards(self, tenant: str, card_ids: list[str]) -> list[Card | None]:
        return await read_many(self.store, [card_key(tenant, each) for each in card_ids], Card)

    async def change(self, chat: Chat, change: Change) -> Chat | None:
        """Gives the changed conversation, or None if `change` declined."""
        key = chat_key(chat.id)

        async def body(transaction: Transaction) -> Chat | None:
            before = await transaction.read(key, Chat) or Chat(chat.id, chat.tenant, chat.owner)
            after = await change(before, transaction)
            if after is None:
                transaction.writes.clear()
                return None
            transaction.put(key, after)
            if bool(after.turn) != bool(before.turn):
                transaction.do(Add(TURNS, after.id, time.time()) if after.turn else Remove(TURNS, after.id))
            return after

        changed = await transact(self.store, body)
        if changed and key in self.listeners:
            self.listeners.announce(key, msgspec.json.encode(changed))
        return changed

    async def update(self, chat: Chat, **fields: object) -> Chat:
        async def change(current: Chat, _: Transaction) -> Chat:
            return replace(current, **fields)

        return await self.change(chat, change) or chat

    async def update_turn(self, chat: Chat, turn: Turn, **fields: object) -> Chat | None:
        """Only while it is still the conversation's turn, and open."""

        async def change(current: Chat, _: Transaction) -> Chat | None:
            if current.turn is None or current.turn.id != turn.id or current.turn.verdict:
                return None
            return replace(current, turn=replace(current.turn, **fields), changed_at=time.time())

        return await self.change(chat, change)

    def listening(self, chat_id: str) -> AbstractContextManager[asyncio.Event]:
        return self.listeners.listening(chat_key(chat_id))
