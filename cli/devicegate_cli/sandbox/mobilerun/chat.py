"""One simulated conversation. A turn is data and at most one timer, so idle turns cost nothing."""

import asyncio
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from devicegate_cli.sandbox.mobilerun import script
from devicegate_cli.sandbox.mobilerun.script import Json

OPEN = "input-available"


def now() -> str:
    return datetime.now(UTC).isoformat()


def new_id() -> str:
    return str(uuid.uuid4())


@dataclass
class Turn:
    steps: list[str]
    id: str = field(default_factory=new_id)
    started_at: str = field(default_factory=now)
    messages: list[Json] = field(default_factory=list)
    outcome: str | None = None
    error: str = ""
    abort_requested: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, role: str, parts: list[Json]) -> None:
        message = {"id": new_id(), "role": role, "parts": parts, "createdAt": now(), "source": "api", "turnId": self.id}
        self.messages.append(message)

    def say(self, text: str) -> None:
        self.add("assistant", [{"type": "text", "text": text}])

    @property
    def text(self) -> str:
        return "\n\n".join(p["text"] for m in self.messages[1:] for p in m["parts"] if p["type"] == "text")

    def state(self) -> Json:
        phase = {None: "running", "error": "failed"}.get(self.outcome, "delivered")
        return {
            "id": self.id,
            "phase": phase,
            "outcome": self.outcome,
            "startedAt": self.started_at,
            "revision": len(self.messages),
            "abortRequested": self.abort_requested,
            "reaping": False,
            **dict.fromkeys(("attachable", "claimHeld"), self.outcome is None),
        }


class Chat:
    def __init__(self, title: str, description: str | None, slow_seconds: float) -> None:
        self.id = new_id()
        self.fields: Json = {"title": title, "description": description, "status": "active", "pinned": False}
        self.created_at = self.last_active_at = now()
        self.turns: list[Turn] = []
        # Parts by card id, resolved ones too.
        self.cards: dict[str, Json] = {}
        self.replaced = False
        self.workflow_id: str | None = None
        self._slow_seconds = slow_seconds

    @property
    def active(self) -> bool:
        return bool(self.turns) and self.turns[-1].outcome is None

    @property
    def open_cards(self) -> list[str]:
        return [card_id for card_id, part in self.cards.items() if part["state"] == OPEN]

    def session(self) -> Json:
        return {
            "id": self.id,
            **self.fields,
            "turnActive": self.active,
            "createdAt": self.created_at,
            "lastActiveAt": self.last_active_at,
            "costUsd": len(self.turns) / 100,
            "costCents": len(self.turns),
            "promptStatus": "machine_replaced" if self.replaced else "ready",
            "turnStartedAt": self.turns[-1].started_at if self.active else None,
            **dict.fromkeys(("agent", "creditsUsed", "basePromptTokens", "peakPromptTokens")),
            **dict.fromkeys(("contextExhaustedAt", "createdBy")),
        }

    def begin(self, message: str) -> Turn:
        turn = Turn(script.steps_of(message, first=not self.turns))
        turn.add("user", [{"type": "text", "text": message}])
        self.turns.append(turn)
        self.last_active_at = now()
        self._go_on(turn)
        return turn

    def _go_on(self, turn: Turn) -> None:
        while turn.outcome is None:
            match step := turn.steps.pop(0) if turn.steps else "":
                case "":
                    self.end()
                case "question" | "questions" | "approval":
                    self.open_card(step)
                    return
                case "slow":
                    asyncio.get_running_loop().call_later(self._slow_seconds, self._go_on, turn)
                    return
                case "hold":
                    return
                case "tools":
                    turn.add("assistant", script.tool_parts())
                case "await":
                    self.open_card("question")
                    self.end("awaiting-input")
                case "stillborn":
                    self.end("error", "Bad Gateway")
                case "error" | "crash" | "budget":
                    turn.say("I have made a start.")
                    self.end(script.OUTCOMES[step], "The task failed" if step == "error" else "")

    def open_card(self, word: str) -> str:
        part = script.card_part(word)
        card_id: str = part["input"].get("questionID", part["toolCallId"])
        self.cards[card_id] = part
        self.turns[-1].add("assistant", [part])
        return card_id

    def resolve(self, card_id: str, output: Json | None, remark: str) -> None:
        """No `output` is a rejection."""
        self.cards[card_id] |= {"state": "output-available", "output": output} if output else {"state": "output-error"}
        turn = self.turns[-1]
        turn.say(remark)
        if not self.open_cards:
            self._go_on(turn)

    def end(self, outcome: str = "completed", error: str = "") -> None:
        turn = self.turns[-1]
        if outcome == "completed":
            turn.say("Done. This is a simulated assistant, so nothing real has happened.")
        if outcome != "awaiting-input":
            for part in (part for message in turn.messages for part in message["parts"] if part.get("state") == OPEN):
                part["state"] = "output-error"
        turn.outcome, turn.error = outcome, error
        self.last_active_at = now()
        turn.ended.set()

    def dismiss_questions(self) -> None:
        for card_id in self.open_cards:
            if self.cards[card_id]["type"] == "tool-question":
                self.cards[card_id]["state"] = "output-error"

    def _turn_data(self) -> Json:
        return {"turnActive": self.active, "turnState": self.turns[-1].state() if self.turns else None}

    def flat_history(self, limit: int) -> Json:
        messages = [message for turn in self.turns for message in turn.messages]
        outcome = self.turns[-1].outcome if self.turns else None
        shown = {"messages": messages[-limit:], "truncated": len(messages) > limit}
        return shown | {"lastTurnOutcome": outcome} | self._turn_data()

    def page(self, limit: int, before: str | None) -> Json | None:
        """None if `before` is unknown. An open card is a synthetic row of the newest page, and nowhere else."""
        end: int | None = len(self.turns)
        if before is not None:
            end = next((n for n, turn in enumerate(self.turns) if any(m["id"] == before for m in turn.messages)), None)
        if end is None:
            return None
        turns = self.turns[max(0, end - limit) : end]
        real = [m for turn in turns for m in turn.messages if not any(p.get("state") == OPEN for p in m["parts"])]
        synthetic = [
            {"id": f"pending-{card_id}", "role": "assistant", "synthetic": True, "parts": [self.cards[card_id]]}
            for card_id in (self.open_cards if before is None else ())
        ]
        return {
            "data": real + synthetic,
            "hasMore": end > limit,
            "agent": None,
            "firstId": real[0]["id"] if real else None,
            "lastId": real[-1]["id"] if real else None,
            "turn": self._turn_data() if before is None else None,
        }
