"""`appium_session_management`: the Broker answers it, so that a worker's idea of "the" session never counts."""

import time
from typing import Any

from msgspec.structs import replace

from devicegate.access import OPERATOR
from devicegate.common.v1.common_pb2 import Identity
from devicegate.durations import format_duration
from devicegate.refusal import Refusal
from devicegate.results import text_result
from devicegate.store import Delete
from devicegate.store.transaction import Transaction, read
from devicegate_broker.farm.farm import Farm
from devicegate_broker.farm.inventory import Wanted, server_name
from devicegate_broker.farm.ledger import bound_key, selection_key
from devicegate_broker.farm.records import DELETED, DETACHED, Order, Session
from devicegate_broker.owners import Owner
from devicegate_broker.policy.arguments import review_arguments
from devicegate_broker.policy.capabilities import parse_capabilities, review
from devicegate_broker.tools.devices import with_choice
from devicegate_broker.workers.interface import MARKER, SESSION_TOOL, Arguments

DEFINITION: dict[str, Any] = {
    "name": SESSION_TOOL,
    "description": (
        "Manage your device sessions. create leases a device and starts a session; if it answers [pending], "
        "select that sessionId to keep waiting. delete frees the device: do it when you are done. select also sets "
        "the session that other tools use when sessionId is left out. attach and detach take up or let go of a "
        "session started outside this gateway."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["create", "attach", "detach", "delete", "list", "select"]},
            "platform": {"type": "string", "enum": ["ios", "android", "general"]},
            "capabilities": {
                "type": "string",
                "contentMediaType": "application/json",
                "description": 'A JSON object, e.g. {"appium:app":"https://…"}. udid, deviceName and '
                "platformVersion choose among your devices.",
            },
            "remoteServerUrl": {"type": "string", "description": "Chooses among your servers. Usually left out."},
            "sessionId": {"type": "string"},
        },
        "required": ["action"],
    },
    "annotations": {"destructiveHint": True, "readOnlyHint": False, "openWorldHint": False},
}
_LISTED = 500


def require_own_worker(farm: Farm, caller: Identity, worker: str, what: str) -> None:
    if farm.fleet.inventory.worker_is_shared(worker) and OPERATOR not in caller.roles:
        raise Refusal("insufficient_scope", f"{what} needs the role operator on a worker that several tenants share.")


