"""A tool call: convert, one AuthZ decision, one Broker call."""

import logging
from typing import Any

from devicegate.authz.v1.authz_pb2 import CheckRequest, Scopes
from devicegate.authz.v1.keys_pb2 import ManageRequest
from devicegate.authz.v1.keys_pb2_grpc import KeyServiceStub
from devicegate.broker.v1.broker_pb2 import (
    CALL_KIND_MANAGEMENT,
    CALL_KIND_RELAY,
    CALL_KIND_RESOURCE,
    CallRequest,
    GetCatalogResponse,
)
from devicegate.common.v1.common_pb2 import Identity
from devicegate.limits import KIB, MAX_CREDENTIAL_CHARS, MAX_REQUEST_BYTES, MAX_RESULT_BYTES, MIB
from devicegate.logs import Audit
from devicegate.refusal import Refusal, did_you_mean, quoted
from devicegate.rpc.authz import Denied, InternalAuthz
from devicegate.rpc.lane import progress_listener
from devicegate.rpc.security import strip_bearer
from devicegate.settings import Settings
from devicegate_edge import auth_tools
from devicegate_edge.broker_client import BrokerClient
from devicegate_edge.convert import as_object
from devicegate_edge.following import Following
from devicegate_edge.jsonrpc import encode
from devicegate_edge.metrics import Call, CallMetrics
from devicegate_edge.shedding import LoginThrottle, Shares, hold_until_read
from devicegate_edge.tools import Toolbox

log = logging.getLogger(__name__)

_UPLOAD_BYTES = 8 * MAX_REQUEST_BYTES
_UNREAD_BYTES = 8 * MAX_RESULT_BYTES
_LARGE_RESULT_BYTES = 64 * KIB
_UNKNOWN_TOOL = CheckRequest(action="mcp/unknown-tool", default_scopes=Scopes())


