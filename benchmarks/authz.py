"""AuthZ alone, beside a grpc.aio handler that does nothing. Run as a module, this is that handler."""

import asyncio
import itertools
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import quantiles
from typing import Any

import grpc
import uvloop

from benchmarks.load import BenchmarkError, Call, Sample, Target, cpu_seconds
from benchmarks.processes import Upstream, running
from devicegate.authz.v1 import authz_pb2 as pb
from devicegate.authz.v1.authz_pb2_grpc import (
    AuthzServiceStub,
)
from tests.support.gateway import Gateway, key_of, key_record
from tests.support.programs import free_port

_CALLERS = [f"caller{number}" for number in range(100)]
_METADATA = (("authorization", f"Bearer {key_of('service')}"),)


@dataclass(frozen=True)
class Authz:
    """Called as another service calls it, with rate limits and audit on. `batch` checks go in one CheckMany."""

    batch: int = 1
    name: str = "AuthZ"

    @contextmanager
    def start(self, upstream: Upstream) -> Iterator[Target]:
        keys = [*map(key_record, _CALLERS), key_record("service", scopes=["authz:check"])]
        settings = {"auth": {"apiKeys": keys, "rateLimit": "1000000/1m"}}
        with tempfile.TemporaryDirectory() as folder:
            gateway = Gateway(folder, settings)
            try:
                gateway.authz.start()
                gateway.authz.wait_ready()
                yield _target(gateway.authz.port, "authz", gateway.authz.process.pid, self.batch)
            finally:
                gateway.kill()


@dataclass(frozen=True)
class EmptyHandler:
    name: str = "empty grpc.aio handler"

    @contextmanager
    def start(self, upstream: Upstream) -> Iterator[Target]:
        port = free_port()
        with running(sys.executable, "-m", "benchmarks.authz", str(port)) as pid:
            yield _target(port, "server", pid, 1)


def _target(port: int, name: str, pid: int, batch: int) -> Target:
    return Target(f"127.0.0.1:{port}", [], {name: [pid]}, partial(_measure, batch))


def _measure(batch: int, target: Target, call: Call, connections: int, seconds: int) -> Sample:
    before = cpu_seconds(target)
    latencies = uvloop.run(_load(target.url, batch, connections, seconds))
    calls, cuts = len(latencies) * batch, quantiles(latencies, n=100)
    cpu = {name: (after - before[name]) / calls * 1e6 for name, after in cpu_seconds(target).items()}
    return Sample(calls / seconds, cuts[49] * 1000, cuts[98] * 1000, cpu)


async def _load(address: str, batch: int, connections: int, seconds: int) -> list[float]:
    checks = [pb.CheckRequest(credential=key_of(caller), action="reports:read") for caller in _CALLERS]
    many, turn = pb.CheckManyRequest(checks=checks[:batch]), itertools.cycle(checks)
    latencies: list[float] = []
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub, deadline = AuthzServiceStub(channel), time.monotonic() + seconds

        async def one() -> bool:
            return bool((await stub.Check(next(turn), metadata=_METADATA)).allowed)

        async def several() -> bool:
            return sum(result.allowed for result in (await stub.CheckMany(many, metadata=_METADATA)).results) == batch

        async def caller(allowed: Callable[[], Awaitable[bool]]) -> None:
            while (began := time.monotonic()) < deadline:
                if not await allowed():
                    raise BenchmarkError("A check was denied.")
                latencies.append(time.monotonic() - began)

        await asyncio.gather(*(caller(one if batch == 1 else several) for _ in range(connections)))
    return latencies


async def _serve(port: str) -> None:
    async def check(request: pb.CheckRequest, context: Any) -> pb.CheckResponse:
        return pb.CheckResponse(allowed=True)

    handler = grpc.unary_unary_rpc_method_handler(check, pb.CheckRequest.FromString, pb.CheckResponse.SerializeToString)
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("devicegate.authz.v1.AuthzService", {"Check": handler})]
    )
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    print("ready", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1]))
