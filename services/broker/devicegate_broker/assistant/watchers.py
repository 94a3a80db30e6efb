"""One watcher for each active turn, on whichever Broker holds its lease."""

import asyncio
import random
import time

from devicegate.refusal import Refusal
from devicegate.tasks import Tasks, wait_event
from devicegate_broker.assistant.accounts import Accounts
from devicegate_broker.assistant.chats import TURNS, Chats
from devicegate_broker.assistant.observer import Observer
from devicegate_broker.assistant.records import Chat
from devicegate_broker.leases import Lease, Leases

_QUICKEST_SECONDS = 1.0
_GONE = ("not_found", "conversation_gone", "unsupported")


def watch_lease(chat_id: str) -> str:
    return f"turn/{chat_id}"


def poll_interval(chat: Chat, failures: int, now: float) -> float:
    """Quickest while someone waits. Otherwise it backs off as the conversation stays the same."""
    if failures:
        return float(min(2**failures, 30))
    awaited, unchanged_for = chat.awaited_until > now, now - chat.changed_at
    if chat.open_cards:
        return min(max(unchanged_for / 4, 3), 5 if awaited else 15)
    return _QUICKEST_SECONDS if awaited else min(max(unchanged_for / 4, _QUICKEST_SECONDS), 5)


class Watchers:
    def __init__(self, accounts: Accounts, chats: Chats, observer: Observer, leases: Leases) -> None:
        self._accounts = accounts
        self._chats = chats
        self._observer = observer
        self._leases = leases
        self._watched: dict[str, asyncio.Task[None]] = {}
        self.tasks = Tasks()

    def watch(self, chat: Chat, lease: Lease) -> None:
        """`lease` is newer than that of any watcher of the conversation's previous turn."""
        if previous := self._watched.get(chat.id):
            previous.cancel()
        task = self._watched[chat.id] = self.tasks.spawn(self._watch(chat, lease))
        task.add_done_callback(lambda _: self._watched.get(chat.id) is task and self._watched.pop(chat.id))

    async def adopt_orphans(self) -> None:
        ids = [member for member, _ in await self._chats.store.members(TURNS) if member not in self._watched]
        held = await self._leases.are_held(list(map(watch_lease, ids)))
        await asyncio.gather(*(self._adopt(each) for each, taken in zip(ids, held, strict=True) if not taken))

    async def _adopt(self, chat_id: str) -> None:
        chat = await self._chats.get(chat_id)
        if chat and chat.turn and (lease := await self._leases.take(watch_lease(chat_id))):
            self.watch(chat, lease)
            # The Broker that sent the message is gone, and the reply with it.
            if not chat.turn.doubt_since:
                await self._chats.update_turn(chat, chat.turn, doubt_since=time.time())

    async def _watch(self, chat: Chat, lease: Lease) -> None:
        polled_at, failures, jitter = time.monotonic(), 0, random.uniform(1, 1.15)
        hurried = False
        async with self._leases.keeping(lease):
            with self._chats.listening(chat.id) as changed:
                while lease.held and chat.turn:
                    due = polled_at + poll_interval(chat, failures, time.time()) * jitter
                    if chat.turn.replied and not hurried:
                        due, hurried = 0, True
                    account = self._accounts.by_tenant.get(chat.tenant)
                    left = max(due, account.quiet_until if account else 0) - time.monotonic()
                    if left > 0 and await wait_event(changed, left):
                        changed.clear()
                        chat = await self._chats.latest(chat)
                        continue
                    if not lease.held:
                        return None
                    polled_at, jitter = time.monotonic(), random.uniform(1, 1.15)
                    try:
                        chat, _ = await self._observer.look(chat, share=False)
                        failures = 0
                    except Refusal as refusal:
                        if refusal.code in _GONE:
                            return await self._observer.forget(chat)
                        failures += 1
