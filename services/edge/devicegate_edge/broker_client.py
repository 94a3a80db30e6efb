"""The edge's way to the Broker."""

import logging

from devicegate.broker.v1 import broker_pb2
from devicegate.broker.v1.broker_pb2_grpc import BrokerServiceStub
from devicegate.limits import KIB
from devicegate.metrics import DENIALS, FAILURES
from devicegate.refusal import Refusal
from devicegate.rpc.lane import StreamKind, Unanswered
from devicegate.rpc.replicas import Replicas
from devicegate.settings import Grpc
from devicegate_edge.metrics import Call

log = logging.getLogger(__name__)

_LOGGED = DENIALS | FAILURES
_CALLS = StreamKind(lambda channel: BrokerServiceStub(channel).CallStream, broker_pb2.CallStreamRequest, 10)
_BULKY_BYTES = 64 * KIB


class BrokerClient:
    """Large requests and results have connections of their own, so that a tap never waits behind a screenshot."""

    def __init__(self, settings: Grpc, token: str) -> None:
        self.small = Replicas("Broker", settings.broker, settings, token, _CALLS)
        self.bulky = Replicas("Broker", settings.broker, settings, token, _CALLS)

    async def call(self, request: broker_pb2.CallRequest, size: int, bulky: bool, call: Call | None) -> bytes:
        try:
            replicas = self.bulky if bulky or size > _BULKY_BYTES else self.small
            response: broker_pb2.CallResponse = await replicas.call(request, size)
        except Unanswered:
            log.warning("The Broker stopped during a call.")
            raise Refusal(
                "outcome_unknown",
                "The gateway's Broker stopped during the call, so it may or may not have happened. "
                "Read the current state before repeating it.",
            ) from None
        if call:
            call.waited = response.waited_seconds
        if result := response.result_json:
            return result
        refusal = Refusal.from_proto(response.refusal)
        if call and refusal.code in _LOGGED:
            log.info("The Broker answered %s of the tenant %s with %s.", call.tool, call.tenant, refusal.code)
        raise refusal

    async def catalog(self, known_version: str) -> broker_pb2.GetCatalogResponse:
        request = broker_pb2.GetCatalogRequest(known_version=known_version)
        catalog: broker_pb2.GetCatalogResponse = await self.small.unary(
            lambda channel: BrokerServiceStub(channel).GetCatalog, request, repeatable=True
        )
        return catalog

    async def close(self) -> None:
        await self.small.close()
        await self.bulky.close()
