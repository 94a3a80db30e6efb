"""A conversation's history, curated, whichever route it came from."""

from typing import Any, Literal, NamedTuple

import msgspec

Json = dict[str, Any]
CardKind = Literal["permission", "question"]

_CARD_KINDS: dict[object, CardKind] = {"tool-hitl-approval": "permission", "tool-question": "question"}
_OPEN = "input-available"


class OpenCard(msgspec.Struct, frozen=True):
    id: str
    kind: CardKind
    # As `pending` shows it.
    shown: Json


class History(NamedTuple):
    # Oldest first.
    messages: list[Json]
    # Whether there is nothing older.
    whole: bool
    cards: list[OpenCard]
    active: bool
    turn: Json | None
    outcome: str | None
    # When the read began, on the wall clock.
    read_at: float

    @property
    def turn_id(self) -> str:
        return str(self.turn["id"]) if self.turn else ""

    @property
    def last_user_id(self) -> str:
        return next((str(message["id"]) for message in reversed(self.messages) if message["role"] == "user"), "")

    def reply_text(self) -> str:
        """What the assistant has said since the last message to it."""
        texts: list[str] = []
        for message in reversed(self.messages):
            if message["role"] == "user":
                break
            if message["role"] == "assistant":
                texts[:0] = [str(part["text"]) for part in message["parts"] if part["type"] == "text" and part["text"]]
        return "\n\n".join(texts)


def objects(value: object) -> list[Json]:
    """Mobilerun promises little about its shapes, so anything else in a list is passed over."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def card_of(part: Json) -> OpenCard | None:
    kind, given = _CARD_KINDS.get(str(part.get("type"))), _object(part.get("input"))
    if kind == "permission":
        card_id = part.get("toolCallId") or given.get("permissionID")
        shown = {"permissionId": card_id, **{name: given.get(name) for name in ("action", "title", "params")}}
    elif kind == "question":
        card_id = given.get("questionID") or part.get("toolCallId")
        shown = {"questionId": card_id, "questions": given.get("questions")}
    else:
        return None
    return OpenCard(card_id, kind, shown) if isinstance(card_id, str) and card_id else None


def _part(part: Json) -> Json:
    kind = part.get("type")
    if kind == "text":
        return {"type": kind, "text": part.get("text")}
    if str(kind) in _CARD_KINDS:
        return part
    return {"type": kind, **{name: part[name] for name in ("toolCallId", "state") if name in part}}


def curate(raw: list[Json], whole: bool, turn_data: Json, read_at: float) -> History:
    """`turn_data` is the flat route's body, or the paged route's `turn`."""
    messages: list[Json] = [
        {name: message.get(name) for name in ("id", "role", "createdAt", "source")}
        | {"parts": [_part(part) for part in objects(message.get("parts"))]}
        for message in raw
    ]
    # A card can show twice: in its own message, and in a row that is added for it. The later one counts.
    latest = {card.id: (card, part) for m in messages for part in m["parts"] if (card := card_of(part))}
    state = _object(turn_data.get("turnState"))
    return History(
        messages,
        whole,
        [card for card, part in latest.values() if part.get("state") == _OPEN],
        turn_data.get("turnActive") is True,
        {name: state.get(name) for name in ("id", "phase", "outcome")} if state else None,
        turn_data.get("lastTurnOutcome") or state.get("outcome"),
        read_at,
    )


def without_cards(history: History, answered: set[str]) -> History:
    """Mobilerun's history may lag behind an answer that it has accepted."""
    if not answered:
        return history

    def closed(part: Json) -> Json:
        card = card_of(part)
        return (
            part | {"state": "output-available"}
            if card and card.id in answered and part.get("state") == _OPEN
            else part
        )

    messages = [message | {"parts": list(map(closed, message["parts"]))} for message in history.messages]
    return history._replace(messages=messages, cards=[card for card in history.cards if card.id not in answered])


def pending(cards: list[OpenCard]) -> Json:
    return {
        "permissions": [card.shown for card in cards if card.kind == "permission"],
        "questions": [card.shown for card in cards if card.kind == "question"],
    }
