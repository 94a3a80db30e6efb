"""OpenTelemetry, imported only when it is on. It wraps the call path at start-up, so that it costs nothing when off.

A span holds our own names and ids, and never an argument, a credential or a message.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from devicegate import __version__
from devicegate.metrics import FAILURES
from devicegate.refusal import Refusal
from devicegate.rpc.replicas import Replicas

Handler = Callable[..., Awaitable[tuple[Any, int]]]

_MAX_ID_CHARS = 256
_W3C = TraceContextTextMapPropagator()


class Tracing:
    def __init__(self, service: str) -> None:
        name = os.environ.get("OTEL_SERVICE_NAME") or f"devicegate-{service}"
        resource = Resource.create({"service.name": name, "service.version": __version__})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("devicegate", __version__)

    def span(self, name: str, traceparent: str, request_id: str) -> AbstractContextManager[Span]:
        """A `traceparent` that is empty or malformed starts a new trace."""
        return self._tracer.start_as_current_span(
            name,
            _W3C.extract({"traceparent": traceparent[:_MAX_ID_CHARS].strip().lower()}),
            SpanKind.SERVER,
            {"devicegate.request_id": request_id[:_MAX_ID_CHARS]},
            record_exception=False,
            set_status_on_exception=False,
        )

    def serving(self, name: str, handle: Handler) -> Handler:
        """For a gRPC handler whose last argument is the request. One that is part of no trace gets no span."""

        async def traced(*arguments: Any) -> tuple[Any, int]:
            request = arguments[-1]
            if not request.traceparent:
                return await handle(*arguments)
            with self.span(name, request.traceparent, request.request_id) as span:
                response, size = await handle(*arguments)
                mark(span, Refusal.from_proto(response.refusal).code if response.HasField("refusal") else "ok")
                if waited := getattr(response, "waited_seconds", 0):
                    span.set_attribute("devicegate.waited_seconds", waited)
                return response, size

        return traced

    def pass_on(self, replicas: Replicas) -> None:
        """From now on each streamed request carries the current span."""
        call = replicas.call

        def carrying(request: Any, size: int = 0) -> Any:
            carrier: dict[str, str] = {}
            _W3C.inject(carrier)
            request.traceparent = carrier.get("traceparent", "")
            return call(request, size)

        replicas.call = carrying  # type: ignore[method-assign]

    async def close(self) -> None:
        await asyncio.to_thread(self._provider.shutdown)


def mark(span: Span, outcome: str) -> None:
    span.set_attribute("devicegate.outcome", outcome)
    if outcome in FAILURES:
        span.set_status(StatusCode.ERROR)


def describe_call(tenant: str, tool: str, outcome: str) -> None:
    span = get_current_span()
    span.update_name(f"tools/call {tool}")
    span.set_attributes({"devicegate.tenant": tenant, "gen_ai.tool.name": tool})
    mark(span, outcome)
