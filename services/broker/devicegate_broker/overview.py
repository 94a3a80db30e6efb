"""The farm as the console shows it: one's own sessions to anyone, a tenant's to its admin, and all to an operator."""

import time
from collections import Counter
from typing import Any

import msgspec

from devicegate.access import ASSISTANT_APPROVE, OPERATOR
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate_broker.assistant.assistant import Assistant
from devicegate_broker.farm.admin import shown_device, shown_session
from devicegate_broker.farm.farm import Farm
from devicegate_broker.farm.ledger import QUEUE
from devicegate_broker.farm.records import DELETED
from devicegate_broker.owners import Owner

Json = dict[str, Any]

_SHOWN = 300
_SCREEN_WIDTH = 320
_SCREEN_SECONDS = 20


class Overview:
    def __init__(self, farm: Farm, assistant: Assistant) -> None:
        self._farm = farm
        self._assistant = assistant

    async def of(self, caller: Identity) -> Json:
        farm, me = self._farm, Owner.of(caller)
        settings, inventory, ledger = farm.fleet.settings, farm.fleet.inventory, farm.ledger
        operator = OPERATOR in caller.roles
        manager = operator or settings.auth.admin_role in caller.roles
        uses_devices = manager or set(settings.auth.default_scopes) <= set(caller.scopes)
        devices = (
            list(inventory.devices.values()) if operator else inventory.matching(me.tenant) if uses_devices else []
        )
        states, now = await ledger.device_states([device.key for device in devices]), time.time()

        own_ids, tenant_ids = await ledger.live_ids(me), await ledger.live_ids(me.tenant)
        ids = [*own_ids[:_SHOWN]]
        if manager:
            ids += [state.holder for state in states[:_SHOWN] if state.holder]
            ids += (
                [member for member, _ in await ledger.store.members(QUEUE, limit=_SHOWN)]
                if operator
                else tenant_ids[-_SHOWN:]
            )
        found = filter(None, await ledger.get_many(list(dict.fromkeys(ids))))
        sessions = {s.id: s for s in found if s.live and (operator or s.owner.tenant == me.tenant)}
        rows = [
            shown_device(farm, device, state, sessions.get(state.holder), now)
            | {"manageable": operator or (manager and not inventory.pool_is_shared(device.pool))}
            for device, state in zip(devices, states, strict=True)
        ]
        tenant = settings.tenants[me.tenant]
        quotas = [
            {"name": "your sessions", "used": len(own_ids), "limit": settings.auth.max_sessions},
            {"name": f"sessions of {me.tenant}", "used": len(tenant_ids), "limit": tenant.max_sessions},
        ]
        if manager and tenant.mobilerun.api_key_env:
            chats = await self._assistant.chats.with_turns()
            used = sum(chat.tenant == me.tenant and bool(chat.turn and chat.turn.sender) for chat in chats)
            quotas.append({"name": f"turns of {me.tenant}", "used": used, "limit": tenant.max_turns})
        pages = [*["approvals"] * (ASSISTANT_APPROVE in caller.scopes), "farm", *["keys"] * manager]
        return {
            "me": {"subject": me.subject, "tenant": me.tenant, "manager": manager, "operator": operator}
            | {"pages": pages, "header": settings.auth.gateway_header.title()},
            "devices": rows[:_SHOWN],
            "states": Counter(row["state"] for row in rows),
            "sessions": [
                shown_session(session) | {"own": session.owner == me}
                for session in sorted(sessions.values(), key=lambda session: session.created_at)
            ],
            "quotas": quotas,
        }

    async def screenshot(self, caller: Identity, session_id: str) -> Json:
        """Straight to the worker, so that looking does not count as use and keeps nothing alive."""
        session = await self._farm.reach.session(Owner.of(caller), session_id)
        if session.state != "running" or session.remote is None:
            raise await self._farm.reach.pending(session)
        worker = self._farm.fleet.member(session.worker).worker
        try:
            result = await worker.call(
                "appium_screenshot", {"maxWidth": _SCREEN_WIDTH}, session.remote, _SCREEN_SECONDS
            )
        except Refusal as refusal:
            # The worker's own words may hold its id for the session.
            raise Refusal(refusal.code, "The device gave no screenshot.") from None
        image: Json = msgspec.json.decode(result)["content"][-1]
        return {"mimeType": image["mimeType"], "data": image["data"]}

    async def delete(self, caller: Identity, session_id: str) -> Json:
        session = await self._farm.reach.session(Owner.of(caller), session_id)
        await self._farm.end(session.id, DELETED)
        return {"id": session.id}
