"""Cards as people see and decide them. With `assistant:approve`, every card of one's own tenant."""

import asyncio
import time
from contextlib import suppress

from devicegate.common.v1.common_pb2 import Identity
from devicegate.durations import iso_time
from devicegate.refusal import Refusal
from devicegate_broker.assistant.assistant import Assistant
from devicegate_broker.assistant.chats import open_cards_index
from devicegate_broker.assistant.history import Json
from devicegate_broker.assistant.records import Card, Chat

_LISTED = 500
_SEARCH_EVERY_SECONDS = 5
_SEARCH_SECONDS = 5
_SEARCHED_AT_ONCE = 20


class Approvals:
    def __init__(self, assistant: Assistant) -> None:
        self._assistant = assistant
        self._searched_at: dict[str, float] = {}

    async def open_cards(self, tenant: str) -> Json:
        if tenant not in self._assistant.accounts.by_tenant:
            return {"cards": []}
        if time.monotonic() - self._searched_at.get(tenant, float("-inf")) > _SEARCH_EVERY_SECONDS:
            self._searched_at[tenant] = time.monotonic()
            # What the store knows is still worth showing while Mobilerun is down.
            with suppress(Refusal, TimeoutError):
                await asyncio.wait_for(self._search(tenant), _SEARCH_SECONDS)
        return {"cards": list(map(_shown, await self._open(tenant)))}

    async def approve(self, by: Identity, card_id: str) -> Json:
        chat, card = await self._card(by.tenant, card_id)
        if card.card.kind != "permission":
            raise Refusal("invalid_argument", "That card is a question. It is answered or rejected, not approved.")
        return await self._assistant.answerer.permit(by, chat, card, "once")

    async def answer(self, by: Identity, card_id: str, answers: list[list[Json]]) -> Json:
        chat, card = await self._card(by.tenant, card_id)
        if card.card.kind != "question":
            raise Refusal("invalid_argument", "That card asks for permission. It is approved or rejected.")
        return await self._assistant.answerer.reply(by, chat, card, answers)

    async def reject(self, by: Identity, card_id: str) -> Json:
        chat, card = await self._card(by.tenant, card_id)
        if card.card.kind == "question":
            return await self._assistant.answerer.dismiss(by, chat, card)
        return await self._assistant.answerer.permit(by, chat, card, "reject")

    async def _card(self, tenant: str, card_id: str) -> tuple[Chat, Card]:
        found = await self._assistant.card(tenant, card_id)
        self._assistant.accounts.require_full_profile(tenant, "Deciding a card")
        return found

    async def _open(self, tenant: str) -> list[Card]:
        chats = self._assistant.chats
        ids = [member for member, _ in await chats.store.members(open_cards_index(tenant), limit=_LISTED)]
        return [card for card in await chats.cards(tenant, ids) if card]

    async def _search(self, tenant: str) -> None:
        """Looks where no watcher does: turns started outside the gateway, and cards that outlived their turn."""
        assistant = self._assistant
        active = [str(s.get("id")) for s in await assistant.accounts.of(tenant).sessions() if s.get("turnActive")]
        ids = [*dict.fromkeys([*active, *(card.chat for card in await self._open(tenant))])]
        chats = [
            chat or Chat(each, tenant) for each, chat in zip(ids, await assistant.chats.get_many(ids), strict=True)
        ]
        unwatched = [chat for chat in chats if chat.tenant == tenant and not chat.turn]
        for start in range(0, len(unwatched), _SEARCHED_AT_ONCE):
            await asyncio.gather(*map(self._look, unwatched[start : start + _SEARCHED_AT_ONCE]))

    async def _look(self, chat: Chat) -> None:
        try:
            await self._assistant.observer.look(chat)
        except Refusal as refusal:
            if refusal.code in ("not_found", "conversation_gone"):
                await self._assistant.observer.forget(chat)


def _shown(card: Card) -> Json:
    content = {name: value for name, value in card.card.shown.items() if not name.endswith("Id")}
    return {
        "id": card.card.id,
        "kind": card.card.kind,
        "askedBy": card.asker.subject if card.asker else None,
        "conversation": card.chat,
        "openedAt": iso_time(card.opened_at),
        **content,
    }
