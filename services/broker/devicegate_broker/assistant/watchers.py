"""One watcher for each active turn, on the Broker that the conversation names.

A Broker has one lease for all its turns, so a thousand cost no more to keep than one.
"""

import asyncio
import random
import secrets
import time
from collections import Counter

from msgspec.structs import replace

from devicegate.refusal import Refusal
from devicegate.store.transaction import Transaction
from devicegate.tasks import Tasks, wait_event
from devicegate_broker.assistant.accounts import Accounts
from devicegate_broker.assistant.chats import TURNS, Change, Chats
from devicegate_broker.assistant.observer import Observer
from devicegate_broker.assistant.records import Chat
from devicegate_broker.leases import Lease, Leases

_QUICKEST_SECONDS = 1.0
# A watcher that has lost its lease must make way, even during a long Retry-After.
_LONGEST_SLEEP_SECONDS = 3.0
_GONE = ("not_found", "conversation_gone", "unsupported")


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
        self._claiming: Counter[str] = Counter()
        self._lease: Lease | None = None
        self._taking = asyncio.Lock()
        self._tasks = Tasks()

    async def claim(self, chat: Chat, change: Change) -> tuple[Chat, Lease] | None:
        """Makes `change` and becomes the watcher in one commit. None if `change` declined."""
        lease = await self._own_lease()

        async def claiming(current: Chat, transaction: Transaction) -> Chat | None:
            changed = await change(current, transaction)
            return changed and replace(changed, watcher=lease.name)

        self._claiming[chat.id] += 1
        try:
            claimed = await self._chats.change(chat, claiming)
        finally:
            self._claiming -= Counter([chat.id])
        if claimed is None:
            return None
        self.abandon(claimed)
        task = self._watched[claimed.id] = self._tasks.spawn(self._watch(claimed, lease))
        task.add_done_callback(lambda _: self._watched.get(claimed.id) is task and self._watched.pop(claimed.id))
        return claimed, lease

    def abandon(self, chat: Chat) -> None:
        """Unless it is claimed again, the turn is adopted as an orphan."""
        if task := self._watched.get(chat.id):
            task.cancel()

    async def adopt_orphans(self) -> None:
        ids = [member for member, _ in await self._chats.store.members(TURNS) if not self._has(member)]
        chats = [chat for chat in await self._chats.get_many(ids) if chat and not self._has(chat.id)]
        others = list({chat.watcher for chat in chats} - {self._lease and self._lease.name})
        alive = {name for name, held in zip(others, await self._leases.are_held(others), strict=True) if held}
        await asyncio.gather(*(self._adopt(chat) for chat in chats if chat.watcher not in alive))

    async def close(self) -> None:
        await self._tasks.cancel()
        if self._lease:
            await self._leases.give_up(self._lease)

    def _has(self, chat_id: str) -> bool:
        return chat_id in self._watched or chat_id in self._claiming

    async def _own_lease(self) -> Lease:
        async with self._taking:
            while not (self._lease and self._lease.held):
                if self._lease:
                    await self._leases.give_up(self._lease)
                self._lease = await self._leases.take(f"watcher/{secrets.token_hex(8)}")
            return self._lease

    async def _adopt(self, orphan: Chat) -> None:
        async def change(current: Chat, _: Transaction) -> Chat | None:
            turn = current.turn
            if turn is None or (turn, current.watcher) != (orphan.turn, orphan.watcher):
                return None
            # Whoever sent the message is gone, and the reply with them.
            return replace(current, turn=replace(turn, doubt_since=turn.doubt_since or time.time()))

        await self.claim(orphan, change)

    async def _watch(self, chat: Chat, lease: Lease) -> None:
        polled_at, failures, jitter, hurried = time.monotonic(), 0, _jitter(), False
        with self._chats.listening(chat.id) as changed:
            while lease.held and (turn := chat.turn) and chat.watcher == lease.name:
                due = polled_at + poll_interval(chat, failures, time.time()) * jitter
                if turn.replied and not hurried:
                    due, hurried = 0, True
                account = self._accounts.by_tenant.get(chat.tenant)
                if account and not turn.verdict:
                    # The jitter keeps a pause from ending for all of the account's turns at once.
                    due = max(due, account.quiet_until + jitter - 1)
                if (left := due - time.monotonic()) > 0:
                    if await wait_event(changed, min(left, _LONGEST_SLEEP_SECONDS)):
                        changed.clear()
                        chat = await self._chats.latest(chat)
                    continue
                polled_at, jitter = time.monotonic(), _jitter()
                try:
                    if turn.verdict:
                        chat = await self._observer.drop_closed_turn(chat)
                    else:
                        chat, history = await self._observer.look(chat, max_age=_QUICKEST_SECONDS)
                        # A caller's read counts as a poll.
                        polled_at = time.monotonic() - max(time.time() - history.read_at, 0)
                    failures = 0
                except Refusal as refusal:
                    if refusal.code in _GONE:
                        await self._observer.forget(chat)
                        return
                    failures += 1


def _jitter() -> float:
    return random.uniform(1, 1.15)
