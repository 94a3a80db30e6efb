"""A real Prometheus scrapes a gateway under mixed traffic. The phones, Mobilerun and the issuer are simulated."""

import asyncio
import itertools
import json
import math
import re
import subprocess
import time
from contextlib import contextmanager

import httpx2
import pytest

from tests.observability.test_alerts import ROOT, RULES
from tests.support.gateway import key_record, listening, running_gateway
from tests.support.issuer import local_issuer
from tests.support.mobilerun import simulated_mobilerun
from tests.support.phones import simulated_phones
from tests.support.programs import eventually, free_port, require, wait_for
from tests.support.turns import USE, Agent

DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in (ROOT / "helm/devicegate/dashboards").glob("*.json")}
PANELS = {p["title"]: p for name in sorted(DASHBOARDS) for p in DASHBOARDS[name]["panels"] if p["type"] != "row"}
VARIABLES = {"$namespace": "farm", "$__rate_interval": "5m", "$__range": "1h"}
KEYS = [key_record("alice", "acme", ["appium:use", USE]), key_record("gina", "globex")]


class Prometheus:
    def __init__(self, http):
        self.http = http
        self.started = time.time()

    def get(self, path, **params):
        answer = self.http.get(f"/api/v1/{path}", params=params)
        assert answer.status_code in (200, 503), answer.text
        return answer.json()["data"] if answer.status_code == 200 else None

    def now(self, query):
        return [float(each["value"][1]) for each in (self.get("query", query=query) or {}).get("result", [])]

    def shown(self, target, tenant=".*"):
        """What Grafana would draw for a panel's query: each legend with its finite values."""
        query = interpolated(target["expr"], tenant)
        if target.get("instant"):
            found = self.get("query", query=query)
        else:
            found = self.get("query_range", query=query, start=self.started, end=time.time(), step=0.1)
        lines = {}
        for series in found["result"]:
            legend = target["legendFormat"].replace("{{", "{").replace("}}", "}").format_map(series["metric"])
            values = [float(value) for _, value in series.get("values") or [series["value"]]]
            if finite := list(filter(math.isfinite, values)):
                lines[legend] = finite
        return lines

    def peaks(self, title, tenant=".*"):
        shown = (self.shown(target, tenant) for target in PANELS[title]["targets"])
        return {legend: max(values) for lines in shown for legend, values in lines.items()}


def interpolated(query, tenant=".*"):
    return re.sub(r"\$\w+", lambda found: (VARIABLES | {"$tenant": tenant})[found[0]], query)


