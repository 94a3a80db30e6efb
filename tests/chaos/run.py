"""The fault run: two of each service on a Sentinel group, in front of simulated phones and a simulated Mobilerun."""

import asyncio
import time
from contextlib import contextmanager, suppress
from random import Random

from tests.chaos import faults
from tests.chaos.load import TENANTS, Failed, Load
from tests.farm.rig import manage
from tests.support.gateway import DEVICEGATE, key_record, running_gateway
from tests.support.mobilerun import simulated_mobilerun
from tests.support.phones import simulated_phones
from tests.support.valkey import sentinel_group

_PATIENCE = 40
_SCOPES = ("appium:use", "assistant:use")
_PROBE = "probe"


@contextmanager
def running_farm(agents, command=DEVICEGATE):
    """The tenants compete for one pool. The probe has its own, so that a queue does not look like an outage."""
    with (
        sentinel_group() as group,
        simulated_phones(len(TENANTS) * agents - 1) as phones,
        simulated_phones(4, prefix="probe-") as spare,
        simulated_mobilerun(tenants=(*TENANTS, _PROBE)) as mobilerun,
    ):
        keys = [key_record(f"{t}-{n}", t, _SCOPES) for t in (*TENANTS, _PROBE) for n in range(max(agents, 2))]
        tenants = {t: mobilerun.tenant(t, pools=["shared"], maxSessions=agents + 1) for t in TENANTS}
        settings = mobilerun.settings(
            store=group.url,
            auth={"apiKeys": [*keys, key_record("operator", roles=["operator"])], "rateLimit": "100000/60000"},
            tenants=tenants | {_PROBE: mobilerun.tenant(_PROBE, pools=[_PROBE])},
            workers=[phones.worker("rack", "shared"), spare.worker("spare", _PROBE)],
            sessions={"createTimeout": "6s", "maxWait": "3s"},
        )
        with running_gateway(settings, env=mobilerun.env, replicas=2, command=command) as gateway:
            yield group, Load(gateway, phones, mobilerun), Load(gateway, spare, mobilerun)


async def _recovery(probe):
    """Seconds until a create, a tap, a message and a delete in a row have succeeded on each edge."""

    async def on(edge):
        while True:
            with suppress(Failed):
                return await probe.visit(_PROBE, probe.gateway.caller(f"{_PROBE}-{edge}", edge))
            await asyncio.sleep(0.1)

    began = time.monotonic()
    async with asyncio.timeout(_PATIENCE):
        await asyncio.gather(on(0), on(1))
    return time.monotonic() - began


async def _stranded(load, group, names):
    """What is still held once every caller has deleted the sessions that they can see."""
    operator, deadline = load.gateway.caller("operator"), time.monotonic() + _PATIENCE
    while True:
        for name in names:
            await load.gateway.caller(name).delete_all()
        devices = (await manage(operator, "devices/list"))["devices"]
        store = group.primary.client
        held = [f"{device['name']} is {device['state']}" for device in devices if device["state"] != "free"]
        held += [f"{session.id} is still on the worker" for session in load.phones.sessions]
        held += [f"{key} holds {store.zrange(key, 0, -1)}" for key in store.keys("devicegate:i:holds/*")]
        if not held or time.monotonic() > deadline:
            return held
        await asyncio.sleep(0.25)


async def fault_run(seed, rounds, agents, short=False):
    random, recoveries = Random(seed), []
    names = {f"{tenant}-{number}": tenant for tenant in TENANTS for number in range(agents)}
    with running_farm(agents) as (group, load, probe):
        await _recovery(probe)
        async with asyncio.TaskGroup() as tasks:
            for name, tenant in names.items():
                for job in (load.work, load.trespass):
                    tasks.create_task(job(tenant, name, Random(random.random())))
            for _ in range(rounds):
                for name, fault in faults.one_round(load.gateway, group, random, short):
                    await asyncio.to_thread(faults.heal, group)
                    await asyncio.sleep(random.uniform(0, 0.3 if short else 2))
                    await asyncio.to_thread(fault)
                    recoveries.append((name, round(await _recovery(probe), 2)))
            load.running = False
        stranded = await _stranded(load, group, [*names, f"{_PROBE}-0", f"{_PROBE}-1"])
        done = load.check_upstreams()
        probe.check_upstreams()
        commands = group.primary.client.info("commandstats")
        scans = ["the store was scanned"] * ("cmdstat_scan" in commands)
    violations = list(dict.fromkeys(load.violations + probe.violations + stranded + scans))
    return {"violations": violations, "recoveries": recoveries, "answers": dict(load.codes), "done": done}