class Unauthorized(Exception):
    """The header's credential is missing or bad. Unlike every other refusal, this is an HTTP status."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Gateway:
    def __init__(
        self, settings: Settings, header_only: bool, authz: InternalAuthz, broker: BrokerClient, audit: Audit
    ) -> None:
        self.header_only = header_only
        self.authz = authz
        self.broker = broker
        self._audit = audit
        self._warned: set[str] = set()
        self.settings = settings
        self.stopping = False
        self.calls = Shares(settings.max_calls, "calls in flight")
        self.uploads = Shares(_UPLOAD_BYTES, "large requests in flight")
        self._unread = Shares(_UNREAD_BYTES, "unread results")
        self._deciding = Shares(settings.max_calls, "calls in flight")
        self._logins = LoginThrottle()
        self.metrics = CallMetrics()
        self.metrics.expect(settings.tenants)
        self._use(GetCatalogResponse(incomplete=True))

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.calls.capacity = self._deciding.capacity = settings.max_calls
        self.metrics.expect(settings.tenants)
        self._use(self.toolbox.catalog)

    async def refresh_catalog(self) -> None:
        catalog = await self.broker.catalog(self.toolbox.catalog.version)
        if catalog.version != self.toolbox.catalog.version:
            self._use(catalog)

    def _use(self, catalog: GetCatalogResponse) -> None:
        self.toolbox = Toolbox(catalog, self.settings.auth, not self.header_only)
        for warning in set(self.toolbox.warnings()) - self._warned:
            self._warned.add(warning)
            log.warning(warning)

    async def identify(self, credential: str, action: str, request_id: str, cost: int = 0) -> Identity:
        """For what is not a tool call and needs no scope. `action` is our own word, never the caller's."""
        check = CheckRequest(action=action, cost=cost, default_scopes=Scopes())
        return await self.authorize(check, credential, request_id)

    async def authorize(self, check: CheckRequest, credential: str, request_id: str) -> Identity:
        try:
            return await self._decide(check, credential, request_id)
        except Refusal as refusal:
            raise Unauthorized(refusal) if refusal.code == "unauthenticated" else refusal from None

    async def call_tool(
        self, name: str, given: Any, header: str, request_id: str, following: Following | None
    ) -> bytes:
        call = self.metrics.begin()
        try:
            result = await self._call_tool(call, name, given, header, request_id, following)
            call.outcome = "ok"
            return result
        except Unauthorized:
            call.outcome = "unauthenticated"
            raise
        except Exception as error:
            call.outcome = error.code if isinstance(error, Refusal) else "internal"
            raise
        finally:
            self.metrics.end(call)

    async def _call_tool(
        self, call: Call, name: str, given: Any, header: str, request_id: str, following: Following | None
    ) -> bytes:
        auth, toolbox = self.settings.auth, self.toolbox
        if tool := toolbox.tools.get(name):
            call.tool = tool.name
        credential, check, mistake = header, _UNKNOWN_TOOL, None
        arguments: dict[str, Any] = {}
        try:
            given = given if type(given) is dict else as_object(given)
            in_arguments = given.pop(auth.credential_arg, None)
            if not header and not self.header_only and type(in_arguments) is str:
                credential = strip_bearer(in_arguments)
            if tool:
                check = tool.check_for(given)
                arguments = tool.convert(given)
                check = tool.check_for(arguments)
        except Refusal as refusal:
            mistake = refusal
        if name == auth_tools.LOGIN and not self.header_only and name in toolbox.rules.public:
            # The key is the proof here, even when an expired token comes along.
            credential = arguments.get("apiKey", "").strip() or credential

        # A mistake is told only to a known caller, and counts against their rate like any call.
        try:
            who = await self._decide(check, credential, request_id)
        except Refusal as refusal:
            if credential and isinstance(refusal, Denied):
                call.tenant = refusal.who.tenant
            if self.header_only and refusal.code == "unauthenticated":
                raise Unauthorized(refusal) from None
            raise
        if credential:
            call.tenant = who.tenant
        if not credential and self.header_only:
            raise Unauthorized(Refusal("unauthenticated", "No credential was given. Send it in the header."))
        if tool and not credential and not tool.may_be_public:
            mistake = Refusal("unauthenticated", f"{name} needs a credential, whatever publicTools says.")
        if mistake or tool is None:
            mistake = mistake or self._unknown(name, who)
            self._audit.record(request_id, who, check.action, mistake.code)
            raise mistake

        if name in auth_tools.NAMES:
            return await auth_tools.run(self.authz, name, arguments, who, credential, request_id)
        encoded = encode(arguments)
        # Numbers such as 1e15 grow when written out, and a message too large for gRPC would end a shared stream.
        if len(encoded) > MAX_REQUEST_BYTES:
            raise Refusal("too_large", f"Written out, the arguments are over {MAX_REQUEST_BYTES // MIB} MiB.")
        request = CallRequest(caller=who, name=name, arguments_json=encoded, request_id=request_id)
        if following:
            request.address, request.wants_progress = following.address, following.progress is not None
            progress_listener.set(following.progress)
        return await self._call_broker(request, len(encoded), tool.bulky, call)

    async def read_resource(self, uri: str, credential: str, request_id: str) -> bytes:
        who = await self.identify(credential, "mcp/resources/read", request_id, cost=1)
        request = CallRequest(caller=who, kind=CALL_KIND_RESOURCE, name=uri[:2048], request_id=request_id)
        return await self._call_broker(request, 0, bulky=True)

    async def manage(self, who: Identity, name: str, arguments: dict[str, Any], request_id: str) -> bytes:
        encoded = encode(arguments)
        if name.startswith("keys."):
            managing = ManageRequest(caller=who, name=name, arguments_json=encoded, request_id=request_id)
            managed = await self.authz.ask("Manage", managing, KeyServiceStub, repeatable=name == "keys.list")
            return bytes(managed.result_json)
        request = CallRequest(
            caller=who, kind=CALL_KIND_MANAGEMENT, name=name, arguments_json=encoded, request_id=request_id
        )
        return await self._call_broker(request, len(encoded), bulky=True)

    async def relay(self, who: Identity, verb: str, address: str, request_id: str, message: bytes = b"") -> bytes:
        """Reaches a stream or a call of the caller's that may be on another edge."""
        request = CallRequest(
            caller=who, kind=CALL_KIND_RELAY, name=verb, address=address, arguments_json=message, request_id=request_id
        )
        # Those without a credential must not use up a tenant's share.
        with self.calls.tab(who.tenant if who.method else "") as charge:
            charge(1)
            return await self.broker.call(request, len(message), verb in ("post", "receive"), None)

    async def _decide(self, template: CheckRequest, credential: str, request_id: str) -> Identity:
        check = CheckRequest(credential=credential[: MAX_CREDENTIAL_CHARS + 1], request_id=request_id)
        check.MergeFrom(template)
        logins = self._logins
        tenant = logins.tenant_of(credential)
        # A missing or lapsed credential is no guess.
        untried = credential and not tenant
        if untried:
            await logins.before_unknown()
        self._deciding.take(tenant)
        try:
            who = await self.authz.check(check)
        except Refusal as refusal:
            if untried and refusal.code == "unauthenticated":
                logins.failed()
            raise
        finally:
            self._deciding.give_back(tenant)
        if untried:
            logins.worked(credential, who.tenant)
        return who

    async def _call_broker(self, request: CallRequest, size: int, bulky: bool, call: Call | None = None) -> bytes:
        tenant = request.caller.tenant
        self.calls.take(tenant)
        try:
            result = await self.broker.call(request, size, bulky, call)
        finally:
            self.calls.give_back(tenant)
        if len(result) > _LARGE_RESULT_BYTES:
            hold_until_read(self._unread, tenant, len(result))
        return result

    def _unknown(self, name: str, who: Identity) -> Refusal:
        near = did_you_mean(name, (tool.name for tool, _ in self.toolbox.visible(who)))
        if self.toolbox.catalog.incomplete and not near:
            return Refusal(
                "unavailable",
                f"There is no tool {quoted(name)} yet: a worker has not answered since it was added. Try again later.",
            )
        return Refusal("not_found", f"There is no tool {quoted(name)}.{near} See tools/list.")
