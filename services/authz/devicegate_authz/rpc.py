"""AuthZ over gRPC: checks the calling service, and turns refusals into responses."""

import asyncio
import hmac
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from devicegate.authz.v1 import authz_pb2 as pb
from devicegate.authz.v1.authz_pb2_grpc import AuthzServiceServicer
from devicegate.logs import Audit
from devicegate.refusal import Refusal
from devicegate.rpc.security import bearer
from devicegate.rpc.streams import StreamServer
from devicegate_authz.decider import Decider
from devicegate_authz.quotas import Quotas

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

_MAX_CHECKS = 1000
_RESPONSE_BYTES = 256


class AuthzRpc(AuthzServiceServicer):
    def __init__(self, decider: Decider, quotas: Quotas, audit: Audit, service_tokens: dict[str, str]) -> None:
        self.decider = decider
        self.streams: StreamServer[pb.CheckRequest, pb.CheckResponse] = StreamServer(pb.CheckStreamResponse)
        self._quotas = quotas
        self._audit = audit
        self._service_tokens = service_tokens

    async def Authenticate(self, request: pb.AuthenticateRequest, context: Context) -> pb.AuthenticateResponse:
        await self._service(context)
        response = pb.AuthenticateResponse()
        with self._deciding(response, request.request_id, "authenticate"):
            response.identity.CopyFrom((await self.decider.authenticate(request.credential)).identity)
        return response

    async def Check(self, request: pb.CheckRequest, context: Context) -> pb.CheckResponse:
        await self._service(context)
        return (await self._check(request))[0]

    async def CheckMany(self, request: pb.CheckManyRequest, context: Context) -> pb.CheckManyResponse:
        await self._service(context)
        if len(request.checks) > _MAX_CHECKS:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"At most {_MAX_CHECKS} checks fit in one call.")
        answers = await asyncio.gather(*map(self._check, request.checks))
        return pb.CheckManyResponse(results=[response for response, _ in answers])

    async def CheckStream(self, request_iterator: Any, context: Context) -> None:  # type: ignore[override]
        await self._service(context)
        await self.streams.serve(context, self._check)

    async def ReserveQuota(self, request: pb.ReserveQuotaRequest, context: Context) -> pb.ReserveQuotaResponse:
        service = await self._service(context)
        response = pb.ReserveQuotaResponse()
        try:
            ttl_ms = request.ttl_seconds * 1000
            await self._quotas.reserve(self.decider.settings, service, request.hold, request.owner, ttl_ms)
            response.granted, reason = True, ""
        except Refusal as refusal:
            response.refusal.CopyFrom(refusal.to_proto())
            reason = refusal.code
        self._audit.record(request.request_id, request.owner, f"quota:{request.hold.resource}", reason)
        return response

    async def ReleaseQuota(self, request: pb.ReleaseQuotaRequest, context: Context) -> pb.ReleaseQuotaResponse:
        service = await self._service(context)
        try:
            await self._quotas.release(service, request.hold, request.owner, for_good=service == "broker")
        except Refusal as refusal:
            return pb.ReleaseQuotaResponse(refusal=refusal.to_proto())
        return pb.ReleaseQuotaResponse()

    async def IssueToken(self, request: pb.IssueTokenRequest, context: Context) -> pb.IssueTokenResponse:
        await self._service(context)
        response = pb.IssueTokenResponse()
        with self._deciding(response, request.request_id, "token:issue"):
            if not request.api_key.startswith("ak_"):
                raise Refusal("unauthenticated", "Only an API key (ak_…) can be exchanged for a session token.")
            await self.decider.authenticate(request.api_key)
            key = await self.decider.keys.verify_key(request.api_key)
            response.token, identity = await self.decider.keys.issue_token(key, round(time.time() * 1000))
            response.identity.CopyFrom(identity)
        return response

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        await self._service(context)
        response = pb.RevokeTokenResponse()
        with self._deciding(response, request.request_id, "token:revoke"):
            if not request.token.startswith("st_"):
                raise Refusal("invalid_argument", "Only a session token (st_…) can be revoked this way.")
            await self.decider.keys.revoke_token(request.token)
            self.decider.forget(request.token)
        return response

    async def _check(self, request: pb.CheckRequest) -> tuple[pb.CheckResponse, int]:
        decider, identity = self.decider, None
        try:
            caller = await decider.identify(request)
            identity = caller.identity
            await decider.authorize(caller, request)
        except Exception as error:
            refusal = Refusal.of(error)
            self._audit.record(request.request_id, identity, request.action, refusal.code)
            return pb.CheckResponse(refusal=refusal.to_proto(), identity=identity), _RESPONSE_BYTES
        self._audit.record(request.request_id, identity, request.action)
        return pb.CheckResponse(allowed=True, identity=identity), _RESPONSE_BYTES

    @contextmanager
    def _deciding(self, response: Any, request_id: str, action: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            response.refusal.CopyFrom(refusal.to_proto())
            self._audit.record(request_id, None, action, refusal.code)
        else:
            self._audit.record(request_id, getattr(response, "identity", None), action)

    async def _service(self, context: Context) -> str:
        presented = bearer(context).encode()
        names = [name for name, token in self._service_tokens.items() if hmac.compare_digest(presented, token.encode())]
        if not names:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "The calling service's credential is not valid.")
        return names[0]
