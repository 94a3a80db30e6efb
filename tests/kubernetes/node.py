"""Stands in for a kubelet: runs each container's own command as a local process.

Only addresses and mount points are mapped. A pod gets a loopback address of its own, so its ports stay as they are.
"""

import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.kubernetes.cluster import answers, process
from tests.support.programs import free_port, wait_for


class Pod:
    def __init__(self, node, template, address):
        self.node, self.address = node, address
        self.labels, self.spec = template["metadata"]["labels"], template["spec"]
        self.component = self.labels["app.kubernetes.io/component"]
        self.root = node.folder / f"{self.component}-{address}"
        self.workdir = self.root / "workdir"
        self.workdir.mkdir(parents=True)
        self.log_file = self.root / "log"
        self.container = self.spec["containers"][0]

    def _mapped(self, text):
        for mount in self.container.get("volumeMounts", []):
            text = text.replace(mount["mountPath"], f"{self.root}{mount['mountPath']}")
        return re.sub(r"0\.0\.0\.0|^localhost$", self.address, text)

    def mount(self):
        sources = {volume["name"]: volume["secret"]["secretName"] for volume in self.spec.get("volumes", [])}
        for mount in self.container.get("volumeMounts", []):
            assert "subPath" not in mount
            folder = Path(self._mapped(mount["mountPath"]))
            folder.mkdir(parents=True, exist_ok=True)
            files = self.node.secrets[sources[mount["name"]]] if mount["name"] in sources else {}
            for name, content in files.items():
                (folder / "draft").write_text(self._mapped(content))
                (folder / "draft").replace(folder / name)

    def _launch(self, container, command=None):
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parent / "dns"),
            "CLUSTER_HOSTS": str(self.node.hosts),
        }
        for variable in container["env"]:
            source = variable.get("valueFrom", {}).get("secretKeyRef")
            value = self.node.secrets[source["name"]][source["key"]] if source else self._mapped(variable["value"])
            environment[variable["name"]] = value
        words = command or container["command"] + container.get("args", [])
        argv = [re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], self._mapped(word)) for word in words]
        return argv, {"env": environment, "cwd": self.workdir}

    def start(self):
        argv, options = self._launch(self.container)
        self.process = self.node.exits.enter_context(process(argv, self.log_file, **options))

    def run(self, container, command=None):
        argv, options = self._launch(container, command)
        return subprocess.run(argv, capture_output=True, text=True, timeout=60, **options)

    def url(self, port_name):
        (port,) = (port["containerPort"] for port in self.container["ports"] if port["name"] == port_name)
        return f"http://{self.address}:{port}"

    def passes(self, probe_name):
        assert self.process.poll() is None, self.log_file.read_text()
        probe = self.container[probe_name]
        if "exec" in probe:
            return self.run(self.container, probe["exec"]["command"]).returncode == 0
        return answers(self.node.http, self.url(probe["httpGet"]["port"]) + probe["httpGet"]["path"])


class Node:
    def __init__(self, release, folder, exits):
        self.release, self.folder, self.exits = release, folder, exits
        self.http = exits.enter_context(httpx2.Client(trust_env=False))
        self.hosts = folder / "hosts.json"
        # A port that no other test process has makes a subnet that none has.
        high, low = divmod(free_port(), 256)
        self._addresses = (f"127.{high}.{low}.{number}" for number in itertools.count(1))
        self.pods = [
            self.pod(workload["spec"]["template"])
            for workload in release.workloads().values()
            for _ in range(workload["spec"]["replicas"])
        ]
        self.sync()

    def pod(self, template):
        return Pod(self, template, next(self._addresses))

    def of(self, component):
        return [pod for pod in self.pods if pod.component == component]

    def sync(self):
        """Bring changed Secrets to the running pods."""
        self.secrets = self.release.secrets()
        for pod in self.pods:
            pod.mount()

    def start(self):
        hosts = {}
        for name, service in self.release.all("services").items():
            chosen = [pod for pod in self.pods if service["spec"]["selector"].items() <= pod.labels.items()]
            assert chosen, f"the Service {name} selects no pod"
            for pod, port in itertools.product(chosen, service["spec"]["ports"]):
                assert pod.url(port["targetPort"]).endswith(f":{port['port']}")
            hosts[name] = [pod.address for pod in chosen]
        self.hosts.write_text(json.dumps(hosts))
        for pod in self.pods:
            pod.start()
        try:
            for pod in self.pods:
                wait_for(lambda pod=pod: pod.passes("readinessProbe"), 60)
        finally:
            for pod in self.pods:
                print(pod.component, pod.log_file.read_text()[-1500:])
