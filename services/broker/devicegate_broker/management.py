"""The management operations that the Broker serves. Each change leaves an audit line that names who made it."""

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
        self._audit = audit

    async def run(self, caller: Identity, name: str, given: Json) -> Json:
        match name:
            case "approvals.list":
                return await self._approvals.open_cards(caller.tenant)
            case "approvals.approve":
                result = await self._approvals.approve(caller.tenant, given["id"])
            case "approvals.reject":
                result = await self._approvals.reject(caller.tenant, given["id"])
            case _:
                raise Refusal("unsupported", "This Broker does not have that operation.")
        # By now the id is known to be one of ours.
        self._audit.record(request_id.get(), caller, name, target=given["id"].strip())
        return result
