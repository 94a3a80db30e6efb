"""`send_message`: a message goes upstream at most once, whatever becomes of the caller, the connection or us."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Awaitable

from msgspec.structs import replace

from devicegate.refusal import Refusal
from devicegate.rpc import hurry
from devicegate.store.transaction import Transaction
from devicegate.tasks import Tasks
from devicegate_broker.assistant import errors
from devicegate_broker.assistant.accounts import Accounts
from devicegate_broker.assistant.chats import Chats
from devicegate_broker.assistant.errors import MobilerunError
from devicegate_broker.assistant.history import History, Json, pending
from devicegate_broker.assistant.observer import SHARE_SECONDS, Observer
from devicegate_broker.assistant.records import Chat, Turn, arrived
from devicegate_broker.assistant.waiting import Waiting
from devicegate_broker.assistant.watchers import Watchers
from devicegate_broker.leases import Lease
from devicegate_broker.metrics import waited
from devicegate_broker.owners import Owner
from devicegate_broker.quota import Quota

POLL = "Call assistant operation=get_messages to poll; do not resend the message."
NOT_DELIVERED = "The history shows that the message did not reach Mobilerun. It is safe to send it again."
_ANSWER = "A card in pending blocks the turn. Get the user's decision and answer it; do not resend the message."
_NUDGE = (
    "The turn failed before the assistant replied, but your message is in the history. Do not resend it: "
    'check get_messages, then send a short nudge such as "are you still on it?".'
)
_REPORT = "The turn did not complete. Read get_messages and tell the user what happened; do not retry in silence."
_CUT_OFF = "Turn exceeded"
_REPLY_GRACE_SECONDS = 1.0

# Mobilerun's final reply, why it refused the message, or nothing.
Delivery = Json | Refusal | None


def _last_id(chat: Chat) -> str:
    return chat.last.id if chat.last else ""


class Sender:
    def __init__(
        self, accounts: Accounts, chats: Chats, observer: Observer, watchers: Watchers, waiting: Waiting, quota: Quota
    ) -> None:
        self._accounts = accounts
        self._chats = chats
        self._observer = observer
        self._watchers = watchers
        self._waiting = waiting
        self._quota = quota
        self.tasks = Tasks()

    async def send(self, sender: Owner, chat: Chat, message: str, deadline: float) -> Json:
        digest = hashlib.sha256(f"{chat.id} {message.strip()}".encode()).hexdigest()
        last_at_call = _last_id(chat)
        while True:
            last_before_read, repeat = _last_id(chat), chat.turn is not None and chat.turn.digest == digest
            chat, before = await self._observer.look(chat, max_age=SHARE_SECONDS if repeat else 0)
            if await self._is_repeat(chat, digest, last_at_call, before):
                return self._outcome(chat, chat.turn, before, None, ()) | {"duplicate": True}
            turn = Turn(secrets.token_hex(16), sender, digest, before.turn_id, before.last_user_id)
            # From the intent on, the work must not stop with its caller.
            begin = self.tasks.spawn(self._begin(chat, last_before_read, turn, message, deadline))
            chat, delivery = await asyncio.shield(begin)
            if chat.turn and chat.turn.digest == digest:
                return await self._follow(chat, chat.turn, delivery, deadline)
            if chat.turn and not chat.turn.presumed:
                raise errors.explain("send", True, 409, None, 0)

    async def _is_repeat(self, chat: Chat, digest: str, last_at_call: str, history: History) -> bool:
        last = chat.last
        if last is None or last.digest != digest:
            return False
        if last.verdict == "lost" and arrived(last, history):
            # It turned up after we had called it lost.
            await self._chats.update(chat, last=replace(last, verdict="ended"))
            return True
        # Nobody had seen that turn end when this call was made, so it is not a new request.
        return last.verdict == "ended" and last.id != last_at_call

    async def _follow(self, chat: Chat, turn: Turn, delivery: asyncio.Task[Delivery] | None, deadline: float) -> Json:
        old_cards = chat.open_cards if delivery else ()
        chat = await self._waiting.until(
            chat, lambda c: not c.turn or c.turn.id != turn.id or set(c.open_cards) - set(old_cards), deadline
        )
        over = chat.turn is None or chat.turn.id != turn.id
        if delivery and (over or hurry.current.get().now):
            # History can be a moment ahead of the reply, which alone has `errorText`.
            # And a wait that was cut short must not call a message running that is about to be refused.
            with waited.get():
                await asyncio.wait([delivery], timeout=_REPLY_GRACE_SECONDS)
        reply = delivery.result() if delivery and delivery.done() and not delivery.cancelled() else None
        if isinstance(reply, Refusal):
            raise reply
        if over and chat.last and chat.last.id == turn.id and chat.last.verdict != "ended":
            raise Refusal("not_delivered", NOT_DELIVERED)
        history = None
        if over or chat.open_cards:
            try:
                chat, history = await self._observer.look(chat)
            except MobilerunError as error:
                if reply is None and error.code in ("not_found", "conversation_gone"):
                    raise
        outcome = self._outcome(chat, None if over else chat.turn, history, reply, old_cards)
        return outcome if delivery else outcome | {"duplicate": True}

    async def _begin(
        self, chat: Chat, last_before_read: str, turn: Turn, message: str, deadline: float
    ) -> tuple[Chat, asyncio.Task[Delivery] | None]:
        """Gives no delivery if another turn is in the way, or if one has ended since history was read."""

        async def change(current: Chat, transaction: Transaction) -> Chat | None:
            if (current.turn and not current.turn.presumed) or _last_id(current) != last_before_read:
                return None
            transaction.replicated = True
            now = time.time()
            return replace(current, turn=turn, changed_at=now, awaited_until=now + deadline - time.monotonic() + 1)

        claimed = await self._watchers.claim(chat, change)
        if claimed is None:
            return await self._chats.latest(chat), None
        begun, lease = claimed
        return begun, self.tasks.spawn(self._deliver(begun, turn, message, lease))

    async def _deliver(self, chat: Chat, turn: Turn, message: str, lease: Lease) -> Delivery:
        assert turn.sender is not None
        try:
            await self._quota.reserve(turn.id, turn.sender)
            # A turn that was closed meanwhile has had its release already, and its caller may have been told.
            current = (await self._chats.latest(chat)).turn
            if not lease.held or current is None or current.id != turn.id or current.verdict:
                await self._quota.release(turn.id, turn.sender)
                raise Refusal("unavailable", "The message was not sent. Send it again.")
            reply = await self._accounts.of(chat.tenant).send(chat.id, message)
        except Refusal as refusal:
            if refusal.code != "outcome_unknown":
                await self._record(chat, self._observer.close_turn(chat, turn, "refused"))
                return refusal
            reply = None
        if reply is None or str(reply.get("errorText")).startswith(_CUT_OFF):
            await self._record(chat, self._chats.update_turn(chat, turn, doubt_since=time.time()))
            return None
        await self._record(chat, self._chats.update_turn(chat, turn, replied=True))
        return reply

    async def _record(self, chat: Chat, write: Awaitable[object]) -> None:
        """If what we learned cannot be stored, the watch is given up, and its next holder goes by the history."""
        try:
            await write
        except Refusal:
            self._watchers.abandon(chat)

    def _outcome(
        self, chat: Chat, turn: Turn | None, history: History | None, reply: Json | None, old_cards: tuple[str, ...]
    ) -> Json:
        cards = history.cards if history else []
        if any(card.id not in old_cards for card in cards):
            return {"status": "running", "chatSessionId": chat.id, "pending": pending(cards), "next": _ANSWER}
        if reply is None and (turn or history is None):
            running: Json = {"status": "running", "chatSessionId": chat.id, "next": POLL}
            return running | ({"delivered": turn.seen_active or None} if turn and turn.doubt_since else {})
        text = reply.get("assistantText") if reply else history and history.reply_text()
        error, outcome = reply and reply.get("errorText"), history and not turn and history.outcome
        result: Json = {"status": "completed", "chatSessionId": chat.id, "assistantText": text or ""}
        result |= {name: value for name, value in (("errorText", error), ("outcome", outcome)) if value}
        if error or outcome in ("error", "aborted", "crash-recovered"):
            at_birth = not text and outcome in (None, False, "error")
            result |= {"failed": True, "next": _NUDGE if at_birth else _REPORT}
        return result
