"""The edge's and the Broker's way to AuthZ."""

from typing import Any

from google.protobuf.message import Message

from devicegate.authz.v1 import authz_pb2
from devicegate.authz.v1.authz_pb2_grpc import AuthzServiceStub
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate.rpc.lane import StreamKind, Unanswered
from devicegate.rpc.replicas import Replicas
from devicegate.settings import Grpc

_CHECKS = StreamKind(lambda channel: AuthzServiceStub(channel).CheckStream, authz_pb2.CheckStreamRequest, 4)


class Denied(Refusal):
    """A check's refusal. `who` is empty unless the credential was good."""

    who: Identity


class InternalAuthz:
    """Every method raises the `Refusal` that AuthZ gave, or `unavailable`."""

    def __init__(self, settings: Grpc, token: str) -> None:
        self.replicas = Replicas("AuthZ service", settings.authz, settings, token, _CHECKS)

    async def check(self, request: authz_pb2.CheckRequest) -> Identity:
        try:
            response: authz_pb2.CheckResponse = await self.replicas.call(request, len(request.credential))
        except Unanswered:
            raise self.replicas.unavailable() from None
        if not response.allowed:
            denied = Denied.from_proto(response.refusal)
            denied.who = response.identity
            raise denied
        return response.identity

    async def ask(self, method: str, request: Message, stub: type = AuthzServiceStub, repeatable: bool = True) -> Any:
        response = await self.replicas.unary(lambda channel: getattr(stub(channel), method), request, repeatable)
        if response.HasField("refusal"):
            raise Refusal.from_proto(response.refusal)
        return response
