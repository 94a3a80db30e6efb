"""The simulated service: its switches, and an account for each key."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from devicegate_cli.sandbox.mobilerun.chat import Chat
from devicegate_cli.sandbox.mobilerun.script import Json


class ApiError(Exception):
    def __init__(self, status: int, detail: str, **more: str) -> None:
        self.status = status
        self.body = {"title": detail, "status": status, "detail": detail, **more}


@dataclass
class Account:
    chats: dict[str, Chat] = field(default_factory=dict)
    has_credits: bool = True
    max_turns: int | None = None
    # By route and Idempotency-Key: the request's body, and its reply.
    _replies: dict[tuple[str, str], tuple[str, Json]] = field(default_factory=dict)

    def chat(self, chat_id: str, even_archived: bool = False) -> Chat:
        chat = self.chats.get(chat_id)
        if not chat or (chat.fields["status"] == "archived" and not even_archived):
            raise ApiError(404, "Session not found")
        return chat

    def chat_with_card(self, card_id: str, kind: str) -> Chat:
        for chat in self.chats.values():
            if card_id in chat.cards and chat.cards[card_id]["type"] == kind:
                return chat
        raise ApiError(404, "No such card")

    def recall(self, route: str, key: str, body: Json) -> Json | None:
        if (route, key) not in self._replies:
            return None
        asked, reply = self._replies[route, key]
        if asked != json.dumps(body, sort_keys=True):
            raise ApiError(422, "The key was used for another request", code="idempotency_key_reused")
        return reply

    def remember(self, route: str, key: str, body: Json, reply: Json) -> Json:
        if key:
            self._replies[route, key] = json.dumps(body, sort_keys=True), reply
        return reply


class Service:
    def __init__(self, keys: Iterable[str], route: str = "paged") -> None:
        self.accounts = {key: Account() for key in keys}
        # The history route that is served: "flat" or "paged".
        self.route = route
        self.cutoff_seconds = 110.0
        # Sources differ on how a send is cut off: 504, or 200 with errorText.
        self.cutoff_status = 504
        self.slow_seconds = 60.0
        # How long an aborted turn takes to stop.
        self.stop_seconds = 0.0
