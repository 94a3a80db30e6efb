"""Puts the Broker together."""

from pathlib import Path

from devicegate.broker.v1.broker_pb2_grpc import add_BrokerServiceServicer_to_server
from devicegate.limits import MAX_REQUEST_BYTES, MIB
from devicegate.metrics import export_backends, on_scrape
from devicegate.rpc.authz import InternalAuthz
from devicegate.rpc.server import RpcServer
from devicegate.service import GRACE_SECONDS, STORE_PATIENCE_SECONDS, Service
from devicegate.settings.environment import BROKER_TOKEN, EDGE_TOKEN, service_token
from devicegate.store import open_store
from devicegate.store.health import watch_store
from devicegate.tasks import Tasks
from devicegate_broker.assistant.accounts import Accounts
from devicegate_broker.assistant.assistant import Assistant
from devicegate_broker.broker import Broker
from devicegate_broker.farm.farm import Farm
from devicegate_broker.farm.rules import MISSED_CHECKS
from devicegate_broker.gauges import Gauges
from devicegate_broker.leases import RENEW_SECONDS, Leases
from devicegate_broker.metrics import start_at_zero
from devicegate_broker.quota import Quota
from devicegate_broker.relay import POLL_SECONDS, Relay
from devicegate_broker.rpc import BrokerRpc


async def start(service: Service, host: str, port: int, state_dir: Path) -> None:
    settings, exits = service.settings, service.exits
    edge_token, own_token = service_token(EDGE_TOKEN), service_token(BROKER_TOKEN)
    store = await open_store(settings, state_dir, STORE_PATIENCE_SECONDS)
    exits.push_async_callback(store.close)
    authz = InternalAuthz(settings.grpc, own_token)
    exits.push_async_callback(authz.replicas.close)
    leases, upkeep = Leases(store), Tasks()
    upkeep.repeat(leases.renew, lambda: RENEW_SECONDS)
    exits.push_async_callback(upkeep.cancel)

    sessions, turns = Quota(authz, "sessions"), Quota(authz, "turns")
    farm = Farm(settings, store, leases, sessions)
    exits.push_async_callback(farm.close, GRACE_SECONDS)
    exits.push_async_callback(farm.hand_over)
    assistant = Assistant(settings, store, leases, turns, service.audit)
    exits.push_async_callback(assistant.close, GRACE_SECONDS)
    exits.push_async_callback(assistant.hand_over)
    service.follow_settings(Accounts.keys, farm.configure, assistant.accounts.configure)
    start_at_zero(settings.tenants)
    service.live.listeners.append(lambda fresh: start_at_zero(fresh.tenants))
    gauges = Gauges(farm, assistant)
    upkeep.repeat(gauges.count, lambda: gauges.pause)
    on_scrape(gauges.read)
    watch_store(store, upkeep)
    export_backends(authz=authz.replicas.count)
    await farm.fleet.first_checks(within=5)
    await authz.replicas.available.wait()

    async def reconcile() -> None:
        if farm.keeper.leading:
            await sessions.reconcile(farm.ledger.unended_ids)
            await turns.reconcile(assistant.chats.turn_ids)

    upkeep.repeat(reconcile, lambda: MISSED_CHECKS * farm.fleet.settings.sessions.health_interval)

    relay = Relay(store)
    upkeep.repeat(relay.listeners.poll, lambda: POLL_SECONDS)
    rpc = BrokerRpc(Broker(farm, assistant, relay, service.audit), service.audit, edge_token)
    if service.tracing:
        rpc.call = service.tracing.serving("broker call", rpc.call)
    server = RpcServer(MAX_REQUEST_BYTES + 2 * MIB)
    add_BrokerServiceServicer_to_server(rpc, server.grpc)
    await server.start(settings.grpc, host, port)
    exits.push_async_callback(server.stop, GRACE_SECONDS)
    exits.push_async_callback(farm.hand_over)
    exits.push_async_callback(assistant.hand_over)
    exits.callback(rpc.streams.drain)
