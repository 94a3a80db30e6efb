"""AuthZ over gRPC: checks the calling service, and turns refusals into responses."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
import msgspec

from devicegate.authz.v1 import authz_pb2 as pb
from devicegate.authz.v1.authz_pb2_grpc import AuthzServiceServicer
from devicegate.authz.v1.holds_pb2 import ListHoldsRequest, ListHoldsResponse
from devicegate.authz.v1.holds_pb2_grpc import HoldServiceServicer
from devicegate.authz.v1.keys_pb2 import ManageRequest, ManageResponse
from devicegate.authz.v1.keys_pb2_grpc import KeyServiceServicer
from devicegate.common.v1.common_pb2 import Identity
from devicegate.logs import Audit
from devicegate.logs import request_id as current_request_id
from devicegate.refusal import Refusal
from devicegate.rpc.security import bearer
from devicegate.rpc.streams import StreamServer
from devicegate.store import Store
from devicegate_authz.clients import Client, identify_client
from devicegate_authz.decider import Caller, Decider
from devicegate_authz.key_admin import KeyAdmin
from devicegate_authz.quotas import Quotas

Context = grpc.aio.ServicerContext[Any, Any]

_MAX_CHECKS = 1000
_MAX_NAME_CHARS = 256
_RESPONSE_BYTES = 256
# Nothing reconciles another service's holds, so one that it forgets must lapse.
_DEFAULT_HOLD_SECONDS = 3600
_MAX_HOLD_SECONDS = 86400
_IDLE_RECHECK_SECONDS = 0.5
_BROKERS_RESOURCES = ("sessions", "turns")
_STATUSES = {
    "unauthenticated": grpc.StatusCode.UNAUTHENTICATED,
    "insufficient_scope": grpc.StatusCode.PERMISSION_DENIED,
}


class AuthzRpc(AuthzServiceServicer, KeyServiceServicer, HoldServiceServicer):
    def __init__(self, decider: Decider, store: Store, audit: Audit, internal_tokens: dict[str, str]) -> None:
        self.decider = decider
        self.checks = 0
        self.check: Callable[..., Awaitable[tuple[pb.CheckResponse, int]]] = self._check
        self.streams: StreamServer[pb.CheckRequest, pb.CheckResponse] = StreamServer(pb.CheckStreamResponse)
        self._store = store
        self._quotas = Quotas(store)
        self._audit = audit
        self._internal_tokens = {name: token.encode() for name, token in internal_tokens.items()}

    async def Authenticate(self, request: pb.AuthenticateRequest, context: Context) -> pb.AuthenticateResponse:
        client, response = await self._client(context), pb.AuthenticateResponse()
        with self._deciding(response, request.request_id, "authenticate"):
            response.identity.CopyFrom((await self._end_user(client, request.credential)).identity)
        return response

    async def Check(self, request: pb.CheckRequest, context: Context) -> pb.CheckResponse:
        return (await self.check(await self._client(context), request))[0]

    async def CheckMany(self, request: pb.CheckManyRequest, context: Context) -> pb.CheckManyResponse:
        client = await self._client(context)
        if len(request.checks) > _MAX_CHECKS:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"At most {_MAX_CHECKS} checks fit in one call.")
        answers = await asyncio.gather(*(self.check(client, check) for check in request.checks))
        return pb.CheckManyResponse(results=[response for response, _ in answers])

    async def CheckStream(self, request_iterator: Any, context: Context) -> None:  # type: ignore[override]
        client = await self._client(context)
        check = partial(self.check, client)
        if client.internal:
            return await self.streams.serve(context, check)

        async def still_the_same() -> None:
            """A stream must not outlast its service's key, or that key's rights."""
            if await self._client(context) != client:
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, "The calling service's rights have changed.")

        serving = asyncio.create_task(self.streams.serve(context, check, still_the_same))
        try:
            while not (await asyncio.wait([serving], timeout=_IDLE_RECHECK_SECONDS))[0]:
                await still_the_same()
            await serving
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)

    async def ReserveQuota(self, request: pb.ReserveQuotaRequest, context: Context) -> pb.ReserveQuotaResponse:
        client, response = await self._client(context), pb.ReserveQuotaResponse()
        action = f"quota:{request.hold.resource[:_MAX_NAME_CHARS]}"
        with self._deciding(response, request.request_id, action, _audited_owner(client, request.owner)):
            _require_own_hold(client, request.hold, request.owner)
            if request.ttl_seconds > _MAX_HOLD_SECONDS and not client.internal:
                raise Refusal("invalid_argument", "A hold lasts a day at most. Reserve it again to renew it.")
            seconds = request.ttl_seconds or (0 if client.internal else _DEFAULT_HOLD_SECONDS)
            await self._quotas.reserve(self.decider.settings, client.name, request.hold, request.owner, seconds * 1000)
            response.granted = True
        return response

    async def ReleaseQuota(self, request: pb.ReleaseQuotaRequest, context: Context) -> pb.ReleaseQuotaResponse:
        client = await self._client(context)
        try:
            _require_own_hold(client, request.hold, request.owner)
            await self._quotas.release(client.name, request.hold, request.owner, for_good=client.internal)
        except Refusal as refusal:
            return pb.ReleaseQuotaResponse(refusal=refusal.to_proto())
        return pb.ReleaseQuotaResponse()

    async def IssueToken(self, request: pb.IssueTokenRequest, context: Context) -> pb.IssueTokenResponse:
        client, response = await self._client(context), pb.IssueTokenResponse()
        with self._deciding(response, request.request_id, "token:issue"):
            if not request.api_key.startswith("ak_"):
                raise Refusal("unauthenticated", "Only an API key (ak_…) can be exchanged for a session token.")
            await self._end_user(client, request.api_key)
            key = await self.decider.keys.verify_key(request.api_key)
            response.token, identity = await self.decider.keys.issue_token(key, round(time.time() * 1000))
            response.identity.CopyFrom(identity)
        return response

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        client, response = await self._client(context), pb.RevokeTokenResponse()
        with self._deciding(response, request.request_id, "token:revoke"):
            if not request.token.startswith("st_"):
                raise Refusal("invalid_argument", "Only a session token (st_…) can be revoked this way.")
            await self.decider.keys.revoke_token(request.token, client.tenant)
            self.decider.forget(request.token)
        return response

    async def ListHolds(self, request: ListHoldsRequest, context: Context) -> ListHoldsResponse:
        if await self._client(context) != Client("broker", internal=True):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "Only the Broker lists holds.")
        try:
            return ListHoldsResponse(owners=await self._quotas.lasting(request.resource))
        except Refusal as refusal:
            return ListHoldsResponse(refusal=refusal.to_proto())

    async def Manage(self, request: ManageRequest, context: Context) -> ManageResponse:
        if await self._client(context) != Client("edge", internal=True):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "Keys are managed through the edge.")
        try:
            admin = KeyAdmin(self.decider, self._store, request.caller)
            result = await admin.run(request.name, msgspec.json.decode(request.arguments_json))
        except Exception as error:
            refusal = Refusal.of(error)
            self._audit.record(request.request_id, request.caller, request.name, refusal.code)
            return ManageResponse(refusal=refusal.to_proto())
        self._audit.record(request.request_id, request.caller, request.name, target=result.get("id", ""))
        return ManageResponse(result_json=msgspec.json.encode(result))

    async def _check(self, client: Client, request: pb.CheckRequest) -> tuple[pb.CheckResponse, int]:
        decider, identity, action, request_id = self.decider, None, request.action, request.request_id
        self.checks += 1
        current_request_id.set(request_id[:_MAX_NAME_CHARS])
        try:
            if client.internal:
                caller = await decider.identify(request)
            elif 0 < len(action) <= _MAX_NAME_CHARS and len(request_id) <= _MAX_NAME_CHARS:
                caller = await self._end_user(client, request.credential)
            else:
                action, request_id = "", ""
                raise Refusal(
                    "invalid_argument",
                    f"action is required. It and request_id hold at most {_MAX_NAME_CHARS} characters.",
                )
            identity = caller.identity
            await decider.authorize(caller, request)
        except Exception as error:
            refusal = Refusal.of(error)
            self._audit.record(request_id, identity, action, refusal.code)
            return pb.CheckResponse(refusal=refusal.to_proto(), identity=identity), _RESPONSE_BYTES
        self._audit.record(request_id, identity, action)
        return pb.CheckResponse(allowed=True, identity=identity), _RESPONSE_BYTES

    async def _end_user(self, client: Client, credential: str) -> Caller:
        """To a service of one tenant, another tenant's credential looks like a wrong one."""
        try:
            caller = await self.decider.authenticate(credential)
            if client.may_ask_about(caller.identity.tenant):
                return caller
        except Refusal as refusal:
            if not client.tenant or refusal.code != "unauthenticated":
                raise
        raise Refusal("unauthenticated", "The credential is missing, not valid or expired.")

    @contextmanager
    def _deciding(self, response: Any, request_id: str, action: str, who: Identity | None = None) -> Iterator[None]:
        reason = ""
        current_request_id.set(request_id[:_MAX_NAME_CHARS])
        try:
            yield
        except Exception as error:
            refusal = Refusal.of(error)
            response.refusal.CopyFrom(refusal.to_proto())
            reason = refusal.code
        self._audit.record(request_id[:_MAX_NAME_CHARS], who or getattr(response, "identity", None), action, reason)

    async def _client(self, context: Context) -> Client:
        try:
            return await identify_client(bearer(context), self._internal_tokens, self.decider)
        except Refusal as refusal:
            self._audit.record("", None, "authz/call", refusal.code)
            status = _STATUSES.get(refusal.code, grpc.StatusCode.UNAVAILABLE)
            await context.abort(status, f"The calling service is refused. {refusal.message}")


def _audited_owner(client: Client, owner: Identity) -> Identity | None:
    """Another service wrote it, so the audit line takes no key id, no long text and no foreign tenant from it."""
    if client.internal:
        return owner
    if not client.may_ask_about(owner.tenant):
        return None
    most = _MAX_NAME_CHARS
    return Identity(tenant=owner.tenant[:most], issuer=owner.issuer[:most], subject=owner.subject[:most])


def _require_own_hold(client: Client, hold: pb.Hold, owner: Identity) -> None:
    if not client.may_ask_about(owner.tenant):
        raise Refusal("insufficient_scope", "owner.tenant must be the calling service's own tenant.")
    if hold.resource in _BROKERS_RESOURCES and not client.internal:
        raise Refusal("policy_denied", f"The resource '{hold.resource}' is the gateway's own. Choose another name.")
