"""The metrics that every service has. Label values come from the settings or the code, never from a caller."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import REGISTRY, Counter, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from devicegate import __version__

disable_created_metrics()  # type: ignore[no-untyped-call]

# By their label values.
Values = dict[tuple[str, ...], float]

# The refusals that are decisions of ours.
DENIALS = frozenset(
    {"unauthenticated", "insufficient_scope", "rate_limited", "quota_exceeded", "not_session_owner", "policy_denied"}
)
# The refusals that mean that something is broken.
FAILURES = frozenset(
    {"internal", "unavailable", "outcome_unknown", "timeout", "device_error", "upstream_auth", "upstream_error"}
)

_denials = Counter("devicegate_denials", "Refusals that this service decided on.", ["reason"])
_denials_by_reason = {reason: _denials.labels(reason) for reason in DENIALS}


def count_denial(reason: str) -> None:
    """Only where it is decided, so that the services add up. Any other reason is passed over."""
    if counter := _denials_by_reason.get(reason):
        counter.inc()


class _Reader(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        yield from self._read()


def on_scrape(read: Callable[[], Iterable[Metric]]) -> None:
    """`read` runs on the scrape's thread: it does no I/O, and copies whatever the event loop may resize."""
    REGISTRY.register(_Reader(read))


def gauge(name: str, text: str, labels: str, values: Values) -> Metric:
    """`labels` holds their names, with spaces between."""
    family = GaugeMetricFamily(name, text, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def export_service(component: str, settings_stale: Callable[[], bool]) -> None:
    on_scrape(
        lambda: (
            gauge("devicegate_info", "What is running.", "component version", {(component, __version__): 1}),
            gauge("devicegate_settings_stale", "1 after a reload that was refused.", "", {(): settings_stale()}),
        )
    )


def export_backends(**counts: Callable[[], int]) -> None:
    text = "Ready replicas of a service that this one calls."
    on_scrape(
        lambda: [gauge("devicegate_backend_replicas", text, "backend", {(n,): count() for n, count in counts.items()})]
    )
