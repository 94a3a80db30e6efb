"""What the chart renders and refuses, without a cluster."""

import functools
import itertools
import json

import pytest
import yaml

from devicegate import __version__
from devicegate.settings import Settings
from devicegate.settings.load import parse
from devicegate_cli.sandbox.phone import PHONES
from tests.kubernetes.cluster import CHART, PRODUCTION, decoded, documents, helm

# No certificates to generate, which is most of the time that a rendering takes.
SANDBOX = ("--set", "sandbox.enabled=true,tls.source=mesh")
MOBILERUN_TENANT = {"tenants": {"acme": {"mobilerun": {"apiKeyEnv": "ACME_KEY"}}}}


@functools.cache
def rendered(*flags, release="devicegate"):
    return documents(helm("template", release, CHART, *flags))


def of_kind(kind, *flags):
    found = (each for each in rendered(*flags) if each["kind"] == kind)
    return {each["metadata"]["name"].removeprefix("devicegate-"): each for each in found}


def settings_of(*flags):
    return parse(decoded(of_kind("Secret", *flags)["settings"])["settings.json"].encode(), {})


def test_the_chart_follows_the_code():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    allowed = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["properties"]
    assert {*allowed, "grpc", "store"} == {field.alias for field in Settings.model_fields.values()}
    devices = settings_of(*SANDBOX).workers[0].devices
    assert [(d.name, d.platform, d.version, d.capabilities["appium:udid"]) for d in devices] == [
        (phone.name, phone.platform, phone.version, phone.udid) for phone in PHONES
    ]


def test_the_example_is_valid_settings():
    settings = settings_of(*PRODUCTION)
    assert (settings.public_url, settings.warnings()) == ("https://devices.example.com", [])


def test_each_service_gets_only_its_own_secrets():
    secrets = {
        name: {
            each["name"] for each in workload["spec"]["template"]["spec"]["containers"][0]["env"] if "valueFrom" in each
        }
        for name, workload in of_kind("Deployment", *PRODUCTION).items()
    }
    assert secrets["edge"] == {"DEVICEGATE_EDGE_TOKEN"}
    assert secrets["authz"] - secrets["edge"] == {"DEVICEGATE_BROKER_TOKEN", "DEVICEGATE_STORE_PASSWORD"}
    assert secrets["broker"] - secrets["authz"] == {"ACME_MOBILERUN_KEY", "RACK_1_AUTHORIZATION"}


def test_a_generated_secret_is_in_one_place_only():
    secrets = {name: decoded(secret) for name, secret in of_kind("Secret", *SANDBOX).items()}
    everything = json.dumps([secrets, rendered(*SANDBOX)])
    values = [*secrets["keys"].values(), *secrets["credentials"].values()]
    assert [everything.count(value[-40:]) for value in values] == [1] * 6


def test_the_network_policies_allow_only_the_calls_that_the_design_needs():
    """Read, not enforced. Egress to anywhere is taken away, so that the chart's own rules must suffice."""
    flags = ("--set", "sandbox.enabled=true", "--set-json", "authz.egress=[],broker.egress=[]")
    policies = {name: policy["spec"] for name, policy in of_kind("NetworkPolicy", *flags).items()}

    def peers(name, direction, side):
        assert direction.title() in policies[name]["policyTypes"]
        pods = (peer.get("podSelector") for rule in policies[name].get(direction, []) for peer in rule.get(side, []))
        return {pod["matchLabels"]["app.kubernetes.io/component"] for pod in pods if pod}

    allowed = {
        f"{caller}>{called}"
        for caller, called in itertools.permutations(policies, 2)
        if called in peers(caller, "egress", "to") and caller in peers(called, "ingress", "from")
    }
    assert allowed == {"edge>authz", "edge>broker", "broker>authz", "broker>valkey", "broker>sandbox", "authz>valkey"}


def test_the_longest_release_name_gives_distinct_names_that_fit():
    names = [(each["kind"], each["metadata"]["name"]) for each in rendered(*SANDBOX, release="a.b" + "c" * 50)]
    assert len(set(names)) == len(names)
    assert all(len(name) <= (52 if kind == "StatefulSet" else 63) and "." not in name for kind, name in names)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"edge": {"replica": 3}}, "replica"),
        ({"settings": {"grpc": {"mesh": True}}}, "grpc"),
        ({"settings": {"workers": [{"devices": [{"version": 17.10}]}]}}, "version"),
        ({"edge": {"replicas": 9}}, "edge.autoscaling.maxReplicas"),
        ({"tls": {"source": "certManager"}}, "tls.issuerRef"),
        ({"tls": {"existingSecret": "own"}}, "tls.source"),
        ({"store": {"url": "redis://:secret@valkey"}}, "store.passwordSecret"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"httpRoute": {"enabled": True, "host": "a.example.com"}}, "httpRoute.parentRefs"),
        ({"settings": MOBILERUN_TENANT}, "ACME_KEY: add it to broker.env"),
        (
            {"settings": MOBILERUN_TENANT, "broker": {"env": [{"name": "ACME_KEY"}]}, "sandbox": {"enabled": True}},
            "remove the real keys",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_cause(values, cause):
    finished = helm("template", CHART, "--set", "tls.source=mesh" * ("tls" not in values), values=values)
    assert finished.returncode != 0
    assert cause in finished.stderr
