"""Batched streams over real gRPC. Only the name look-up is simulated."""

import asyncio
import socket
from collections import defaultdict

import grpc
import pytest

from devicegate.broker.v1 import broker_pb2 as pb
from devicegate.broker.v1 import broker_pb2_grpc as stubs
from devicegate.errors import StartupError
from devicegate.refusal import Refusal
from devicegate.rpc import replicas as replicas_module
from devicegate.rpc.lane import Lane, StreamKind, Unanswered, Unsent
from devicegate.rpc.replicas import Replicas
from devicegate.rpc.security import bearer
from devicegate.rpc.server import RpcServer
from devicegate.rpc.streams import StreamServer, if_never_received
from devicegate.settings import Grpc
from tests.support.programs import eventually, free_port

KIND = StreamKind(lambda channel: stubs.BrokerServiceStub(channel).CallStream, pb.CallStreamRequest, 30)


class Replica(stubs.BrokerServiceServicer):
    """Answers with the call's name. One that starts with `wait` is held until its gate opens."""

    def __init__(self):
        self.streams = StreamServer(pb.CallStreamResponse)
        self.server = RpcServer(2**26)
        self.port = free_port()
        self.gates = defaultdict(asyncio.Event)
        self.seen, self.undone = [], []
        self.running = 0
        self.on_reply = lambda: None

    async def CallStream(self, requests, context):
        if bearer(context) != "token":
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")
        await self.streams.serve(context, self.handle)

    async def handle(self, request):
        self.seen.append(request.name)
        self.running += 1
        try:
            if request.name.startswith("wait"):
                await self.gates[request.name].wait()
        finally:
            self.running -= 1
        if_never_received(lambda: self.undone.append(request.name))
        self.on_reply()
        return pb.CallResponse(result_json=request.name.encode()), 0


@pytest.fixture
async def pair():
    started = [Replica(), Replica()]
    for replica in started:
        stubs.add_BrokerServiceServicer_to_server(replica, replica.server.grpc)
        await replica.server.start(Grpc(), "127.0.0.1", replica.port)
    yield started
    for replica in started:
        await replica.server.stop(0)


@pytest.fixture
async def connect():
    made = []

    def connect(*servers, token="token"):
        made.append(Replicas("Broker", [f"127.0.0.1:{server.port}" for server in servers], Grpc(), token, KIND))
        return made[-1]

    yield connect
    for client in made:
        await client.close()


async def ask(client, name):
    return (await client.call(pb.CallRequest(name=name), 0)).result_json.decode()


async def held(client, server, name="wait"):
    await client.available.wait()
    call = asyncio.create_task(ask(client, name))
    await eventually(lambda: name in server.seen)
    return call


async def test_replies_come_by_id_in_any_order(pair, connect):
    client = connect(pair[0])
    calls = {name: await held(client, pair[0], name) for name in ("wait-1", "wait-2", "wait-3")}
    for name in ("wait-3", "wait-1", "wait-2"):
        pair[0].gates[name].set()
        assert await calls[name] == name


async def test_ten_thousand_abandoned_calls_leave_nothing_and_spare_the_others(pair, connect):
    server, client = pair[0], connect(pair[0])
    kept = await held(client, server, "wait-kept")
    calls = [asyncio.create_task(ask(client, "wait")) for _ in range(10_000)]
    await eventually(lambda: server.running == 10_001, 60)
    for call in calls:
        call.cancel()
    await eventually(lambda: server.running == 1, 60)
    assert [len(lane.waiting) for lane, _ in client._lanes.values()] == [1]
    server.gates["wait-kept"].set()
    assert await kept == "wait-kept"


async def test_a_cancellation_that_crosses_its_reply_is_undone(pair, connect):
    server, client = pair[0], connect(pair[0])
    call = await held(client, server)
    await ask(client, "received")
    server.on_reply = call.cancel
    server.gates["wait"].set()
    assert await eventually(lambda: server.undone) == ["wait"]


async def test_a_draining_replica_finishes_its_calls_and_gets_no_more(pair, connect):
    old, new = pair
    client = connect(old, new)
    await eventually(lambda: len(client._ready) == 2)
    calls = asyncio.gather(ask(client, "wait"), ask(client, "wait"))
    await eventually(lambda: old.running and new.running)
    old.streams.drain()
    await eventually(lambda: len(client._ready) == 1)
    await asyncio.gather(*(ask(client, "later") for _ in range(4)))
    for replica in pair:
        replica.gates["wait"].set()
    assert (await calls, old.seen) == (["wait", "wait"], ["wait"])


async def test_a_call_that_a_dead_replica_had_is_unanswered_and_not_repeated(pair, connect):
    client = connect(*pair)
    await eventually(lambda: len(client._ready) == 2)
    call = asyncio.create_task(ask(client, "wait"))
    (dying,) = await eventually(lambda: [replica for replica in pair if replica.running])
    await dying.server.stop(0)
    with pytest.raises(Unanswered):
        await call
    assert await ask(client, "next") == "next"
    assert (pair[0].seen + pair[1].seen).count("wait") == 1


async def test_a_call_that_never_left_is_unsent(pair):
    await pair[0].server.stop(0)
    async with grpc.aio.insecure_channel(f"127.0.0.1:{pair[0].port}") as channel:
        lane = Lane(KIND, channel, "token", lambda: None)
        # Each fills a message, so the second waits behind a write that fails.
        calls = asyncio.gather(*(lane.call(pb.CallRequest(), 1 << 20) for _ in range(2)), return_exceptions=True)
        await lane.run()
        assert [type(outcome) for outcome in await calls] == [Unanswered, Unsent]


async def test_replicas_follow_their_name_while_a_long_call_finishes(pair, connect, monkeypatch):
    old, new = pair
    listed = [old]

    async def look_up(host, port, **_):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port)) for each in listed if each.port == port]

    monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
    monkeypatch.setattr(replicas_module, "_RESOLVE_SECONDS", 0.02)
    client = connect(old, new)
    call = await held(client, old)

    async def served_by(replica, name):
        await client.available.wait()
        await ask(client, name)
        return name in replica.seen

    listed[:] = [new]
    await eventually(lambda: served_by(new, "moved"))
    listed.append(old)
    await eventually(lambda: served_by(old, "returned"))
    old.gates["wait"].set()
    assert await call == "wait"


async def test_a_wrong_token_is_refused_and_the_log_says_so(pair, connect, caplog, monkeypatch):
    monkeypatch.setattr(replicas_module, "_RECONNECT_SECONDS", 0.005)
    with pytest.raises(Refusal, match="unavailable"):
        await ask(connect(pair[0], token="other"), "call")
    await eventually(lambda: "UNAUTHENTICATED" in caplog.text)
    assert pair[0].seen == []


async def test_plain_grpc_off_loopback_is_refused_before_any_socket_opens():
    with pytest.raises(StartupError, match=r"grpc\.tls"):
        Replicas("Broker", ["broker.invalid:1"], Grpc(), "token", KIND)
    with pytest.raises(StartupError, match=r"grpc\.tls"):
        await RpcServer(2**26).start(Grpc(), "broker.invalid", 1)
