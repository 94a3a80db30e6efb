"""The edge's metrics: tool calls, and where their time goes."""

from collections.abc import Iterable
from functools import cache
from time import perf_counter

from prometheus_client import Counter, Gauge, Histogram

NO_TENANT = "none"
UNKNOWN_TOOL = "unknown"

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

_calls = Counter("devicegate_calls", "Tool calls.", ["tenant", "tool", "outcome"])
_whole = Histogram("devicegate_call_duration_seconds", "A whole tool call.", ["tool"], buckets=_BUCKETS)
_own = Histogram("devicegate_gateway_duration_seconds", "A tool call, less its waiting.", buckets=_BUCKETS)
_waiting = Histogram("devicegate_device_duration_seconds", "Waiting for a device, queue or turn.", buckets=_BUCKETS)
_in_flight = Gauge("devicegate_calls_in_flight", "Tool calls that have not been answered yet.")


@cache
def _series(tenant: str, tool: str, outcome: str) -> tuple[Counter, Histogram]:
    return _calls.labels(tenant, tool, outcome), _whole.labels(tool)


class Call:
    """What is learnt of a call as it goes. `tenant` is AuthZ's word and `tool` is the catalog's."""

    __slots__ = ("began", "outcome", "tenant", "tool", "waited")

    def __init__(self) -> None:
        self.began = perf_counter()
        self.tenant = ""
        self.tool = UNKNOWN_TOOL
        # It stays so only if the client leaves first.
        self.outcome = "cancelled"
        self.waited = 0.0

    def labels(self) -> tuple[str, str, str]:
        return (self.tenant, self.tool, self.outcome) if self.tenant else (NO_TENANT, UNKNOWN_TOOL, self.outcome)


class CallMetrics:
    def __init__(self) -> None:
        self._in_flight = 0
        _in_flight.set_function(lambda: self._in_flight)
        for outcome in ("unauthenticated", "rate_limited", "unavailable"):
            _series(NO_TENANT, UNKNOWN_TOOL, outcome)

    def expect(self, tenants: Iterable[str]) -> None:
        for tenant in tenants:
            for outcome in ("not_found", "rate_limited", "unavailable"):
                _series(tenant, UNKNOWN_TOOL, outcome)

    def begin(self) -> Call:
        self._in_flight += 1
        return Call()

    def end(self, call: Call) -> None:
        self._in_flight -= 1
        took = perf_counter() - call.began
        count, whole = _series(*call.labels())
        count.inc()
        whole.observe(took)
        # Strangers are delayed on purpose, and of a cancelled call nobody knows how long it had waited.
        if call.tenant and call.outcome != "cancelled":
            _own.observe(max(took - call.waited, 0))
        if call.waited:
            _waiting.observe(call.waited)
