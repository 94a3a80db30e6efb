"""A Broker is killed while a worker is creating a session for it."""

import asyncio
import time

import aiohttp
from aiohttp import web

from tests.farm.rig import PATIENCE, USE, manage, rigs, start
from tests.support.appium import appium_server
from tests.support.faulty import FaultyServer
from tests.support.gateway import key_record, running_gateway
from tests.support.programs import eventually


async def test_the_orphan_is_deleted_or_its_device_held_until_it_has_timed_out():
    limits = {"idleTimeout": "1s", "createTimeout": "4s", "maxWait": "300ms"}
    with rigs({"listing": 1, "silent": 1}, limits) as both:
        listing, silent = both
        silent.phones.simulator.session_discovery = False
        hangs = [rig.phones.hang_create(times=1) for rig in both]
        pending = await asyncio.gather(*(rig.ann.create() for rig in both))
        await eventually(lambda: all(hang.hits for hang in hangs), PATIENCE)
        listing.gateway.broker.kill()
        for rig, hang in zip(both, hangs, strict=True):
            hang.release()
            orphan = (await eventually(lambda rig=rig: rig.phones.sessions))[0]
        # Only a delete can end the first, and only Appium's own timeout the second.
        listing.phones.sessions[0].command_timeout = 0
        await asyncio.to_thread(listing.gateway.broker.restart)
        await eventually(lambda: serves(listing.ann), PATIENCE)

        await silent.until("free")
        assert time.monotonic() > orphan.last_command + orphan.command_timeout
        assert not silent.phones.seen("^DELETE")
        for rig, result in zip(both, pending, strict=True):
            await rig.until("free")
            assert (await rig.ann.manage("select", result.session_id)).code == "outcome_unknown"
        await asyncio.gather(*(rig.assert_all_comes_back() for rig in both))


async def serves(caller):
    return (await caller.manage("list")).code == "ok"


class Relay(FaultyServer):
    """Holds a create on its way to a real server, which is otherwise too quick to be interrupted."""

    def __init__(self, target):
        super().__init__()
        self.target = target

    def _make_app(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._pass_on)
        return app

    async def _carry_out(self, request, incoming, handler):
        return await handler(incoming)

    async def _pass_on(self, incoming):
        options = {"data": await incoming.read() or None, "headers": {"Content-Type": "application/json"}}
        async with aiohttp.request(incoming.method, self.target + incoming.path, **options) as answer:
            return web.Response(status=answer.status, body=await answer.read(), content_type="application/json")


async def test_real_appium_is_rid_of_the_orphan_and_keeps_the_running_session():
    with appium_server("--allow-insecure", "*:session_discovery") as appium:

        async def holds(count):
            async with aiohttp.request("GET", f"{appium.url}/appium/sessions") as answer:
                return len((await answer.json())["value"]) == count

        relay = Relay(appium.url)
        relay.start()
        devices = [{"name": name, "platform": "fake", "capabilities": appium.capabilities} for name in ("a", "b")]
        settings = {
            "auth": {"apiKeys": [key_record("ann", roles=["admin"])]},
            "workers": [{"name": "real", "kind": "appium", "url": relay.url, "devices": devices}],
        }
        fake = {"platform": "general", "capabilities": {"platformName": "Fake"}}
        try:
            with running_gateway(settings) as gateway:
                ann = gateway.caller("ann")
                running = await start(ann, **fake)
                hang = relay.hang("^POST /session$")
                create = asyncio.create_task(ann.create(**fake))
                await eventually(lambda: hang.hits, PATIENCE)
                gateway.broker.kill()
                assert (await create).is_error
                hang.release()
                await eventually(lambda: holds(2), PATIENCE)
                await asyncio.to_thread(gateway.broker.restart)
                await eventually(lambda: holds(1), PATIENCE)
                await eventually(lambda: serves(ann), PATIENCE)
                (await ann.call(USE, sessionId=running)).ok()
                await start(ann, **fake)
                assert len((await manage(ann, "sessions/list"))["sessions"]) == 2
        finally:
            relay.stop()