class SessionTool:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm

    async def run(self, caller: Identity, arguments: Arguments) -> bytes:
        owner, session_id = Owner.of(caller), arguments.get("sessionId")
        match arguments.get("action"):
            case "create":
                return await self.create(owner, SESSION_TOOL, arguments)
            case "attach":
                return await self._attach(caller, arguments)
            case "list":
                return await self._list(owner)
            case "select":
                return await self._select(owner, session_id)
            case "delete" | "detach" as action:
                return await self._end(owner, session_id, detach=action == "detach")
        raise Refusal("invalid_argument", "action is missing or unknown.")

    async def create(self, owner: Owner, tool: str, arguments: Arguments) -> bytes:
        farm, settings = self._farm, self._farm.fleet.settings
        given = arguments.pop("capabilities", "")
        given = given if isinstance(given, dict) else parse_capabilities(str(given))
        wanted, capabilities = review(given, arguments.get("platform", ""), owner.tenant, settings)
        if server := arguments.pop("remoteServerUrl", "").strip():
            wanted = replace(wanted, server=server_name(server))
            if not farm.fleet.inventory.matching(owner.tenant, Wanted(server=wanted.server)):
                raise Refusal(
                    "policy_denied",
                    "remoteServerUrl is not one of your tenant's servers. Leave it out, or ask the operator to add "
                    "it under workers.",
                )
        order = Order(capabilities)
        if tool != SESSION_TOOL:
            review_arguments(tool, arguments, owner.tenant, settings.tenants[owner.tenant].app_sources)
            order = Order(capabilities, tool, arguments)
        wanted = await with_choice(farm, owner, wanted)
        if not wanted.platform:
            devices = farm.fleet.inventory.matching(owner.tenant, wanted)
            if any(not device.platform and "platformName" not in device.capabilities for device in devices):
                raise Refusal("invalid_argument", "Say which platform: android, ios, or general with platformName.")
        return await self._announce(await farm.creator.create(owner, wanted, order), "created successfully")

    async def _announce(self, session: Session, how: str) -> bytes:
        if session.state != "running" or session.remote is None:
            raise await self._farm.reach.pending(session)
        idle = format_duration(self._farm.fleet.settings.sessions.idle_timeout)
        return text_result(
            f"{session.remote.platform.upper()} session {how} with ID: {session.id}\n"
            f"Device: {session.device_name}\nIt ends after {idle} without a call. Delete it when you are done."
        )

    async def _attach(self, caller: Identity, arguments: Arguments) -> bytes:
        farm, remote_id = self._farm, arguments.get("sessionId", "").strip()
        if not remote_id or len(remote_id) > 128 or not remote_id.replace("-", "").replace("_", "").isalnum():
            raise Refusal("invalid_argument", "attach needs sessionId: the id that the Appium server gave the session.")
        server = arguments.get("remoteServerUrl", "").strip()
        devices = farm.fleet.inventory.matching(caller.tenant, Wanted(server=server and server_name(server)))
        workers = {device.worker for device in devices}
        if len(workers) != 1:
            raise Refusal("policy_denied", "remoteServerUrl must name exactly one of your tenant's workers.")
        (name,) = workers
        require_own_worker(farm, caller, name, "attach")
        bound = Refusal("conflict", "That session is already bound to a caller.")
        if await read(farm.ledger.store, bound_key(remote_id), str):
            raise bound
        given = parse_capabilities(arguments.get("capabilities", ""))
        platform = str(given.get("platformName") or arguments.get("platform", "")).lower()
        remote, found = await farm.fleet.member(name).worker.attach(remote_id, platform)
        if (ours := await farm.ledger.get(str(found.get(MARKER)))) and ours.state != "ended":
            raise bound
        udid = str(found.get("appium:udid") or found.get("udid") or found.get("deviceUDID") or "")
        if udid or len(devices) > 1:
            devices = [device for device in devices if device.udid in ("", udid)]
        if not devices:
            raise Refusal("no_device", "That session does not run on one of your tenant's devices.")
        return await self._announce(await farm.creator.attach(Owner.of(caller), remote, devices), "attached")

    async def _list(self, owner: Owner) -> bytes:
        sessions = await self._farm.reach.listed(owner, _LISTED + 1)
        if not sessions:
            return text_result("No active sessions. Start one with action=create.")
        selected, now = await self._farm.reach.selected(owner), time.time()
        lines = [
            f"sessionId={session.id} state={session.state}"
            + (f" device={session.device_name}" if session.device_name else "")
            + (f" platform={session.remote.platform}" if session.remote else "")
            + f" age={format_duration(now - session.created_at)}"
            + (f" owner={session.owner.subject!r}" if session.owner != owner else "")
            + (" (selected)" if session.id == selected else "")
            for session in sessions[:_LISTED]
        ]
        count = f"The first {_LISTED} sessions" if len(sessions) > _LISTED else f"{len(sessions)} session(s)"
        return text_result("\n".join([f"{count}:", *lines]))

    async def _select(self, owner: Owner, session_id: object) -> bytes:
        farm = self._farm
        limits = farm.fleet.settings.sessions
        session = await farm.reach.session(owner, session_id)
        transaction = Transaction(farm.ledger.store)
        transaction.put(selection_key(owner), session.id, limits.queue_timeout + limits.max_age + 24 * 3600)
        await farm.ledger.store.commit(transaction.writes)
        session = await farm.creator.wait(session.id, time.monotonic() + limits.max_wait)
        return await self._announce(session, "selected")

    async def _end(self, owner: Owner, session_id: object, detach: bool) -> bytes:
        farm = self._farm
        session = await farm.reach.session(owner, session_id)
        if detach and not session.attached:
            raise Refusal("invalid_argument", "Only an attached session can be detached. Use action=delete.")
        await farm.end(session.id, DETACHED if detach else DELETED)
        if await farm.reach.selected(owner) == session.id:
            await farm.ledger.store.commit([Delete(selection_key(owner))])
        return text_result(f"Session {session.id} {'detached' if detach else 'deleted'} successfully.")
