"""The Broker over gRPC: checks that the edge is calling, and turns refusals into responses."""

import hmac
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from devicegate.broker.v1 import broker_pb2 as pb
from devicegate.broker.v1.broker_pb2_grpc import BrokerServiceServicer
from devicegate.limits import MAX_RESULT_BYTES, MIB
from devicegate.logs import Audit, request_id
from devicegate.metrics import FAILURES
from devicegate.refusal import Refusal
from devicegate.rpc.security import bearer
from devicegate.rpc.streams import StreamServer, progress_sender
from devicegate_broker import progress
from devicegate_broker.broker import Broker
from devicegate_broker.metrics import Stopwatch, waited

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[Any, Any]

# These are decisions of ours, and go into the audit trail. The other refusals are failures.
_DENIALS = {"not_session_owner", "policy_denied", "insufficient_scope"}


class BrokerRpc(BrokerServiceServicer):
    def __init__(self, broker: Broker, audit: Audit, edge_token: str) -> None:
        self._broker = broker
        self._audit = audit
        self._edge_token = edge_token.encode()
        self.call: Callable[[pb.CallRequest], Awaitable[tuple[pb.CallResponse, int]]] = self._call
        self.streams: StreamServer[pb.CallRequest, pb.CallResponse] = StreamServer(pb.CallStreamResponse)

    async def GetCatalog(self, request: pb.GetCatalogRequest, context: Context) -> pb.GetCatalogResponse:
        await self._require_edge(context)
        catalog = self._broker.catalog().response
        return pb.GetCatalogResponse(version=catalog.version) if catalog.version == request.known_version else catalog

    async def Call(self, request: pb.CallRequest, context: Context) -> pb.CallResponse:
        await self._require_edge(context)
        return (await self.call(request))[0]

    async def CallStream(self, request_iterator: Any, context: Context) -> None:  # type: ignore[override]
        await self._require_edge(context)
        await self.streams.serve(context, self.call)

    async def _call(self, request: pb.CallRequest) -> tuple[pb.CallResponse, int]:
        request_id.set(request.request_id)
        waited.set(waiting := Stopwatch())
        reporter = None
        if request.wants_progress:
            reporter = progress.Reporter(progress_sender())
            progress.current.set(reporter)
        try:
            result = await self._broker.call(request)
            if len(result) > MAX_RESULT_BYTES:
                raise Refusal("too_large", f"The result is over {MAX_RESULT_BYTES // MIB} MiB. Ask for less.")
        except Exception as error:
            refusal = Refusal.of(error)
            if refusal.code in _DENIALS:
                # A URI is the caller's own text, so it stays out.
                action = "mcp/resources/read" if request.kind == pb.CALL_KIND_RESOURCE else request.name
                self._audit.record(request.request_id, request.caller, action, refusal.code)
            elif refusal.code in FAILURES:
                # The message stays out, because a worker's may quote what the caller typed.
                log.info("A call of the tenant %s failed with %s.", request.caller.tenant, refusal.code)
            return pb.CallResponse(refusal=refusal.to_proto(), waited_seconds=waiting.seconds()), 0
        finally:
            if reporter:
                reporter.close()
        return pb.CallResponse(result_json=result, waited_seconds=waiting.seconds()), len(result)

    async def _require_edge(self, context: Context) -> None:
        if not hmac.compare_digest(bearer(context).encode(), self._edge_token):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "Only the edge may call the Broker.")
