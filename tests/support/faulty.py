"""An aiohttp app on a background thread, with a record of what it was asked and switches for faults."""

import asyncio
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from aiohttp import web

from tests.support.programs import free_port


class Request(NamedTuple):
    method: str
    # As it was sent: still percent-encoded.
    path: str
    body: object
    headers: dict
    query: dict
    # On the monotonic clock.
    at: float

    @property
    def line(self):
        return f"{self.method} {self.path}"

    @property
    def capabilities(self):
        """What a WebDriver create asked for."""
        return self.body["capabilities"].get("alwaysMatch", {}) if self.line == "POST /session" else {}


@dataclass
class Fault:
    pattern: str
    # A further test of the request.
    when: object = None
    # How many requests it meets. None is all of them.
    times: int | None = None
    # Seconds to hold the request. None holds it until `release`.
    seconds: float | None = 0
    # Makes the answer in the server's place.
    answer: object = None
    drop: bool = False
    # Whether the server carries the request out before the answer is replaced or dropped.
    acted: bool = False
    hits: int = 0
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        """Let held requests go on, and meet no more."""
        self.released.set()

    def meets(self, request):
        return (
            not self.released.is_set()
            and (self.times is None or self.hits < self.times)
            and re.search(self.pattern, request.line)
            and (self.when is None or self.when(request))
        )

    async def hold(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds):
                while not self.released.is_set():
                    await asyncio.sleep(0.005)


class FaultyServer:
    """A `pattern` is a regular expression that is searched in `METHOD /path`. Each fault switch returns its `Fault`."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        self._faults = []
        self._thread = None

    def seen(self, pattern):
        return [request for request in list(self.requests) if re.search(pattern, request.line)]

    def delay(self, pattern, seconds, **options):
        return self._add(pattern, seconds=seconds, **options)

    def hang(self, pattern, **options):
        return self._add(pattern, seconds=None, **options)

    def respond(self, pattern, status, body="", headers=None, **options):
        """Answer with any text or JSON value, as a proxy or another kind of server might."""
        text = body if isinstance(body, str) else json.dumps(body)
        return self._add(pattern, answer=lambda: web.Response(status=status, text=text, headers=headers), **options)

    def drop(self, pattern, acted=True, **options):
        return self._add(pattern, drop=True, acted=acted, **options)

    def clear_faults(self):
        for fault in self._faults:
            fault.release()

    def start(self):
        app = self._make_app()
        app.middlewares.insert(0, self._middleware)
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def stop(self):
        if self._thread:
            asyncio.run_coroutine_threadsafe(self._shut(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._thread = None

    def on_thread(self, function, *arguments):
        async def call():
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    async def _listen(self):
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()

    async def _shut(self):
        await self._runner.cleanup()
        # Requests whose client has left are no longer the runner's.
        abandoned = asyncio.all_tasks() - {asyncio.current_task()}
        for task in abandoned:
            task.cancel()
        await asyncio.gather(*abandoned, return_exceptions=True)

    def _add(self, pattern, **options):
        fault = Fault(pattern, **options)
        self._faults.append(fault)
        return fault

    @web.middleware
    async def _middleware(self, incoming, handler):
        body = json.loads(await incoming.read() or "null")
        url = incoming.rel_url
        request = Request(
            incoming.method, url.raw_path, body, dict(incoming.headers), dict(url.query), time.monotonic()
        )
        self.requests.append(request)
        faults = [fault for fault in self._faults if fault.meets(request)]
        for fault in faults:
            fault.hits += 1
        for fault in faults:
            await fault.hold()
        breaking = next((fault for fault in faults if fault.answer or fault.drop), None)
        if not breaking or breaking.acted:
            response = await self._carry_out(request, incoming, handler)
            if not breaking:
                return response
        if breaking.drop and incoming.transport:
            incoming.transport.abort()
        return breaking.answer() if breaking.answer else web.Response()
