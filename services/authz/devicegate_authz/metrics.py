"""AuthZ's metrics."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric

from devicegate.metrics import Values, gauge, on_scrape
from devicegate_authz.rpc import AuthzRpc


def export(rpc: AuthzRpc) -> None:
    def read() -> Iterator[Metric]:
        yield CounterMetricFamily("devicegate_checks", "Checks, allowed or not.", rpc.checks)
        up: Values = {(name,): not problem for name, problem in rpc.decider.issuers.problems().items()}
        yield gauge("devicegate_jwks_up", "0 if the last fetch of an issuer's keys failed.", "issuer", up)

    on_scrape(read)
