"""Puts AuthZ together."""

import logging
from pathlib import Path

from devicegate.authz.v1.authz_pb2 import DESCRIPTOR
from devicegate.authz.v1.authz_pb2_grpc import add_AuthzServiceServicer_to_server
from devicegate.authz.v1.holds_pb2_grpc import add_HoldServiceServicer_to_server
from devicegate.authz.v1.keys_pb2_grpc import add_KeyServiceServicer_to_server
from devicegate.limits import MIB
from devicegate.rpc.server import RpcServer
from devicegate.service import GRACE_SECONDS, STORE_PATIENCE_SECONDS, Service
from devicegate.settings import Settings
from devicegate.settings.environment import BROKER_TOKEN, EDGE_TOKEN, service_token
from devicegate.store import open_store
from devicegate.store.health import watch_store
from devicegate.tasks import Tasks
from devicegate_authz import metrics
from devicegate_authz.decider import Decider
from devicegate_authz.last_use import FLUSH_SECONDS
from devicegate_authz.rpc import AuthzRpc

log = logging.getLogger(__name__)

# Room for the largest CheckMany.
_MAX_MESSAGE_BYTES = 20 * MIB


async def start(service: Service, host: str, port: int, state_dir: Path) -> None:
    tokens = {"edge": service_token(EDGE_TOKEN), "broker": service_token(BROKER_TOKEN)}
    _warn(service.settings)
    store = await open_store(service.settings, state_dir, STORE_PATIENCE_SECONDS)
    service.exits.push_async_callback(store.close)
    for weakness in await store.weaknesses():
        log.warning("The store is not safe: %s", weakness)
    rpc = AuthzRpc(Decider(service.settings, store), store, service.audit, tokens)
    if service.tracing:
        rpc.check = service.tracing.serving("authz check", rpc.check)

    def configure(settings: Settings) -> None:
        rpc.decider = Decider(settings, store, rpc.decider)

    service.follow_settings(configure, _warn)
    upkeep = Tasks()
    upkeep.repeat(rpc.decider.last_use.flush, lambda: FLUSH_SECONDS)
    watch_store(store, upkeep)
    metrics.export(rpc)
    service.exits.push_async_callback(upkeep.cancel)
    server = RpcServer(_MAX_MESSAGE_BYTES)
    add_KeyServiceServicer_to_server(rpc, server.grpc)
    add_HoldServiceServicer_to_server(rpc, server.grpc)
    add_AuthzServiceServicer_to_server(rpc, server.grpc)
    await server.publish(DESCRIPTOR.services_by_name["AuthzService"].full_name)
    await server.start(service.settings.grpc, host, port)
    service.exits.push_async_callback(server.stop, GRACE_SECONDS)
    service.exits.callback(rpc.streams.drain)


def _warn(settings: Settings) -> None:
    for warning in settings.warnings():
        log.warning(warning)
