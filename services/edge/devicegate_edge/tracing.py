"""A span for each MCP message, which continues the caller's trace. Imported only when tracing is on."""

from collections.abc import Mapping
from typing import Any

from devicegate.tracing import Tracing, describe_call
from devicegate_edge.gateway import Gateway
from devicegate_edge.mcp import KNOWN_METHODS, Mcp, Reply
from devicegate_edge.metrics import Call


def instrument(tracing: Tracing, gateway: Gateway, mcp: Mcp) -> None:
    answer, end = mcp.answer, gateway.metrics.end

    async def traced_answer(value: Any, headers: Mapping[str, str], credential: str, request_id: str) -> Reply:
        method = _text_at(value, "method")
        # The message's own wins: one HTTP request may carry several, and a proxy may have set the header.
        parent = _text_at(value, "params", "_meta", "traceparent") or headers.get("traceparent", "")
        with tracing.span(method if method in KNOWN_METHODS else "other", parent, request_id):
            return await answer(value, headers, credential, request_id)

    def traced_end(call: Call) -> None:
        describe_call(*call.labels())
        end(call)

    mcp.answer = traced_answer  # type: ignore[method-assign]
    gateway.metrics.end = traced_end  # type: ignore[method-assign]
    for replicas in (gateway.authz.replicas, gateway.broker.small, gateway.broker.bulky):
        tracing.pass_on(replicas)


def _text_at(value: Any, *path: str) -> str:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""
