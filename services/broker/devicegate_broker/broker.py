"""Routes an allowed call to what serves it."""

from collections.abc import Awaitable

import msgspec

from devicegate.broker.v1.broker_pb2 import CALL_KIND_MANAGEMENT, CALL_KIND_RELAY, CALL_KIND_RESOURCE, CallRequest
from devicegate.logs import Audit
from devicegate.refusal import Refusal
from devicegate_broker.assistant import definition
from devicegate_broker.assistant.assistant import Assistant
from devicegate_broker.assistant.tool import AssistantTool
from devicegate_broker.farm.farm import Farm
from devicegate_broker.management import Management
from devicegate_broker.owners import Owner
from devicegate_broker.relay import Relay
from devicegate_broker.tools.catalog import Catalog
from devicegate_broker.tools.devices import select_device
from devicegate_broker.tools.forwarding import Forwarder
from devicegate_broker.tools.sessions import SessionTool
from devicegate_broker.workers.interface import SESSION_TOOL, Arguments

_decode_arguments = msgspec.json.Decoder(Arguments).decode


class Broker:
    def __init__(self, farm: Farm, assistant: Assistant, relay: Relay, audit: Audit) -> None:
        self._relay = relay
        self._assistant = AssistantTool(assistant)
        self._management = Management(farm, assistant, audit)
        self._farm = farm
        self._sessions = SessionTool(farm)
        self._forwarder = Forwarder(farm)
        self._catalog = Catalog(farm.fleet)

    def catalog(self) -> Catalog:
        if not self._catalog.is_current(self._farm.fleet):
            self._catalog = Catalog(self._farm.fleet)
        return self._catalog

    def call(self, request: CallRequest) -> Awaitable[bytes]:
        if request.kind == CALL_KIND_RELAY:
            return self._relay.run(request)
        return self._relay.unless_cancelled(request, self._route) if request.address else self._route(request)

    async def _route(self, request: CallRequest) -> bytes:
        caller, name = request.caller, request.name
        owner = Owner.of(caller)
        if owner.tenant not in self._farm.fleet.settings.tenants:
            raise Refusal("unavailable", "The Broker does not know your tenant yet. Try again in a few seconds.")
        if request.kind == CALL_KIND_RESOURCE:
            return await self._forwarder.read_resource(caller, name)
        arguments = _decode_arguments(request.arguments_json)
        if request.kind == CALL_KIND_MANAGEMENT:
            return msgspec.json.encode(await self._management.run(caller, name, arguments))
        if (further := self._catalog.session_tools.get(name)) is not None:
            return await self._forwarder.on_session(owner, name, arguments, further)
        if name == SESSION_TOOL:
            return await self._sessions.run(caller, arguments)
        if name == "select_device":
            return await select_device(self._farm, owner, arguments)
        if name == definition.NAME:
            return await self._assistant.run(caller, arguments)
        # Only a current catalog can say that a tool takes no session.
        if self._catalog is not self.catalog():
            return await self._route(request)
        if name in self._catalog.creating_tools:
            return await self._sessions.create(owner, name, arguments)
        return await self._forwarder.on_worker(caller, name, arguments)
