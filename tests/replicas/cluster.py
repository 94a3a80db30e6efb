"""Two of each service on a real Valkey, in front of simulated phones and a simulated Mobilerun."""

import asyncio
import itertools
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress

import aiohttp

from devicegate.tasks import Tasks
from tests.support.gateway import Answer, Caller, key_record, running_gateway
from tests.support.mobilerun import simulated_mobilerun
from tests.support.phones import simulated_phones
from tests.support.valkey import valkey_server

PHONES = {"acme": 4, "single": 1, "capped": 2}


@contextmanager
def running_cluster(**options):
    """Each tenant has a key of its own name. `limited` has 100 calls, `capped` one session, `single` one phone."""
    with ExitStack() as stack:
        valkey = stack.enter_context(valkey_server())
        mobilerun = stack.enter_context(simulated_mobilerun(tenants=("acme",)))
        phones = {n: stack.enter_context(simulated_phones(count, prefix=f"{n}-")) for n, count in PHONES.items()}
        tenants = {name: {"pools": [name]} for name in phones} | {"limited": {"rateLimit": "100/1h"}}
        tenants["acme"] |= mobilerun.tenant("acme")
        tenants["capped"] |= {"maxSessions": 1}
        settings = mobilerun.settings(
            store=valkey.url,
            tenants=tenants,
            auth={"apiKeys": [key_record(name, name, ["appium:use", "assistant:use"]) for name in tenants]},
            workers=[farm.worker(name, name) for name, farm in phones.items()],
        )
        gateway = stack.enter_context(
            running_gateway(settings, env=mobilerun.env, replicas=2, edge_flags=["--drain=1s"], **options)
        )
        gateway.valkey, gateway.mobilerun, gateway.phones = valkey, mobilerun, phones
        yield gateway


async def bring_back(*processes):
    for process in processes:
        process.start()
    for process in processes:
        await asyncio.to_thread(process.wait_ready)


class KeptAlive(Caller):
    """Reuses its connections and never retries."""

    def __init__(self, url, credential, session):
        super().__init__(url, credential)
        self._session = session

    async def http(self, headers=None, **options):
        async with self._session.post(self.url, headers=self.headers | (headers or {}), **options) as response:
            return Answer(response.status, response.headers, await response.read())


@asynccontextmanager
async def balancer(edges):
    """Gives its URL. As a Kubernetes Service does, it places new connections only, on edges that are healthy."""
    healthy, turns, pipes = [edge.port for edge in edges], itertools.count(), Tasks()

    async def is_healthy(session, port):
        with suppress(aiohttp.ClientError):
            async with session.get(f"http://127.0.0.1:{port}/health") as response:
                return response.status == 200

    async def follow_health():
        async with aiohttp.ClientSession() as session:
            while True:
                # With none healthy, common balancers keep to those that they had.
                healthy[:] = [edge.port for edge in edges if await is_healthy(session, edge.port)] or healthy
                await asyncio.sleep(0.05)

    async def pipe(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def connect(reader, writer):
        from_edge, to_edge = await asyncio.open_connection("127.0.0.1", healthy[next(turns) % len(healthy)])
        pipes.spawn(pipe(reader, to_edge))
        pipes.spawn(pipe(from_edge, writer))

    following = asyncio.create_task(follow_health())
    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
    finally:
        following.cancel()
        server.close()
        await pipes.cancel()
