"""The sandbox's phones on a background thread, with a record of what they were asked and switches for faults."""

import asyncio
import base64
import io
import json
import random
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from aiohttp import web

from devicegate_cli.sandbox.phone import PhoneSpec
from devicegate_cli.sandbox.simulator import Simulator
from devicegate_cli.sandbox.webdriver import SIMULATOR, error_response, make_app
from tests.support.programs import free_port


class Request(NamedTuple):
    method: str
    # As it was sent: still percent-encoded.
    path: str
    body: object
    headers: dict

    @property
    def line(self):
        return f"{self.method} {self.path}"

    @property
    def capabilities(self):
        """What a create asked for."""
        return self.body["capabilities"].get("alwaysMatch", {}) if self.line == "POST /session" else {}


@dataclass
class Fault:
    pattern: str
    udid: str | None = None
    # How many requests it meets. None is all of them.
    times: int | None = None
    # Seconds to hold the request. None holds it until `release`.
    seconds: float | None = 0
    # Makes the answer in the phone's place.
    answer: object = None
    drop: bool = False
    # Whether the phone carries the request out before the answer is replaced or dropped.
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
            and self.udid in (None, request.capabilities.get("appium:udid"))
        )

    async def hold(self):
        with suppress(TimeoutError):
            async with asyncio.timeout(self.seconds):
                while not self.released.is_set():
                    await asyncio.sleep(0.005)


@cache
def noise_png(width, height):
    """A PNG that does not compress: three bytes a pixel."""
    from PIL import Image

    file = io.BytesIO()
    pixels = random.Random(0).randbytes(width * height * 3)
    Image.frombytes("RGB", (width, height), pixels).save(file, "PNG", compress_level=0)
    return file.getvalue()


class Farm:
    """A `pattern` is a regular expression that is searched in a line such as `POST /session/…/click`.

    A `phone` is a name or a udid, and None is any phone. Each fault switch returns its `Fault`.
    """

    CREATE = r"^POST /session$"

    def __init__(self, specs):
        self.specs = specs
        self.simulator = Simulator(specs)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        # Creates that put a second live session on a phone.
        self.double_holds = 0
        self._faults = []
        self._thread = None

    def devices(self, pool=None):
        """Entries for a worker's `devices` setting."""
        return [
            {"name": s.name, "platform": s.platform, "version": s.version, "capabilities": {"appium:udid": s.udid}}
            | ({"pool": pool} if pool else {})
            for s in self.specs
        ]

    def worker(self, name="rack", pool=None):
        """An entry for the `workers` setting."""
        return {"name": name, "kind": "appium", "url": self.url, "devices": self.devices(pool)}

    @property
    def sessions(self):
        """The live sessions. Each has `.id`, `.capabilities` and `.phone`."""
        return self.simulator.sessions()

    def phone(self, phone):
        return next(each for each in self.simulator.phones.values() if phone in (each.spec.name, each.spec.udid))

    def seen(self, pattern):
        return [request for request in list(self.requests) if re.search(pattern, request.line)]

    def delay(self, pattern, seconds, **options):
        return self._add(pattern, seconds=seconds, **options)

    def hang(self, pattern, **options):
        return self._add(pattern, seconds=None, **options)

    def fail(self, pattern, error="unknown error", message="The phone failed", **options):
        return self._add(pattern, answer=lambda: error_response(error, message), **options)

    def respond(self, pattern, status, body, **options):
        """Answer with any text or JSON value, as a proxy or another kind of server might."""
        text = body if isinstance(body, str) else json.dumps(body)
        return self._add(pattern, answer=lambda: web.Response(status=status, text=text), **options)

    def drop(self, pattern, acted=True, **options):
        return self._add(pattern, drop=True, acted=acted, **options)

    def delay_create(self, seconds, phone=None, **options):
        return self.delay(self.CREATE, seconds, phone=phone, **options)

    def hang_create(self, phone=None, **options):
        return self.hang(self.CREATE, phone=phone, **options)

    def fail_create(self, phone=None, message="The phone did not start", **options):
        return self.fail(self.CREATE, "session not created", message, phone=phone, **options)

    def large_screenshot(self, width=720, height=1600):
        return self.respond(r"/screenshot$", 200, {"value": base64.b64encode(noise_png(width, height)).decode()})

    def clear_faults(self):
        for fault in self._faults:
            fault.release()

    def lose_session(self, session_id=None):
        """Forget one session, or all of them."""
        for session in self.sessions:
            if session_id in (None, session.id):
                self.simulator.delete(session.id)

    def start(self):
        app = make_app(())
        app[SIMULATOR] = self.simulator
        app.middlewares.append(self._middleware)
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._listen(), self._loop).result()

    def stop(self, keep_sessions=False):
        """As if the server died. With `keep_sessions`, as if the network did."""
        if self._thread:
            asyncio.run_coroutine_threadsafe(self._shut(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._thread = None
        if not keep_sessions:
            self.lose_session()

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

    def _add(self, pattern, phone=None, **options):
        fault = Fault(pattern, self.phone(phone).spec.udid if phone else None, **options)
        self._faults.append(fault)
        return fault

    @web.middleware
    async def _middleware(self, incoming, handler):
        body = json.loads(await incoming.read() or "null")
        request = Request(incoming.method, incoming.rel_url.raw_path, body, dict(incoming.headers))
        self.requests.append(request)
        faults = [fault for fault in self._faults if fault.meets(request)]
        for fault in faults:
            fault.hits += 1
        for fault in faults:
            await fault.hold()
        breaking = next((fault for fault in faults if fault.answer or fault.drop), None)
        if not breaking or breaking.acted:
            response = await handler(incoming)
            if request.line == "POST /session" and response.status == 200:
                held = [session.phone.spec.udid for session in self.sessions]
                self.double_holds += held.count(json.loads(response.body)["value"]["capabilities"]["udid"]) > 1
            if not breaking:
                return response
        if breaking.drop and incoming.transport:
            incoming.transport.abort()
        return breaking.answer() if breaking.answer else web.Response()


@contextmanager
def simulated_phones(count=2, ios=0, prefix="", session_discovery=True):
    """`count` Android phones named `android-1`…, and `ios` iPhones named `ios-1`…. A udid is `udid-<name>`."""
    kinds = [("android", "15", count), ("ios", "18.2", ios)]
    farm = Farm(
        [
            PhoneSpec(f"{prefix}{platform}-{number}", platform, version, f"udid-{prefix}{platform}-{number}")
            for platform, version, total in kinds
            for number in range(1, total + 1)
        ]
    )
    farm.simulator.session_discovery = session_discovery
    farm.start()
    try:
        yield farm
    finally:
        farm.stop()
