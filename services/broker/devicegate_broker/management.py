"""The management operations that the Broker serves. Each change leaves an audit line that names who made it."""

from typing import Any

from devicegate.common.v1.common_pb2 import Identity
from devicegate.logs import Audit
from devicegate.refusal import Refusal
from devicegate_broker.assistant.approvals import Approvals
from devicegate_broker.assistant.assistant import Assistant
from devicegate_broker.farm.admin import FarmAdmin
from devicegate_broker.farm.farm import Farm
from devicegate_broker.overview import Overview

Json = dict[str, Any]


class Management:
    def __init__(self, farm: Farm, assistant: Assistant, audit: Audit) -> None:
        self._farm = FarmAdmin(farm, audit)
        self._overview = Overview(farm, assistant)
        self._approvals = Approvals(assistant)

    async def run(self, caller: Identity, name: str, given: Json) -> Json:
        match name:
            case "approvals.list":
                return await self._approvals.open_cards(caller.tenant)
            case "approvals.approve":
                return await self._approvals.approve(caller, given["id"].strip())
            case "approvals.reject":
                return await self._approvals.reject(caller, given["id"].strip())
            case "approvals.answer":
                return await self._approvals.answer(caller, given["id"].strip(), given["answers"])
            case "farm.overview":
                return await self._overview.of(caller)
            case "sessions.screenshot":
                return await self._overview.screenshot(caller, given["id"])
            case "sessions.delete":
                return await self._overview.delete(caller, given["id"])
            case "devices.list":
                return await self._farm.devices(caller)
            case "devices.drain" | "devices.enable":
                return await self._farm.set_drained(caller, given["name"], name == "devices.drain")
            case "sessions.list":
                return await self._farm.sessions(caller)
            case "sessions.end":
                return await self._farm.end_session(caller, given["id"], given.get("force", False))
        raise Refusal("unsupported", "This Broker does not have that operation.")
