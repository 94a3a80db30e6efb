"""Many active turns with waiters on each: what they cost upstream, and how soon a card reaches the waiters."""

import asyncio
import json
import resource
import statistics
import sys
import tempfile
import time
from typing import Any

import aiohttp

from benchmarks.load import BenchmarkError
from benchmarks.processes import running
from tests.support.gateway import Gateway, key_of, key_record
from tests.support.programs import free_port

Json = dict[str, Any]

WAITERS = 5
_CALLERS = 100
_KEY = "dr_sk_benchmark"
_STARTS_A_SECOND = 50
_SETTLE_SECONDS, _STEADY_SECONDS, _CARDS_OVER_SECONDS, _LAST_CARD_SECONDS = 3, 10, 20, 60


def run_turns(turns: int) -> str:
    """A table. The edge and this process each hold a connection for every waiter."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < (needed := turns * (WAITERS + 2) + 200):
        raise BenchmarkError(f"{turns} turns need {needed} open files, and `ulimit -Hn` is {most_files}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    port = free_port()
    upstream = f"http://127.0.0.1:{port}"
    settings = {
        "auth": {"apiKeys": [key_record(f"caller{n}", scopes=["assistant:use"]) for n in range(_CALLERS)]},
        "mobilerun": {"baseUrl": f"{upstream}/v1"},
        "tenants": {"default": {"maxTurns": turns, "mobilerun": {"apiKeyEnv": "BENCHMARK_KEY", "profile": "full"}}},
    }
    with (
        running(sys.executable, "-m", "benchmarks.turns_upstream", str(port), _KEY),
        tempfile.TemporaryDirectory() as folder,
    ):
        gateway = Gateway(folder, settings, env={"BENCHMARK_KEY": _KEY})
        try:
            gateway.start()
            return asyncio.run(_Run(gateway.url, upstream, turns).measure())
        except* (BenchmarkError, aiohttp.ClientError, TimeoutError) as failures:
            raise BenchmarkError(f"The run failed: {failures.exceptions[0]!r}") from None
        finally:
            gateway.kill()


class _Run:
    def __init__(self, url: str, upstream: str, turns: int) -> None:
        self._url = url
        self._upstream = upstream
        self._turns = turns

    async def measure(self) -> str:
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        async with self._http, asyncio.TaskGroup() as group:
            starts = [group.create_task(self._start(number, group)) for number in range(self._turns)]
            waiters = [waiter for start in starts for waiter in await start]
            await asyncio.sleep(_SETTLE_SECONDS)
            first = await self._simulator("state")
            await asyncio.sleep(_STEADY_SECONDS)
            steady = await self._simulator(f"cards?over={_CARDS_OVER_SECONDS}")
            async with asyncio.timeout(_CARDS_OVER_SECONDS + _LAST_CARD_SECONDS):
                told = [await waiter for waiter in waiters]
            last = await self._simulator("state")
        if {first["active"], last["active"], last["turns"]} != {self._turns}:
            raise BenchmarkError(f"{last['turns']} turns began and {last['active']} are active, not {self._turns}.")
        delays = [at - last["cards"][chat] for chat, at in told]
        percentile = statistics.quantiles(delays, n=100, method="inclusive")
        rows = [
            f"| {self._turns:,} turns, {WAITERS} waiters each | Measured | Target |",
            "|---|---|---|",
            f"| Polls per turn per second, while turns work | {self._rate(first, steady):.2f} | at most 1 |",
            f"| Polls per turn per second, while cards open | {self._rate(steady, last):.2f} | at most 1 |",
            f"| Card to waiter, median | {percentile[49]:.2f} s | |",
            f"| Card to waiter, p95 | {percentile[94]:.2f} s | 1.5 s |",
            f"| Card to waiter, slowest | {max(delays):.2f} s | |",
        ]
        return "\n".join(rows)

    def _rate(self, before: Json, after: Json) -> float:
        return float((after["polls"] - before["polls"]) / (after["at"] - before["at"]) / self._turns)

    async def _start(self, number: int, group: asyncio.TaskGroup) -> list[asyncio.Task[tuple[str, float]]]:
        await asyncio.sleep(number / _STARTS_A_SECOND)
        key = key_of(f"caller{number % _CALLERS}")
        chat = (await self._call(key, operation="create_session", title="Benchmark"))["session"]["id"]
        await self._call(key, operation="send_message", sessionId=chat, message="#hold", waitSeconds=1)
        return [group.create_task(self._wait(key, chat)) for _ in range(WAITERS)]

    async def _wait(self, key: str, chat: str) -> tuple[str, float]:
        while True:
            read = await self._call(key, operation="get_messages", sessionId=chat, waitSeconds=50)
            if read["pending"]["questions"]:
                return chat, time.time()
            if not read["turnActive"]:
                raise BenchmarkError("A turn was reported as over while it ran.")

    async def _call(self, key: str, **arguments: object) -> Any:
        params = {"name": "assistant", "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        async with self._http.post(self._url, json=message, headers={"Authorization": f"Bearer {key}"}) as response:
            reply = await response.json()
        if "result" not in reply or reply["result"].get("isError"):
            raise BenchmarkError(f"{arguments['operation']} was answered with {reply}")
        return json.loads(reply["result"]["content"][0]["text"])

    async def _simulator(self, route: str) -> Any:
        async with self._http.post(f"{self._upstream}/{route}") as response:
            return await response.json()
