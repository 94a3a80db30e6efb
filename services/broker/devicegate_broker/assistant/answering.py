"""Answers to cards. The first one is claimed in the store, so a repeat counts once and a contradiction is refused."""

import asyncio
import hashlib
import secrets
import time
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from devicegate.common.v1.common_pb2 import Identity
from devicegate.logs import Audit, request_id
from devicegate.refusal import Refusal
from devicegate.store.transaction import Transaction
from devicegate.tasks import Tasks
from devicegate_broker.assistant import errors
from devicegate_broker.assistant.account import REQUEST_SECONDS
from devicegate_broker.assistant.accounts import Accounts
from devicegate_broker.assistant.answers import checked_answers
from devicegate_broker.assistant.chats import Chats, card_key, save_card
from devicegate_broker.assistant.errors import MobilerunError
from devicegate_broker.assistant.history import Json
from devicegate_broker.assistant.observer import Observer
from devicegate_broker.assistant.records import Answer, Card, Chat, Turn

_RESOLVED: Json = {"ok": True, "alreadyResolved": True}
_RECHECK_SECONDS = 0.1


class Answerer:
    def __init__(self, accounts: Accounts, chats: Chats, observer: Observer, audit: Audit) -> None:
        self._audit = audit
        self._accounts = accounts
        self._chats = chats
        self._observer = observer
        self.tasks = Tasks()

    async def permit(self, by: Identity, chat: Chat, card: Card, response: str) -> Json:
        return await self._answer(by, chat, card, "/permission", {"permissionId": card.card.id, "response": response})

    async def reply(self, by: Identity, chat: Chat, card: Card, answers: list[list[Json]]) -> Json:
        answers = checked_answers(card.card.shown["questions"], answers)
        return await self._answer(by, chat, card, "/question", {"questionId": card.card.id, "answers": answers})

    async def dismiss(self, by: Identity, chat: Chat, card: Card) -> Json:
        """Dismissing a question that is already resolved changes nothing, and is no error."""
        try:
            return await self._answer(by, chat, card, "/question/reject", {"questionId": card.card.id})
        except Refusal as refusal:
            if refusal.code not in ("not_found", "already_answered"):
                raise
            return _RESOLVED

    async def refer(self, chat: Chat, card_ids: list[str]) -> None:
        async def change(current: Chat, transaction: Transaction) -> Chat | None:
            for card_id in card_ids:
                card = await transaction.read(card_key(chat.tenant, card_id), Card)
                if card and not card.referred:
                    save_card(transaction, chat.tenant, replace(card, referred=True))
            return current if transaction.writes else None

        if card_ids:
            await self._chats.change(chat, change)

    async def _answer(self, by: Identity, chat: Chat, card: Card, route: str, fields: Json) -> Json:
        digest = hashlib.sha256(msgspec.json.encode([route, fields])).hexdigest()
        while True:
            earlier = card.answer
            if earlier and earlier.state == "sending" and time.time() < earlier.at + REQUEST_SECONDS + 1:
                await asyncio.sleep(_RECHECK_SECONDS)
                card = await self._reread(chat, card)
                continue
            if earlier and earlier.state != "accepted" and not card.closed:
                # Its fate is unknown, so it is settled by reading: a card that is still open did not get it.
                await self._observer.look(await self._chats.latest(chat), max_age=0)
                card = await self._reread(chat, card)
                if card.answer != earlier:
                    continue
            if card.closed:
                if earlier is None:
                    raise errors.no_card()
                if earlier.digest != digest:
                    raise Refusal(
                        "already_answered", "This card has a different answer, which stands. Call get_messages."
                    )
                return _RESOLVED
            # Once it is claimed, the answer must not stop with its caller.
            outcome = await asyncio.shield(
                self.tasks.spawn(self._claim_and_send(by, chat, card, digest, route, fields))
            )
            if isinstance(outcome, Refusal):
                raise outcome
            if outcome:
                return {"ok": True}
            card = await self._reread(chat, card)

    async def _claim_and_send(
        self, by: Identity, chat: Chat, card: Card, digest: str, route: str, fields: Json
    ) -> bool | Refusal:
        """False if another answer got there first."""
        claim = Answer(digest, time.time(), "sending")
        if not await self._set_answer(chat, card.card.id, card.answer, claim):
            return False
        # Before the send, so that no decision can take effect without a line that names who made it.
        verb = "answer" if "answers" in fields else "approve" if fields.get("response") == "once" else "reject"
        self._audit.record(request_id.get(), by, f"approvals.{verb}", target=card.card.id)
        try:
            await self._accounts.of(chat.tenant).answer(route, fields, digest)
        except MobilerunError as error:
            unsure = replace(claim, state="unsure") if error.may_have_acted else None
            await self._set_answer(chat, card.card.id, claim, unsure)
            with suppress(Refusal):
                await self._observer.look(await self._chats.latest(chat), max_age=0)
            if not (unsure and (await self._reread(chat, card)).closed):
                return error
            claim = unsure
        await self._set_answer(chat, card.card.id, claim, replace(claim, state="accepted"))
        return True

    async def _set_answer(self, chat: Chat, card_id: str, expected: Answer | None, answer: Answer | None) -> bool:
        async def change(current: Chat, transaction: Transaction) -> Chat | None:
            card = await transaction.read(card_key(chat.tenant, card_id), Card)
            if card is None or card.answer != expected or (card.closed and answer and answer.state == "sending"):
                return None
            accepted = answer is not None and answer.state == "accepted"
            save_card(transaction, chat.tenant, replace(card, answer=answer, closed=card.closed or accepted))
            transaction.replicated = True
            now = time.time()
            if not accepted:
                return replace(current, changed_at=now)
            # A turn that had stopped for this card may start again, so it is followed until history says.
            turn = current.turn or Turn(secrets.token_hex(16), doubt_since=now)
            still_open = tuple(each for each in current.open_cards if each != card_id)
            return replace(current, turn=turn, open_cards=still_open, changed_at=now)

        return await self._chats.change(chat, change) is not None

    async def _reread(self, chat: Chat, card: Card) -> Card:
        (current,) = await self._chats.cards(chat.tenant, [card.card.id])
        if current is None or current.chat != card.chat:
            raise errors.no_card()
        return current
