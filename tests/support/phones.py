"""The sandbox's phones on a background thread, with a record of what they were asked and switches for faults."""

import base64
import io
import json
import random
from contextlib import contextmanager
from functools import cache

from devicegate_cli.sandbox.phone import PhoneSpec
from devicegate_cli.sandbox.simulator import Simulator
from devicegate_cli.sandbox.webdriver import SIMULATOR, error_response, make_app
from tests.support.faulty import FaultyServer


@cache
def noise_png(width, height):
    """A PNG that does not compress: three bytes a pixel."""
    from PIL import Image

    file = io.BytesIO()
    pixels = random.Random(0).randbytes(width * height * 3)
    Image.frombytes("RGB", (width, height), pixels).save(file, "PNG", compress_level=0)
    return file.getvalue()


class Farm(FaultyServer):
    """A `pattern` is a regular expression that is searched in a line such as `POST /session/…/click`.

    A `phone` is a name or a udid, and None is any phone. Each fault switch returns its `Fault`.
    """

    CREATE = r"^POST /session$"

    def __init__(self, specs):
        super().__init__()
        self.specs = specs
        self.simulator = Simulator(specs)
        # Creates that put a second live session on a phone.
        self.double_holds = 0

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

    def fail(self, pattern, error="unknown error", message="The phone failed", **options):
        return self._add(pattern, answer=lambda: error_response(error, message), **options)

    def delay_create(self, seconds, phone=None, **options):
        return self.delay(self.CREATE, seconds, phone=phone, **options)

    def hang_create(self, phone=None, **options):
        return self.hang(self.CREATE, phone=phone, **options)

    def fail_create(self, phone=None, message="The phone did not start", **options):
        return self.fail(self.CREATE, "session not created", message, phone=phone, **options)

    def large_screenshot(self, width=720, height=1600):
        return self.respond(r"/screenshot$", 200, {"value": base64.b64encode(noise_png(width, height)).decode()})

    def lose_session(self, session_id=None):
        """Forget one session, or all of them."""
        for session in self.sessions:
            if session_id in (None, session.id):
                self.simulator.delete(session.id)

    def stop(self, keep_sessions=False):
        """As if the server died. With `keep_sessions`, as if the network did."""
        super().stop()
        if not keep_sessions:
            self.lose_session()

    def _make_app(self):
        app = make_app(())
        app[SIMULATOR] = self.simulator
        return app

    def _add(self, pattern, phone=None, **options):
        if phone:
            udid = self.phone(phone).spec.udid
            options["when"] = lambda request: request.capabilities.get("appium:udid") == udid
        return super()._add(pattern, **options)

    async def _carry_out(self, request, incoming, handler):
        response = await handler(incoming)
        if request.line == "POST /session" and response.status == 200:
            held = [session.phone.spec.udid for session in self.sessions]
            self.double_holds += held.count(json.loads(response.body)["value"]["capabilities"]["udid"]) > 1
        return response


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
