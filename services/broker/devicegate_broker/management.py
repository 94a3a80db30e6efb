"""The management operations that the Broker serves. Each change leaves an audit line that names who made it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from devicegate.common.v1.common_pb2 import Identity
from devicegate.logs import Audit, request_id
from devicegate.refusal import Refusal
from devicegate_broker.assistant.approvals import Approvals
from devicegate_broker.assistant.assistant import Assistant

Json = dict[str, Any]


class Management:
    def __init__(self, assistant: Assistant, audit: Audit) -> None:
        self._approvals = Approvals(assistant)
        self._tasks = assistant.answerer.tasks
        self._audit = audit

    async def run(self, caller: Identity, name: str, given: Json) -> Json:
        match name:
            case "approvals.list":
                return await self._approvals.open_cards(caller.tenant)
            case "approvals.approve":
                decide = self._approvals.approve
            case "approvals.reject":
                decide = self._approvals.reject
            case _:
                raise Refusal("unsupported", "This Broker does not have that operation.")
        # A decision goes through even if its caller leaves, and so must its audit line.
        outcome = await asyncio.shield(self._tasks.spawn(self._audited(caller, name, decide, given["id"].strip())))
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome

    async def _audited(
        self, caller: Identity, name: str, decide: Callable[[str, str], Awaitable[Json]], card_id: str
    ) -> Json | Refusal:
        """Only a decision that reached Mobilerun, or may have, gets a line. By then the id is one of ours."""
        outcome: Json | Refusal
        try:
            outcome = await decide(caller.tenant, card_id)
            acted = not outcome.get("alreadyResolved")
        except Refusal as refusal:
            outcome, acted = refusal, refusal.code == "outcome_unknown"
        if acted:
            self._audit.record(request_id.get(), caller, name, target=card_id)
        return outcome
