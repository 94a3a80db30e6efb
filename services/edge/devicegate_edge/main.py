"""Puts the edge together."""

import asyncio
from contextlib import suppress

from aiohttp import web

from devicegate.metrics import export_backends
from devicegate.network import require_free_port
from devicegate.refusal import Refusal
from devicegate.rpc.authz import InternalAuthz
from devicegate.service import GRACE_SECONDS, Service
from devicegate.settings.environment import EDGE_TOKEN, service_token
from devicegate.tasks import Tasks
from devicegate_edge.broker_client import BrokerClient
from devicegate_edge.gateway import Gateway
from devicegate_edge.mcp import Mcp
from devicegate_edge.server import Front

_CATALOG_SECONDS = 1
# Above the idle timeouts of common load balancers, so that they close first and never meet a closing connection.
_KEEP_ALIVE_SECONDS = 620


async def start(service: Service, host: str, port: int, endpoint: str, header_only: bool, drain: float) -> None:
    settings, exits, token = service.settings, service.exits, service_token(EDGE_TOKEN)
    require_free_port(host, port)
    authz = InternalAuthz(settings.grpc, token)
    exits.push_async_callback(authz.replicas.close)
    broker = BrokerClient(settings.grpc, token)
    exits.push_async_callback(broker.close)
    export_backends(authz=authz.replicas.count, broker=broker.small.count)
    gateway = Gateway(settings, header_only, authz, broker, service.audit)
    mcp = Mcp(gateway)
    if service.tracing:
        from devicegate_edge.tracing import instrument

        instrument(service.tracing, gateway, mcp)
    front = Front(gateway, mcp, endpoint)
    exits.push_async_callback(front.legacy.calls.finish, GRACE_SECONDS)
    service.follow_settings(gateway.configure, front.configure)

    # The port opens last, when calls will work.
    for replicas in (authz.replicas, broker.small, broker.bulky):
        await replicas.available.wait()
    while not gateway.toolbox.catalog.version:
        with suppress(Refusal):
            await gateway.refresh_catalog()
        await asyncio.sleep(0)
    upkeep = Tasks()
    upkeep.repeat(gateway.refresh_catalog, lambda: _CATALOG_SECONDS)
    exits.push_async_callback(upkeep.cancel)

    server = web.Server(
        front.handle,
        handler_cancellation=True,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=_KEEP_ALIVE_SECONDS,
        max_field_size=20_000,
    )
    runner = web.ServerRunner(server, shutdown_timeout=GRACE_SECONDS)
    await runner.setup()
    exits.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, host, port, backlog=4096).start()

    async def leave() -> None:
        """Load balancers take a moment to notice, and until they have, new requests are still served."""
        gateway.stopping = True
        broker.small.say_leaving()
        broker.bulky.say_leaving()
        await asyncio.sleep(drain)

    exits.push_async_callback(leave)
