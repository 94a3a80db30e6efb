"""The life of one service process: settings, signals, and an orderly stop."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from devicegate import memory
from devicegate.errors import StartupError
from devicegate.logs import Audit, log_as_json
from devicegate.metrics import export_service
from devicegate.monitoring import MonitoringPort
from devicegate.settings import Settings
from devicegate.settings.environment import SUPERVISED
from devicegate.settings.reload import POLL_SECONDS, LiveSettings
from devicegate.tasks import Tasks

if TYPE_CHECKING:
    from devicegate.tracing import Tracing

log = logging.getLogger(__name__)

# How long a stopping service waits for the calls that it has taken on.
GRACE_SECONDS = 60
# Under `up` a person is watching, and hears at once of a store that is not there.
STORE_PATIENCE_SECONDS = 0 if os.environ.get(SUPERVISED) else 60
_TRACING_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


class Service:
    """What a service's `start` gets. What it pushes onto `exits` runs at the stop, last first."""

    def __init__(self, name: str, config: Path | None) -> None:
        self.live = LiveSettings(config)
        self.settings = self.live.current
        self.audit = Audit(name, self.settings.auth.audit)
        self.exits = AsyncExitStack()
        self.tracing = _tracing(name)
        if self.tracing:
            self.exits.push_async_callback(self.tracing.close)
        export_service(name, lambda: self.live.stale)

    def follow_settings(self, *listeners: Callable[[Settings], object]) -> None:
        """Those that can refuse new settings go first."""
        self.live.listeners += [*listeners, lambda fresh: setattr(self.audit, "enabled", fresh.auth.audit)]
        following = Tasks()
        following.repeat(self.live.poll, lambda: POLL_SECONDS)
        self.exits.push_async_callback(following.cancel)


def _tracing(service: str) -> "Tracing | None":
    variable = next((name for name in _TRACING_VARIABLES if os.environ.get(name, "").strip()), None)
    if variable is None:
        return None
    try:
        from devicegate.tracing import Tracing
    except ImportError:
        raise StartupError(f"{variable} turns tracing on, which needs: pip install 'devicegate[otel]'") from None
    return Tracing(service)


def run_service(
    name: str, config: Path | None, start: Callable[[Service], Awaitable[None]], host: str, metrics_port: int | None
) -> None:
    log_as_json(name)
    # Under `up`, --host opens the public port alone.
    metrics_host = "127.0.0.1" if os.environ.get(SUPERVISED) else host
    uvloop.run(_live(Service(name, config), start, metrics_host, metrics_port))


async def _live(
    service: Service, start: Callable[[Service], Awaitable[None]], metrics_host: str, metrics_port: int | None
) -> None:
    memory.settle()
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    # It asks for a reload, which happens anyway when the file changes.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if os.environ.get(SUPERVISED):
        loop.add_reader(sys.stdin, stop.set)
    async with service.exits:
        monitoring = MonitoringPort()
        await monitoring.open(metrics_host, metrics_port, service.exits)
        starting = asyncio.ensure_future(start(service))
        stopping = asyncio.ensure_future(stop.wait())
        stopping.add_done_callback(lambda _: os.environ.get(SUPERVISED) and loop.remove_reader(sys.stdin))
        await asyncio.wait((starting, stopping), return_when=asyncio.FIRST_COMPLETED)
        if not starting.done():
            starting.cancel()
            return
        starting.result()
        monitoring.ready = True
        await stopping
        monitoring.ready = False
