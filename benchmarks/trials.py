"""Measurements that have a limit of their own instead of a peer."""

import asyncio
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from statistics import median

import aiohttp
import uvloop

from benchmarks.load import HEADERS, BenchmarkError, Target, measure
from benchmarks.processes import Upstream
from benchmarks.rows import AT_SCALE, SMALL, TEN_OF_EACH, TO_WEBDRIVER
from benchmarks.systems import OPERATOR, bearer, create, manage
from benchmarks.upstream import SLOW_ELEMENT, SLOW_SECONDS
from tests.support.gateway import DEVICEGATE
from tests.support.up import running_up

Line = tuple[str, str]

_SLOW = SMALL.with_arguments(elementUUID=SLOW_ELEMENT)
_IN_FLIGHT = 5000
_MEMORY_CALLS = 1_000_000


def in_flight(upstream: Upstream) -> Iterator[Line]:
    with TO_WEBDRIVER.start(upstream) as target:
        began = time.monotonic()
        served = uvloop.run(_each(target, _IN_FLIGHT, _answered))
        took = time.monotonic() - began
        yield f"{_IN_FLIGHT:,} calls at once, {SLOW_SECONDS} s each", f"{sum(served):,} served in {took:.1f} s"


def memory(upstream: Upstream) -> Iterator[Line]:
    """An abandoned call is one whose client hangs up while the worker has it."""
    with TO_WEBDRIVER.start(upstream) as target:
        calls, abandoned, readings = 0, 0, []
        while calls + abandoned < _MEMORY_CALLS:
            calls += round(measure(target, SMALL, 64, 10).calls_per_second * 10)
            while abandoned < calls / 9:
                abandoned += len(uvloop.run(_each(target, 500, _abandoned)))
            readings.append({name: _resident_mb(pid) for name, (pid,) in target.processes.items()})
        for name in target.processes:
            marks = [readings[round(share * (len(readings) - 1))][name] for share in (0, 0.25, 0.5, 0.75, 1)]
            title = f"{name} memory over {calls + abandoned:,} calls, {abandoned:,} abandoned"
            yield title, ", ".join(f"{mark:.0f}" for mark in marks) + " MB"


def startup(upstream: Upstream) -> Iterator[Line]:
    def up() -> float:
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as folder, running_up(folder, "--sandbox"):
            return time.monotonic() - began

    yield "`up --sandbox` to ready", f"{median(up() for _ in range(5)):.2f} s"
    for words in (["keygen", "--id=a", "--subject=a"], ["--help"]):
        yield (
            f"`{words[0]}`",
            f"{_timed(subprocess.run, [*DEVICEGATE, *words], check=True, capture_output=True) / 1000:.2f} s",
        )


def other_calls(upstream: Upstream) -> Iterator[Line]:
    for system in (TEN_OF_EACH, AT_SCALE):
        with system.start(upstream) as target:
            first, *_ = target.sessions
            manage(target.url, first.headers, action="delete", sessionId=first.id)

            def cycle(url: str = target.url, headers: dict[str, str] = dict(first.headers)) -> None:  # noqa: B006
                manage(url, headers, action="delete", sessionId=create(url, headers).id)

            times = {"create and delete": _timed(cycle)}
            for noun in ("devices", "sessions", "keys"):
                flags = [f"--url={target.url}", "--key=" + bearer(OPERATOR)["Authorization"]]
                times[f"`{noun} list`"] = _timed(
                    subprocess.run, [*DEVICEGATE, noun, "list", *flags], check=True, capture_output=True
                )
            yield system.name, ", ".join(f"{name} {ms:,.0f} ms" for name, ms in times.items())


TRIALS = {"in-flight": in_flight, "memory": memory, "startup": startup, "other": other_calls}


def _timed(work: Callable[..., object], *arguments: object, **options: object) -> float:
    """The median of five, in milliseconds."""
    times = []
    for _ in range(5):
        began = time.monotonic()
        work(*arguments, **options)
        times.append(time.monotonic() - began)
    return median(times) * 1000


async def _each(target: Target, count: int, call: Callable[..., Awaitable[bool]]) -> list[bool]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=HEADERS) as http:
        sessions = [target.sessions[number % len(target.sessions)] for number in range(count)]
        requests = [
            http.post(target.url, data=json.dumps(_SLOW.message(session.id) | {"id": 1}), headers=session.headers)
            for session in sessions
        ]
        return await asyncio.gather(*map(call, requests))


async def _answered(request: Awaitable[aiohttp.ClientResponse]) -> bool:
    return _SLOW.expected in await (await request).text()


async def _abandoned(request: Awaitable[aiohttp.ClientResponse]) -> bool:
    try:
        async with asyncio.timeout(0.5):
            await request
    except TimeoutError:
        return True
    raise BenchmarkError("A slow call was answered at once.")


def _resident_mb(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024
