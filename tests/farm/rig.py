"""A gateway in which each scenario has a tenant, a pool and a simulated worker of its own."""

import asyncio
from contextlib import ExitStack, contextmanager

from tests.support.gateway import key_record, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

QUOTA = 3
APPS = "https://builds.example.com/"
PATIENCE = 40
USE = "appium_get_window_size"


async def settled(caller, result):
    """What a create comes to, however often it answers [pending]."""
    async with asyncio.timeout(PATIENCE):
        while result.code == "pending":
            result = await caller.manage("select", result.session_id)
    return result


async def start(caller, **arguments):
    return (await settled(caller, await caller.create(**arguments))).ok().session_id


async def manage(caller, operation, **arguments):
    answer = await caller.http(url=caller.url.replace("/mcp", f"/api/v1/{operation}"), json=arguments)
    assert answer.status == 200, answer
    return answer.json


class Rig:
    def __init__(self, gateway, name, phones):
        self.gateway, self.name, self.phones = gateway, name, phones
        self.ann, self.bob, self.admin = (gateway.caller(f"{name}-{who}") for who in ("ann", "bob", "admin"))
        self.phone = phones.phone(phones.specs[0].name)

    async def states(self):
        return [device["state"] for device in (await manage(self.admin, "devices/list"))["devices"]]

    async def sessions(self):
        return (await manage(self.admin, "sessions/list"))["sessions"]

    async def until(self, state):
        async with asyncio.timeout(PATIENCE):
            while set(await self.states()) != {state}:
                await asyncio.sleep(0.1)

    async def until_listed(self, count):
        async def listed():
            return len(await self.sessions()) == count

        await eventually(listed, PATIENCE)

    async def assert_all_comes_back(self, quota=QUOTA):
        """Every device is free and empty, and the tenant's whole quota can be taken again."""
        await self.until("free")
        assert not self.phones.sessions
        async with asyncio.timeout(PATIENCE):
            while True:
                results = await asyncio.gather(*(self.ann.create() for _ in range(quota)))
                await self.ann.delete_all()
                if all(result.code != "quota_exceeded" for result in results):
                    break
        assert self.phones.double_holds == 0


@contextmanager
def rigs(phones_of, sessions, quota=QUOTA, **options):
    """`phones_of` gives each rig's name its number of phones."""
    with ExitStack() as stack:
        farms = {n: stack.enter_context(simulated_phones(count, prefix=f"{n}-")) for n, count in phones_of.items()}
        people = {"ann": [], "bob": [], "admin": ["admin"]}
        settings = {
            "auth": {"apiKeys": [key_record(f"{n}-{who}", n, roles=r) for n in farms for who, r in people.items()]},
            "tenants": {name: {"pools": [name], "maxSessions": quota, "appSources": [APPS]} for name in farms},
            "workers": [phones.worker(name, name) for name, phones in farms.items()],
            "sessions": sessions,
        }
        gateway = stack.enter_context(running_gateway(settings, **options))
        yield [Rig(gateway, name, phones) for name, phones in farms.items()]


async def side_by_side(sessions, *scenarios):
    """Scenarios spend their time waiting, so they share it. Each has one phone, and must leave everything free."""

    async def run(scenario, rig):
        await scenario(rig)
        await rig.assert_all_comes_back()

    with rigs({f"t{number}": 1 for number in range(len(scenarios))}, sessions) as each:
        outcomes = await asyncio.gather(*map(run, scenarios, each), return_exceptions=True)
        if failures := [outcome for outcome in outcomes if outcome]:
            raise BaseExceptionGroup("scenarios failed", failures)