@contextmanager
def scraping(gateway):
    jobs = [
        {
            "job_name": f"devicegate-{each.service}",
            "static_configs": [
                {"targets": [f"127.0.0.1:{each.metrics_port}"], "labels": {"namespace": "farm", "pod": each.service}}
            ],
        }
        for each in gateway.processes
    ]
    config, port = gateway.folder / "prometheus.json", free_port()
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={gateway.folder / 'tsdb'}", "--log.level=warn"]
    with (
        subprocess.Popen([require("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
    ):
        try:
            wait_for(lambda: listening(port), 60)
            yield Prometheus(http)
        finally:
            process.kill()


async def mixed_traffic(gateway, phones, issuer, prometheus):
    alice, gina = gateway.caller("alice"), gateway.caller("gina")
    ada = gateway.bearer(issuer.token(scope="appium:use"))

    async def scraped(query):
        await eventually(lambda: prometheus.now(query), 60)

    async def calls():
        (await ada.manage("list")).ok()
        assert (await gina.call("assistant", operation="list_sessions")).code == "insufficient_scope"
        assert (await gateway.bearer("made-up").rpc("tools/list")).status == 401
        (await Agent(gateway, "alice").do("list_sessions")).ok()

    # A rate needs a sample from before the calls that it counts.
    await calls()
    await scraped("count(devicegate_info) == 3")
    await Agent(gateway, "alice").card("approval")
    await alice.create()
    await eventually(lambda: phones.sessions, 60)
    # A session is not reaped during a call, so the queue lasts for as long as the phone hangs.
    hang = phones.hang("/screenshot$")

    async def screenshot():
        return (await alice.call("appium_screenshot")).code != "pending"

    holding = asyncio.create_task(eventually(screenshot, 60))
    assert (await gina.create()).code == "pending"
    await calls()
    await scraped("sum(devicegate_queue_depth) == 1 and sum(devicegate_cards_open) == 1")
    hang.release()
    await holding
    await scraped('sum(rate(devicegate_sessions_ended_total{cause="idle"}[5m])) > 0')
    await scraped('rate(devicegate_device_seconds_total{tenant="acme"}[5m]) > 0')


@pytest.fixture(scope="module")
def prometheus():
    with simulated_phones(1) as phones, simulated_mobilerun() as mobilerun, local_issuer() as issuer:
        settings = mobilerun.settings(
            auth={"apiKeys": KEYS, "oauth": [issuer.setting(tenant="globex")]},
            sessions={"idleTimeout": "3s", "maxWait": "500ms"},
            workers=[phones.worker(pool="android")],
            tenants={name: mobilerun.tenant(name, pools=["android"], maxSessions=2) for name in ("acme", "globex")},
        )
        with running_gateway(settings, env=mobilerun.env) as gateway, scraping(gateway) as prometheus:
            asyncio.run(mixed_traffic(gateway, phones, issuer, prometheus))
            yield prometheus


def test_every_query_returns_numbers(prometheus):
    targets = [(p["title"], t) for d in DASHBOARDS.values() for p in d["panels"] for t in p.get("targets", [])]
    assert [(title, target["expr"]) for title, target in targets if not prometheus.shown(target)] == []


def test_the_panels_show_what_happened(prometheus):
    peaks = prometheus.peaks
    assert peaks("Replicas") == {"edge": 1, "authz": 1, "broker": 1}
    assert peaks("Failed by the gateway") == {"failed": 0}
    assert peaks("Denials by reason").keys() == {"unauthenticated", "insufficient_scope"}
    assert peaks("Pool use") == {"android": 1}
    assert peaks("Queue by tenant", "acme|globex") == {"acme": 0, "globex": 1}
    assert peaks("Quota use", "acme") == {"acme: sessions": 0.5}
    assert peaks("Turns and cards", "acme") == {"acme: turns": 1, "acme: cards": 1}
    assert peaks("Open cards", "globex") == {"cards": 0}
    assert peaks("Sessions ended, by cause").keys() == {"idle"}
    assert peaks("Device time in this range")["acme"] > 0


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_the_variables_offer_the_namespace_and_the_tenants(prometheus, name):
    offered = {}
    for variable in DASHBOARDS[name]["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", interpolated(variable["query"])).groups()
            offered[variable["name"]] = set(prometheus.get(f"label/{label}/values", **{"match[]": series}))
    assert offered["namespace"] == {"farm"}
    assert offered["tenant"] >= {"acme", "globex"}


@pytest.mark.parametrize("alert", RULES)
def test_an_alerts_metrics_and_labels_exist(prometheus, alert):
    rule = RULES[alert]
    names = re.findall(r"devicegate_\w+", rule["expr"])
    labels = {"namespace", *re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])}
    assert names
    for name in names:
        series = prometheus.get("series", **{"match[]": name})
        assert series, name
        assert labels <= series[0].keys()


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_panels_are_described_and_fit_the_grid(name):
    dashboard = DASHBOARDS[name]
    assert dashboard["uid"] == f"devicegate-{name}"
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])
    cells = []
    for panel in dashboard["panels"]:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        assert x + width <= 24
        cells += itertools.product(range(x, x + width), range(y, y + height))
        if panel["type"] != "row":
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
            assert panel["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
    assert len(cells) == len(set(cells))
