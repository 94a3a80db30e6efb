"""What each Broker counts of its own work."""

from collections.abc import Iterable
from contextvars import ContextVar
from time import perf_counter

from prometheus_client import Counter, Histogram

_CAUSES = ("deleted", "detached", "abandoned", "idle", "max_age", "queue_timeout", "admin")
_CAUSES_OF_FAILURE = ("worker_lost", "worker_down", "create_failed", "create_unknown")
# Mobilerun cannot serve the account at all, as against refusing one request.
MOBILERUN_DOWN = ("unavailable", "outcome_unknown", "upstream_auth", "no_credits")

sessions_ended = Counter("devicegate_sessions_ended", "Sessions that this Broker ended.", ["cause"])
device_seconds = Counter("devicegate_device_seconds", "Time for which released devices were held.", ["tenant"])
queue_wait = Histogram(
    "devicegate_queue_wait_seconds",
    "From a create to its getting a device.",
    buckets=(0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600),
)
mobilerun_requests = Counter("devicegate_mobilerun_requests", "Requests to Mobilerun.", ["outcome"])


def start_at_zero(tenants: Iterable[str]) -> None:
    """Prometheus sees no increase in a series that first appears at 1."""
    for cause in (*_CAUSES, *_CAUSES_OF_FAILURE):
        sessions_ended.labels(cause)
    for outcome in ("ok", *MOBILERUN_DOWN):
        mobilerun_requests.labels(outcome)
    for tenant in tenants:
        device_seconds.labels(tenant)


class Stopwatch:
    """Runs while any block that uses it does, so waits that overlap count once."""

    __slots__ = ("_blocks", "_since", "_total")

    def __init__(self) -> None:
        self._blocks = 0
        self._since = self._total = 0.0

    def __enter__(self) -> None:
        if not self._blocks:
            self._since = perf_counter()
        self._blocks += 1

    def __exit__(self, *_: object) -> None:
        self._blocks -= 1
        if not self._blocks:
            self._total += perf_counter() - self._since

    def seconds(self) -> float:
        return self._total + (perf_counter() - self._since if self._blocks else 0)


# The current call's time spent waiting for a device, the queue or a turn. Nobody reads the default.
waited: ContextVar[Stopwatch] = ContextVar("waited", default=Stopwatch())  # noqa: B039
