"""A real kube-apiserver and etcd on loopback, and Helm. There is no controller, scheduler or kubelet."""

import base64
import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import yaml

from tests.support.certificates import Authority
from tests.support.programs import free_port, require, wait_for

CHART = Path(__file__).parents[2] / "helm" / "devicegate"
PRODUCTION = ("-f", CHART / "values-production.yaml")
_PREFIXES = {
    "deployments": "apis/apps/v1",
    "statefulsets": "apis/apps/v1",
    "prometheusrules": "apis/monitoring.coreos.com/v1",
}
# Only the names are real: these accept any content.
_OTHER_PROJECTS_KINDS = {
    "Certificate": "cert-manager.io",
    "ServiceMonitor": "monitoring.coreos.com",
    "PrometheusRule": "monitoring.coreos.com",
    "HTTPRoute": "gateway.networking.k8s.io",
}


def helm(*arguments, values=None, kubeconfig=os.devnull):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HELM_")}
    return subprocess.run(
        [require("helm"), *arguments, *(["-f", "-"] if values else [])],
        input=json.dumps(values),
        env=environment | {"KUBECONFIG": str(kubeconfig)},
        capture_output=True,
        text=True,
        timeout=100,
    )


def documents(finished):
    assert finished.returncode == 0, finished.stderr
    return [document for document in yaml.load_all(finished.stdout, yaml.CSafeLoader) if document]


def decoded(secret):
    return {name: base64.b64decode(value).decode() for name, value in secret["data"].items()}


class Release:
    """The release `devicegate`, in a namespace of its own that enforces the restricted level."""

    def __init__(self, api, kubeconfig, namespace):
        self._api, self._kubeconfig, self.namespace = api, kubeconfig, namespace
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        api.post("api/v1/namespaces", json={"metadata": {"name": namespace, "labels": labels}}).raise_for_status()

    def _helm(self, *arguments, values=None):
        return helm(*arguments, "-n", self.namespace, values=values, kubeconfig=self._kubeconfig)

    def apply(self, verb, *flags, **values):
        """Install or upgrade. Gives the notes."""
        finished = self._helm(verb, "devicegate", CHART, *flags, values=values)
        assert finished.returncode == 0, finished.stderr
        assert "PodSecurity" not in finished.stderr
        return finished.stdout

    def _path(self, plural):
        return f"{_PREFIXES.get(plural, 'api/v1')}/namespaces/{self.namespace}/{plural}"

    def all(self, plural):
        items = self._api.get(self._path(plural)).raise_for_status().json()["items"]
        return {item["metadata"]["name"]: item for item in items}

    def create(self, plural, body, **query):
        return self._api.post(self._path(plural), json=body, params=query)

    def secrets(self):
        return {name: decoded(each) for name, each in self.all("secrets").items() if not name.startswith("sh.helm")}

    def workloads(self):
        return self.all("statefulsets") | self.all("deployments")

    def test_pod(self):
        (pod,) = documents(self._helm("get", "hooks", "devicegate"))
        return pod


@contextmanager
def process(argv, log_file, **options):
    with log_file.open("ab") as log:
        child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


def answers(client, url):
    try:
        return client.get(url).status_code == 200
    except httpx2.TransportError:
        return False


def _define(api, kind, group):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved, a test"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    api.post("apis/apiextensions.k8s.io/v1/customresourcedefinitions", json=definition).raise_for_status()
    wait_for(lambda: answers(api, f"apis/{group}/v1/{plural}"), 30)


@contextmanager
def running_cluster(folder):
    """Gives a function from a namespace's name to its `Release`."""
    etcd, apiserver, _ = require("etcd"), require("kube-apiserver"), require("helm")
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    authority, token, server = Authority(folder), secrets.token_hex(16), f"https://127.0.0.1:{port}"
    certificate, key = authority.issue("apiserver", "127.0.0.1")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    kubeconfig = folder / "kubeconfig"
    access = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": authority.ca_file}}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    kubeconfig.touch(0o600)
    kubeconfig.write_text(json.dumps(access))
    etcd_flags = [
        f"--data-dir={folder / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
    ]
    apiserver_flags = [
        f"--etcd-servers={clients}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--authorization-mode=RBAC",
        f"--token-auth-file={folder / 'tokens.csv'}",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--service-account-issuer={server}",
        f"--service-account-key-file={certificate}",
        f"--service-account-signing-key-file={key}",
    ]
    trust = ssl.create_default_context(cafile=authority.ca_file)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    headers = {"Authorization": f"Bearer {token}"}
    with ExitStack() as exits:
        log = folder / "cluster.log"
        exits.enter_context(process([etcd, *etcd_flags], log))
        child = exits.enter_context(process([apiserver, *apiserver_flags], log))
        api = httpx2.Client(base_url=server, headers=headers, verify=trust, trust_env=False, timeout=30)
        exits.enter_context(api)
        wait_for(lambda: child.poll() is not None or answers(api, "readyz"), 90)
        assert child.poll() is None, log.read_text()[-3000:]
        for kind, group in _OTHER_PROJECTS_KINDS.items():
            _define(api, kind, group)
        yield lambda namespace: Release(api, kubeconfig, namespace)
