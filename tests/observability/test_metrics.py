"""Metrics, probes and logs of real processes: two of each service on Valkey, with simulated upstreams."""

import asyncio
import json
import signal
import subprocess
from collections import Counter
from urllib.error import HTTPError
from urllib.request import urlopen

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.replicas.cluster import KeptAlive, running_cluster
from tests.support.gateway import DEVICEGATE, SESSIONS, key_of
from tests.support.programs import eventually, free_port, wait_for
from tests.support.turns import Agent


@pytest.fixture(scope="module")
def farm():
    with running_cluster() as gateway:
        yield gateway


def get(port, path):
    try:
        with urlopen(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, ""


def samples(process):
    families = text_string_to_metric_families(get(process.metrics_port, "/metrics")[1])
    return [sample for family in families for sample in family.samples]


def total(processes, name, **labels):
    """As PromQL's sum(): None without a series."""
    found = [s for process in processes for s in samples(process) if s.name == f"devicegate_{name}"]
    values = [sample.value for sample in found if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def test_metrics_are_on_the_private_ports_only(farm):
    assert get(farm.edge.port, "/metrics")[0] == 404
    for process in farm.processes:
        assert get(process.metrics_port, "/livez")[0] == 200
        assert total([process], "info", component=process.service) == 1
        assert not [sample for sample in samples(process) if sample.name.endswith("_created")]
    wait_for(lambda: total(farm.edges, "backend_replicas") == 8)


def test_up_refuses_metrics_ports_that_overlap_another_flags(tmp_path):
    port = free_port()
    argv = [*DEVICEGATE, "up", f"--port={port}", f"--metrics-port={port - 1}", f"--state-dir={tmp_path}"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert (done.returncode, f"another flag names {port}" in done.stderr) == (1, True)


async def test_two_brokers_add_up(farm):
    brokers, single = farm.brokers, farm.caller("single")
    first = await single.open()
    queued = asyncio.create_task(single.open())
    await eventually(lambda: total(brokers, "queue_depth", tenant="single") == 1, 40)
    assert total(brokers, "keeper") == 1
    assert total(brokers, "devices") == sum(len(phones.specs) for phones in farm.phones.values())
    assert total(brokers, "devices", pool="single", state="busy") == 1
    assert total(brokers, "devices", pool="single", state="free") == 0
    assert total(brokers, "devices_held", tenant="single") == 1
    assert total(brokers, "quota_used", tenant="single", resource="sessions") == 2
    assert total(brokers, "quota_limit", tenant="capped", resource="sessions") == 1
    oldest = total(brokers, "queue_oldest_seconds", tenant="single")
    (await single.manage("delete", first)).ok()
    (await single.manage("delete", await queued)).ok()
    await eventually(lambda: total(brokers, "devices_held") == 0, 40)
    assert total(brokers, "sessions_ended_total") == total(brokers, "sessions_ended_total", cause="deleted") == 2
    assert total(brokers, "queue_wait_seconds_count") == 2
    assert total(brokers, "queue_wait_seconds_sum") >= oldest > 0
    assert total(brokers, "device_seconds_total", tenant="single") >= oldest
    assert total(farm.edges, "calls_total", tenant="single", tool=SESSIONS, outcome="ok") == 4


async def test_a_slow_phone_is_not_the_gateways_time(farm):
    def sums():
        return [total(farm.edges, f"{part}_duration_seconds_sum") for part in ("call", "gateway", "device")]

    acme = farm.caller("acme")
    await acme.open()
    before = sums()
    farm.phones["acme"].delay("/source$", 0.3, times=1)
    (await acme.call("appium_get_page_source")).ok()
    whole, own, device = (after - earlier for after, earlier in zip(sums(), before, strict=True))
    assert device >= 0.29
    assert own + device == pytest.approx(whole, abs=0.001)
    await acme.delete_all()


async def test_denials_count_once_and_carry_their_tenant(farm):
    limited, capped = farm.caller("limited"), farm.caller("capped")
    codes = Counter([(await limited.call("auth_whoami")).code for _ in range(103)])
    assert total(farm.edges, "calls_total", tenant="limited", outcome="rate_limited") == codes["rate_limited"] == 3
    assert total(farm.processes, "denials_total", reason="rate_limited") == 3
    await capped.open()
    assert (await capped.create()).code == "quota_exceeded"
    assert total(farm.processes, "denials_total", reason="quota_exceeded") == 1
    await capped.delete_all()


async def test_one_request_id_is_in_the_logs_of_all_three_services(farm):
    answer = await farm.caller("acme").rpc(
        "tools/call", {"name": "appium_get_page_source", "arguments": {"sessionId": "someone-elses"}}
    )

    def services():
        lines = [json.loads(line) for line in farm.logs().splitlines() if answer.headers["X-Request-Id"] + '"' in line]
        return {line["service"] for line in lines}

    await eventually(lambda: services() == {"edge", "authz", "broker"})


async def test_turns_cards_and_mobilerun(farm):
    agent, brokers = Agent(farm, "acme"), farm.brokers
    _, card = await agent.card("question")
    await eventually(lambda: total(brokers, "cards_open", tenant="acme") == 1, 40)
    assert total(brokers, "card_oldest_seconds", tenant="acme") > 0
    assert total(brokers, "turns_active") == total(brokers, "quota_used", resource="turns") == 1
    (await agent.answer(card)).ok()
    await eventually(lambda: total(brokers, "cards_open") == total(brokers, "turns_active") == 0, 40)
    assert total(brokers, "mobilerun_up") == 2
    farm.mobilerun.respond("^GET .*/sessions$", 401, {}, times=1)
    assert (await agent.do("list_sessions")).code == "upstream_auth"
    assert total(brokers, "mobilerun_up") == total(brokers, "mobilerun_requests_total", outcome="upstream_auth") == 1


async def test_made_up_tools_and_keys_add_no_series(farm):
    def series():
        return {(s.name, *s.labels.items()) for process in (farm.edge, *farm.authzs) for s in samples(process)}

    async def make_up(session, numbers):
        for number in numbers:
            credential = key_of("acme") if number % 5 else f"ak_made{number}_up{number}"
            await KeptAlive(farm.url, credential, session).rpc("tools/call", {"name": f"z{number}"})

    before, counted = series(), total([farm.edge], "calls_total", tool="unknown")
    numbers = iter(range(10_000))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(make_up(session, numbers) for _ in range(450)))
    assert series() == before
    assert total([farm.edge], "calls_total", tool="unknown") == counted + 10_000
    assert total([farm.edge], "calls_total", tenant="none") == 2000
    assert total([farm.edge], "calls_in_flight") == 0


def test_without_the_store_scrapes_answer_and_no_broker_speaks_for_the_farm(farm):
    with_store = [*farm.authzs, *farm.brokers]
    wait_for(lambda: total(with_store, "store_up") == 4 and total(farm.brokers, "devices"), 40)
    farm.valkey.kill()
    wait_for(lambda: total(with_store, "store_up") == total(farm.brokers, "keeper") == 0, 40)
    assert total(farm.brokers, "devices") is None
    assert {get(process.metrics_port, "/readyz")[0] for process in farm.processes} == {200}


def test_a_stopping_edge_is_alive_and_not_ready(farm):
    edge = farm.edges[1]
    assert get(edge.metrics_port, "/readyz")[0] == 200
    edge.signal(signal.SIGTERM)
    wait_for(lambda: get(edge.metrics_port, "/readyz")[0] == 503)
    assert get(edge.metrics_port, "/livez")[0] == 200
