"""The nine operations of the `assistant` tool."""

import asyncio
import secrets
import time
from urllib.parse import quote

from msgspec.structs import replace

from devicegate.access import ASSISTANT_APPROVE
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate.results import json_result
from devicegate_broker.assistant import errors
from devicegate_broker.assistant.accounts import READING
from devicegate_broker.assistant.assistant import Assistant, may_reach
from devicegate_broker.assistant.definition import OPERATIONS
from devicegate_broker.assistant.errors import MobilerunError
from devicegate_broker.assistant.history import CardKind, Json, pending
from devicegate_broker.assistant.observer import DEFAULT_MESSAGES
from devicegate_broker.assistant.records import Card, Chat, arrived, judge
from devicegate_broker.assistant.sending import NOT_DELIVERED
from devicegate_broker.owners import Owner

_DEFAULT_WAIT_SECONDS = 45
_SESSION_FIELDS = (
    "id",
    "title",
    "description",
    "status",
    "pinned",
    "turnActive",
    "lastActiveAt",
    "createdAt",
    "costUsd",
)
_IDS = ("sessionId", "permissionId", "questionId", "expectedTurnId")


class AssistantTool:
    def __init__(self, assistant: Assistant) -> None:
        self._assistant = assistant

    async def run(self, caller: Identity, arguments: Json) -> bytes:
        operation = arguments["operation"]
        self._assistant.accounts.of(caller.tenant)
        if operation not in READING:
            self._assistant.accounts.require_full_profile(caller.tenant, operation)
        needs, may = OPERATIONS[operation]
        given = {name: arguments[name] for name in needs + may if name in arguments}
        given |= {name: given[name].strip() for name in _IDS if name in given}
        for name in needs:
            if not str(given.get(name, "")).strip():
                raise Refusal("invalid_argument", f"{operation} needs {name}.")
        return json_result(await getattr(self, f"_{operation}")(caller, given))

    async def _list_sessions(self, caller: Identity, given: Json) -> Json:
        sessions = await self._assistant.accounts.of(caller.tenant).sessions()
        chats = await self._assistant.chats.get_many([str(session.get("id")) for session in sessions])
        outside, me = Chat("", caller.tenant), Owner.of(caller)
        return {
            "sessions": [
                _shown(session)
                for session, chat in zip(sessions, chats, strict=True)
                if may_reach(caller, chat or outside) and (not given.get("mine") or (chat and chat.owner == me))
            ]
        }

    async def _create_session(self, caller: Identity, given: Json) -> Json:
        # A conversation that was made must get its owner, even if the caller has left.
        return await asyncio.shield(self._assistant.answerer.tasks.spawn(self._create(caller, given)))

    async def _create(self, caller: Identity, given: Json) -> Json:
        account, key = self._assistant.accounts.of(caller.tenant), secrets.token_hex(16)
        try:
            created = await account.create(given, key)
        except MobilerunError as error:
            if not error.may_have_acted:
                raise
            # Under the same key, Mobilerun gives back the first conversation if there is one.
            created = await account.create(given, key)
        session = created.get("session")
        if not isinstance(session, dict) or not isinstance(session.get("id"), str):
            raise errors.no_answer("its reply names no conversation", acts=True)
        await self._assistant.chats.update(
            Chat(session["id"], caller.tenant), tenant=caller.tenant, owner=Owner.of(caller)
        )
        return {"session": _shown(session)}

    async def _update_session(self, caller: Identity, given: Json) -> Json:
        chat = await self._assistant.chat(caller, given.pop("sessionId"))
        if not given.get("title", "").strip():
            given.pop("title", None)
        if not given:
            raise Refusal(
                "invalid_argument", "update_session needs at least one of title, description, pinned, status."
            )
        updated = (await self._assistant.accounts.of(caller.tenant).update(chat.id, given)).get("session")
        if given.get("status") == "archived":
            await self._assistant.observer.forget(chat)
        return {"session": _shown(updated if isinstance(updated, dict) else {"id": chat.id})}

    async def _send_message(self, caller: Identity, given: Json) -> Json:
        deadline = time.monotonic() + given.get("waitSeconds", _DEFAULT_WAIT_SECONDS)
        chat = await self._assistant.chat(caller, given["sessionId"])
        result = await self._assistant.sender.send(Owner.of(caller), chat, given["message"], deadline)
        return await self._with_referrals(caller, chat, result)

    async def _get_messages(self, caller: Identity, given: Json) -> Json:
        assistant, limit = self._assistant, given.get("limit", DEFAULT_MESSAGES)
        deadline = time.monotonic() + given.get("waitSeconds", 0)
        chat, history = await assistant.observer.look(await assistant.chat(caller, given["sessionId"]), limit)
        if "waitSeconds" in given:
            cards = await assistant.chats.cards(chat.tenant, list(chat.open_cards))
            # A caller who has been told that a person must decide is waiting for that person.
            theirs = {c.card.id for c in cards if c and c.referred and ASSISTANT_APPROVE not in caller.scopes}

            def done(now: Chat) -> bool:
                return bool(set(now.open_cards) - theirs) or not (now.turn or now.open_cards)

            if not done(chat):
                chat, history = await assistant.observer.look(
                    await assistant.waiting.until(chat, done, deadline), limit
                )
        # Until history shows the turn that we know is coming, it would report the one before as the outcome.
        # The reply to the send may be newer than this history, so it does not count here.
        coming = chat.turn is not None and not history.active and not judge(replace(chat.turn, replied=False), history)
        result = {
            "turnActive": history.active or coming,
            "lastTurnOutcome": None if coming else history.outcome,
            "turn": None if coming else history.turn,
            "messages": history.messages[-limit:],
            "pending": pending(history.cards),
        }
        if not chat.turn and chat.last and chat.last.verdict == "lost" and not arrived(chat.last, history):
            result |= {"delivered": False, "next": NOT_DELIVERED}
        return await self._with_referrals(caller, chat, result)

    async def _abort(self, caller: Identity, given: Json) -> Json:
        assistant = self._assistant
        chat = await assistant.chat(caller, given["sessionId"])
        await assistant.accounts.of(caller.tenant).abort(chat.id, given.get("expectedTurnId"))
        if chat.turn or chat.open_cards:
            await assistant.chats.update(chat, changed_at=time.time())
        return {"ok": True}

    async def _answer_permission(self, caller: Identity, given: Json) -> Json:
        chat, card = await self._card(caller, given["permissionId"], "permission")
        if given["response"] == "once" and ASSISTANT_APPROVE not in caller.scopes:
            await self._assistant.answerer.refer(chat, [card.card.id])
            raise Refusal("insufficient_scope", f"Approving needs {ASSISTANT_APPROVE}. {self._referral(card.card.id)}")
        return await self._assistant.answerer.permit(caller, chat, card, given["response"])

    async def _answer_question(self, caller: Identity, given: Json) -> Json:
        chat, card = await self._card(caller, given["questionId"], "question")
        return await self._assistant.answerer.reply(caller, chat, card, given["answers"])

    async def _reject_question(self, caller: Identity, given: Json) -> Json:
        return await self._assistant.answerer.dismiss(
            caller, *await self._card(caller, given["questionId"], "question")
        )

    async def _card(self, caller: Identity, card_id: str, kind: CardKind) -> tuple[Chat, Card]:
        chat, card = await self._assistant.card(caller.tenant, card_id)
        if card.card.kind != kind or not may_reach(caller, chat):
            raise errors.no_card()
        return chat, card

    async def _with_referrals(self, caller: Identity, chat: Chat, result: Json) -> Json:
        ids = [card["permissionId"] for card in result.get("pending", {}).get("permissions", ())]
        if not ids or ASSISTANT_APPROVE in caller.scopes:
            return result
        await self._assistant.answerer.refer(chat, ids)
        return result | {"approval": self._referral(ids[0])}

    def _referral(self, card_id: str) -> str:
        base = (self._assistant.accounts.settings.public_url or "").rstrip("/")
        link = f"give one the link {base}/console/#approvals/{quote(card_id, safe='')} or " if base else ""
        return (
            f"A person must decide: {link}ask one to run `devicegate approvals list`. "
            "Meanwhile call get_messages with waitSeconds to wait for them."
        )


def _shown(session: Json) -> Json:
    return {name: session.get(name) for name in _SESSION_FIELDS}
