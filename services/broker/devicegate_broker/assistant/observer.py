"""Reads history, and brings the store into line with it. Every read goes through here, whoever asks."""

import asyncio
import secrets
import time

from msgspec.structs import replace

from devicegate.cache import Cache
from devicegate.store.transaction import Transaction
from devicegate_broker.assistant.accounts import Accounts
from devicegate_broker.assistant.chats import Chats, card_key, save_card
from devicegate_broker.assistant.history import History, without_cards
from devicegate_broker.assistant.records import Card, Chat, Turn, Verdict, judge
from devicegate_broker.metrics import waited
from devicegate_broker.quota import Quota

DEFAULT_MESSAGES = 20
# Just over the watcher's quickest pace, so that readers of a running turn add no polls to its own.
SHARE_SECONDS = 1.4


class Observer:
    def __init__(self, accounts: Accounts, chats: Chats, quota: Quota) -> None:
        self._accounts = accounts
        self._chats = chats
        self._quota = quota
        self._recent: Cache[str, History] = Cache(10_000)
        self._reading: dict[tuple[str, int, float], asyncio.Task[tuple[Chat, History]]] = {}

    async def look(
        self, chat: Chat, limit: int = DEFAULT_MESSAGES, max_age: float = SHARE_SECONDS
    ) -> tuple[Chat, History]:
        """A read no older than `max_age` will do, if nothing has been done to the conversation since."""
        history, oldest = self._recent.get(chat.id), max(chat.changed_at, time.time() - max_age)
        if not history or history.read_at < oldest or (len(history.messages) < limit and not history.whole):
            key = (chat.id, max(limit, DEFAULT_MESSAGES), chat.changed_at)
            task = self._reading.get(key)
            if task is None:
                task = self._reading[key] = asyncio.create_task(self._read(chat, key[1]))
                task.add_done_callback(lambda done: (self._reading.pop(key), done.cancelled() or done.exception()))
            with waited.get():
                chat, history = await asyncio.shield(task)
        return chat, without_cards(history, {card.id for card in history.cards} - set(chat.open_cards))

    async def close_turn(self, chat: Chat, turn: Turn, verdict: Verdict) -> Chat:
        await self._chats.update_turn(chat, turn, verdict=verdict)
        return await self.drop_closed_turn(await self._chats.latest(chat))

    async def drop_closed_turn(self, chat: Chat) -> Chat:
        turn = chat.turn
        if turn is None or turn.verdict is None:
            return chat
        if turn.sender:
            await self._quota.release(turn.id, turn.sender)

        async def change(current: Chat, _: Transaction) -> Chat | None:
            if current.turn != turn:
                return None
            return replace(current, turn=None, last=turn if turn.sender else current.last)

        return await self._chats.change(chat, change) or await self._chats.latest(chat)

    async def forget(self, chat: Chat) -> None:
        """The conversation is archived or gone, and its turn and cards with it."""
        if chat.turn or chat.open_cards:
            nothing = History([], True, [], False, None, None, time.time())
            chat = await self._chats.change(chat, lambda c, t: self._reconcile(c, nothing, t)) or chat
        if chat.turn:
            await self.close_turn(chat, chat.turn, "ended")
        self._recent.drop(chat.id)

    async def _read(self, chat: Chat, limit: int) -> tuple[Chat, History]:
        history = await self._accounts.of(chat.tenant).history(chat.id, limit)
        followed = chat.turn is not None
        changed = await self._chats.change(chat, lambda c, t: self._reconcile(c, history, t))
        chat = changed or await self._chats.latest(chat)
        if followed or chat.turn:
            self._recent.put(chat.id, history, time.monotonic() + SHARE_SECONDS)
        return await self.drop_closed_turn(chat), history

    async def _reconcile(self, chat: Chat, history: History, transaction: Transaction) -> Chat | None:
        """An outdated read may add a card, because its caller is about to see it. It closes nothing."""
        fresh, turn = history.read_at >= chat.changed_at, chat.turn
        shown = {card.id for card in history.cards}
        open_cards = [each for each in chat.open_cards if each in shown or not fresh]
        for card_id in set(chat.open_cards).difference(open_cards):
            if known := await transaction.read(card_key(chat.tenant, card_id), Card):
                save_card(transaction, chat.tenant, replace(known, closed=True))
        for card in history.cards:
            if card.id in open_cards:
                continue
            known = await transaction.read(card_key(chat.tenant, card.id), Card)
            if known and not (fresh and _may_reopen(known, chat)):
                continue
            asker = (turn and turn.sender) or chat.owner
            save_card(transaction, chat.tenant, Card(card, chat.id, asker, history.read_at))
            open_cards.append(card.id)
        if fresh and turn is None and history.active:
            turn = Turn(secrets.token_hex(16), seen_active=True)
        elif fresh and turn and turn.verdict is None:
            turn = replace(turn, seen_active=turn.seen_active or history.active, verdict=judge(turn, history))
        if (turn, tuple(open_cards)) == (chat.turn, chat.open_cards):
            return None
        return replace(chat, turn=turn, open_cards=tuple(open_cards), changed_at=max(chat.changed_at, history.read_at))


def _may_reopen(known: Card, chat: Chat) -> bool:
    """An accepted answer is final, and an id that is open in one conversation cannot be claimed by another."""
    if known.chat != chat.id:
        return known.closed
    return known.answer is None or known.answer.state != "accepted"
