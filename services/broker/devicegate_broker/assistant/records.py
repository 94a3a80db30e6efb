"""What the store holds about conversations, turns and cards, and how a turn is judged. It holds no message text."""

from typing import Literal

import msgspec

from devicegate_broker.assistant.history import History, OpenCard
from devicegate_broker.owners import Owner

# How long history gets to show a message, or a turn's restart, that we cannot otherwise be sure of.
DOUBT_SECONDS = 4.0

Verdict = Literal["ended", "lost", "refused"]


class Turn(msgspec.Struct, frozen=True, omit_defaults=True):
    """A turn that we follow. It is written before its message is sent, and so is also the intent to send."""

    # Also the name of its quota hold.
    id: str
    # None for a turn that was started outside the gateway, or by an answer to a card.
    sender: Owner | None = None
    digest: str = ""
    # The conversation as it was before, when it was idle.
    prior_turn: str = ""
    prior_user_message: str = ""
    seen_active: bool = False
    # Mobilerun has given its final reply to the send.
    replied: bool = False
    # Since when no reply can come, so that only history can tell.
    doubt_since: float = 0
    # Set before the hold is released, and the turn is dropped after.
    verdict: Verdict | None = None

    @property
    def presumed(self) -> bool:
        """An answer may have restarted a stopped turn, and history has not shown that it did."""
        return self.sender is None and not self.seen_active


class Chat(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    tenant: str
    # None for a conversation that was made outside the gateway.
    owner: Owner | None = None
    turn: Turn | None = None
    # The lease of the Broker that follows the turn.
    watcher: str = ""
    # The latest of our own sends that is over.
    last: Turn | None = None
    open_cards: tuple[str, ...] = ()
    # History that was read before this moment is out of date.
    changed_at: float = 0
    # Someone is waiting until then, so the watcher keeps its quickest pace.
    awaited_until: float = 0


class Answer(msgspec.Struct, frozen=True):
    digest: str
    at: float
    state: Literal["sending", "unsure", "accepted"]


class Card(msgspec.Struct, frozen=True, omit_defaults=True):
    card: OpenCard
    chat: str
    asker: Owner | None
    opened_at: float
    closed: bool = False
    # It has been shown to a caller who cannot approve it, so their waits now wait for a person.
    referred: bool = False
    answer: Answer | None = None


def _moved(turn: Turn, history: History) -> bool:
    return history.turn_id != turn.prior_turn or history.last_user_id != turn.prior_user_message


def arrived(turn: Turn, history: History) -> bool:
    """The conversation was idle before the send, so any movement since is taken as our message."""
    return turn.replied or turn.seen_active or history.active or _moved(turn, history)


def judge(turn: Turn, history: History) -> Verdict | None:
    """None while the turn may still be running, or about to."""
    if history.active:
        return None
    if turn.sender is None:
        over = turn.seen_active or history.outcome not in (None, "awaiting-input")
    else:
        settled = history.turn and history.turn["outcome"] and history.turn_id != turn.prior_turn
        # Reads can overtake each other, so an idle history that has not moved may be from before the send.
        over = bool(turn.replied or settled or (turn.seen_active and _moved(turn, history)))
    if over:
        return "ended"
    if turn.doubt_since and history.read_at > turn.doubt_since + DOUBT_SECONDS:
        return "ended" if arrived(turn, history) else "lost"
    return None
