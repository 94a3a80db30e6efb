"""The chart against a real API server. One module, so that all of it shares one server."""

import json
from contextlib import ExitStack

import pytest

from tests.kubernetes.cluster import CHART, PRODUCTION, running_cluster
from tests.kubernetes.node import Node
from tests.support.gateway import Caller, key_of, key_record, official_client
from tests.support.programs import eventually, require

pytestmark = pytest.mark.timeout(300)

SERVICES = ("edge", "authz", "broker")
RUNNING = {
    "sandbox": {"enabled": True},
    "edge": {"autoscaling": {"enabled": False}, "replicas": 1, "drainSeconds": 1},
    "authz": {"autoscaling": {"enabled": False}},
    "broker": {"autoscaling": {"enabled": False}},
}


@pytest.fixture(scope="module")
def release_in(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as release_in:
        yield release_in


@pytest.fixture(scope="module")
def node(release_in, tmp_path_factory):
    require("valkey-server")
    release = release_in("running")
    release.apply("install", **RUNNING)
    with ExitStack() as exits:
        node = Node(release, tmp_path_factory.mktemp("node"), exits)
        node.start()
        yield node


def templates(release):
    return {name: workload["spec"]["template"] for name, workload in release.workloads().items()}


def assert_admitted(release):
    for template in [*templates(release).values(), release.test_pod()]:
        spec = template["spec"]
        if spec["containers"][0]["name"] == "valkey":
            # The StatefulSet controller would add this.
            spec["volumes"] = [*spec.get("volumes", []), {"name": "data", "persistentVolumeClaim": {"claimName": "a"}}]
        answer = release.create("pods", {"metadata": {"name": "trial"}, "spec": spec}, dryRun="All")
        assert answer.status_code == 201, answer.text


def mcp_url(node):
    return node.of("edge")[0].url("http") + "/mcp"


def test_default_values_install_and_an_upgrade_keeps_every_secret_and_pod(release_in):
    release = release_in("defaults")
    notes = release.apply("install")
    secrets, pods = release.secrets(), templates(release)
    assert "get secret devicegate-keys -o jsonpath='{.data.operator}'" in notes
    assert secrets["devicegate-keys"]["operator"] not in notes
    assert_admitted(release)

    release.apply("upgrade")
    assert (release.secrets(), templates(release)) == (secrets, pods)

    release.apply("upgrade", tls={"mutual": False})
    restarted = {name for name, template in templates(release).items() if template != pods[name]}
    assert restarted == {f"devicegate-{service}" for service in SERVICES}


def test_production_values_install_and_upgrade(release_in):
    release = release_in("production")
    release.apply("install", *PRODUCTION)
    assert_admitted(release)
    assert set(release.secrets()) == {"devicegate-keys", "devicegate-settings"}
    route = {"enabled": True, "host": "devices.example.com", "parentRefs": [{"name": "public"}]}
    release.apply("upgrade", *PRODUCTION, image={"tag": "next"}, ingress={"enabled": False}, httpRoute=route)
    assert [pod["spec"]["containers"][0]["image"][-5:] for pod in templates(release).values()] == [":next"] * 3

    groups = release.all("prometheusrules")["devicegate-alerts"]["spec"]["groups"]
    links = {rule["annotations"]["runbook_url"] for group in groups for rule in group["rules"] if "alert" in rule}
    assert {link.partition("#")[0] for link in links} == {"https://wiki.example.com/devicegate/runbook"}
    assert release.all("configmaps")["devicegate-dashboards"]["data"] == {
        f"devicegate-{file.name}": file.read_text() for file in CHART.glob("dashboards/*.json")
    }


def test_a_mesh_and_an_existing_secret_are_admitted_and_a_careless_pod_is_not(release_in):
    release = release_in("others")
    release.apply("install", tls={"source": "mesh"}, sandbox={"enabled": True})
    assert_admitted(release)
    release.apply("upgrade", tls={"source": "existingSecret", "existingSecret": "own"})
    assert_admitted(release)

    spec = templates(release)["devicegate-edge"]["spec"]
    del spec["containers"][0]["securityContext"]
    answer = release.create("pods", {"metadata": {"name": "trial"}, "spec": spec}, dryRun="All")
    assert answer.status_code == 403
    assert "violates PodSecurity" in answer.text


async def test_the_rendered_containers_serve_tool_calls_over_mutual_tls(node):
    settings = json.loads(node.secrets["devicegate-settings"]["settings.json"])
    assert settings["grpc"]["tls"]["requireClientCert"]
    assert settings["store"].startswith("rediss://")
    async with official_client(mcp_url(node), node.secrets["devicegate-keys"]["sandbox"]) as agent:
        session = await agent.open()
        assert "<hierarchy" in (await agent.call("appium_get_page_source", sessionId=session)).ok().text
        (await agent.manage("delete", session)).ok()
        (await agent.call("assistant", operation="create_session", title="Dinner")).ok()


def test_every_probe_passes_and_nothing_is_written_to_the_read_only_root(node):
    for pod in node.pods:
        assert all(pod.passes(name) for name in pod.container if name.endswith("Probe"))
        assert not list(pod.workdir.iterdir())
    assert list(node.of("valkey")[0].root.glob("data/appendonlydir/*"))


def test_the_helm_test_passes_and_the_operator_key_makes_a_first_key(node):
    pod = node.pod(node.release.test_pod())
    pod.mount()
    check, call = pod.spec["containers"]
    for container, expected in ((check, "ok      worker sandbox"), (call, "android")):
        finished = pod.run(container)
        assert finished.returncode == 0, finished
        assert expected in finished.stdout
    made = pod.run(call, ["devicegate", "keys", "create", "--subject", "my-agent", "--tenant", "default"])
    assert "Bearer ak_" in made.stdout, made


async def test_changed_settings_reach_the_pods_without_a_restart(node):
    newcomer, before = Caller(mcp_url(node), key_of("newcomer")), templates(node.release)
    assert (await newcomer.rpc("tools/list")).status == 401
    node.release.apply("upgrade", **RUNNING, settings={"auth": {"apiKeys": [key_record("newcomer", "sandbox")]}})
    assert templates(node.release) == before
    node.sync()

    async def accepted():
        return (await newcomer.rpc("tools/list")).status == 200

    await eventually(accepted, 30)


def test_every_container_stops_cleanly_on_sigterm(node):
    for component in ("edge", "broker", "authz", "sandbox", "valkey"):
        for pod in node.of(component):
            pod.process.terminate()
        for pod in node.of(component):
            assert pod.process.wait(pod.spec["terminationGracePeriodSeconds"]) == 0
            assert "Traceback" not in pod.log_file.read_text()
