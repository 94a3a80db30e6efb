"""The parts of the assistant, wired together, and who may reach which conversation."""

from devicegate.access import ASSISTANT_SHARED
from devicegate.common.v1.common_pb2 import Identity
from devicegate.logs import Audit
from devicegate.settings import Settings
from devicegate.store import Store
from devicegate.tasks import Tasks
from devicegate_broker.assistant import errors
from devicegate_broker.assistant.accounts import Accounts
from devicegate_broker.assistant.answering import Answerer
from devicegate_broker.assistant.chats import Chats
from devicegate_broker.assistant.observer import Observer
from devicegate_broker.assistant.records import Card, Chat
from devicegate_broker.assistant.sending import Sender
from devicegate_broker.assistant.waiting import Waiting
from devicegate_broker.assistant.watchers import Watchers
from devicegate_broker.leases import Leases
from devicegate_broker.owners import Owner
from devicegate_broker.quota import Quota

_HEAR_SECONDS = 0.2
_ADOPT_SECONDS = 0.5
# Long enough for a message to be on the wire. Hanging up after that does not stop its turn.
_SEND_GRACE_SECONDS = 2


def may_reach(caller: Identity, chat: Chat) -> bool:
    """Two tenants may share a Mobilerun key, so even `assistant:shared` stops at another tenant's conversation."""
    return chat.tenant == caller.tenant and (ASSISTANT_SHARED in caller.scopes or chat.owner == Owner.of(caller))


class Assistant:
    def __init__(self, settings: Settings, store: Store, leases: Leases, quota: Quota, audit: Audit) -> None:
        self.accounts = Accounts(settings)
        self.chats = Chats(store)
        self.observer = Observer(self.accounts, self.chats, quota)
        self.watchers = Watchers(self.accounts, self.chats, self.observer, leases)
        self.waiting = Waiting(self.chats)
        self.sender = Sender(self.accounts, self.chats, self.observer, self.watchers, self.waiting, quota)
        self.answerer = Answerer(self.accounts, self.chats, self.observer, audit)
        self._duties = Tasks()
        self._duties.repeat(self.chats.listeners.poll, lambda: _HEAR_SECONDS)
        self._duties.repeat(self.watchers.adopt_orphans, lambda: _ADOPT_SECONDS)

    async def chat(self, caller: Identity, chat_id: str) -> Chat:
        """A foreign id and an unknown one get the same answer."""
        chat = await self.chats.get(chat_id) or Chat(chat_id, caller.tenant)
        if not may_reach(caller, chat):
            raise errors.no_conversation()
        return chat

    async def card(self, tenant: str, card_id: str) -> tuple[Chat, Card]:
        """Any card of the tenant. Whether the caller may reach it is still to be asked."""
        (card,) = await self.chats.cards(tenant, [card_id])
        chat = await self.chats.get(card.chat) if card else None
        if card is None or chat is None:
            raise errors.no_card()
        return chat, card

    async def hand_over(self) -> None:
        await self._duties.cancel()

    async def close(self, grace: float) -> None:
        await self.answerer.tasks.finish(grace)
        await self.sender.tasks.finish(_SEND_GRACE_SECONDS)
        await self.watchers.close()
        await self.accounts.close()
