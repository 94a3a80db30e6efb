"""The three services as real processes, and callers of them."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import aiohttp
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.programs import free_port, wait_for

TOKENS = {"DEVICEGATE_EDGE_TOKEN": "edge-token-for-tests", "DEVICEGATE_BROKER_TOKEN": "broker-token-for-tests"}
DEVICEGATE = [sys.executable, "-m", "devicegate_cli"]
SESSIONS = "appium_session_management"


def clean_environment(**more):
    ours = ("APPIUM_MCP_AUTH_", "DEVICEGATE_", "MOBILERUN_", "MCP_POLICY_", "OTEL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(ours)} | more


def key_record(name, tenant="default", scopes=("appium:use",), **more):
    """An entry for `auth.apiKeys`. Its key is `key_of(name)`."""
    return {"id": name, "secret": f"secret-of-{name}", "subject": name, "tenant": tenant, "scopes": list(scopes)} | more


def key_of(name):
    return f"ak_{name}_secret-of-{name}"


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """One replica of one service. It keeps its port and its log across restarts."""

    def __init__(self, gateway, service, number):
        self.gateway = gateway
        self.service = service
        self.port = free_port()
        self.metrics_port = free_port()
        self.log_file = gateway.folder / f"{service}-{number}.log"
        self.process = None

    def start(self):
        gateway = self.gateway
        flags = gateway.edge_flags if self.service == "edge" else [f"--state-dir={gateway.state_dir}"]
        argv = [*gateway.command, self.service, f"--config={gateway.config}", f"--port={self.port}", *flags]
        argv.append(f"--metrics-port={self.metrics_port}")
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(argv, env=gateway.environment, stdin=subprocess.DEVNULL, stderr=log)

    def wait_ready(self):
        def ready():
            assert self.process.poll() is None, f"{self.service} exited: {self.log()}"
            return listening(self.port)

        wait_for(ready, 60)

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """As Kubernetes does. Gives the exit status."""
        self.signal(signal.SIGTERM)
        return self.process.wait(70)

    def restart(self):
        self.kill()
        self.start()
        self.wait_ready()

    def log(self):
        return self.log_file.read_text(errors="replace")


class Gateway:
    def __init__(self, folder, settings, env=None, edge_flags=(), replicas=1, command=DEVICEGATE):
        self.folder = Path(folder)
        self.config = self.folder / "settings.json"
        self.state_dir = self.folder / "state"
        self.environment = clean_environment(**TOKENS, **(env or {}))
        self.edge_flags = ["--drain=300ms", *edge_flags]
        self.command = command
        self.authzs, self.brokers, self.edges = (
            [Process(self, service, number) for number in range(replicas)] for service in ("authz", "broker", "edge")
        )
        self.authz, self.broker, self.edge = self.authzs[0], self.brokers[0], self.edges[0]
        self.processes = [*self.authzs, *self.brokers, *self.edges]
        self.base = f"http://127.0.0.1:{self.edge.port}"
        self.url = f"{self.base}/mcp"
        self.write_settings(settings)

    def write_settings(self, settings):
        self.settings = settings
        addresses = {
            name: [f"127.0.0.1:{process.port}" for process in processes]
            for name, processes in (("authz", self.authzs), ("broker", self.brokers))
        }
        draft = self.config.with_suffix(".draft")
        draft.write_text(json.dumps(settings | {"grpc": addresses | settings.get("grpc", {})}))
        draft.replace(self.config)

    def start(self):
        for process in self.processes:
            process.start()
        for process in self.processes:
            process.wait_ready()

    def kill(self):
        for process in self.processes:
            if process.process:
                process.kill()

    def logs(self):
        return "".join(process.log() for process in self.processes)

    def audit(self, **matching):
        lines = [json.loads(line) for line in self.logs().splitlines() if '"event":"audit"' in line]
        return [line for line in lines if all(line.get(name) == value for name, value in matching.items())]

    def caller(self, name, edge=0):
        """A plain HTTP caller with the key of `key_record(name)`."""
        return self.bearer(key_of(name), edge)

    def bearer(self, credential, edge=0):
        return Caller(f"http://127.0.0.1:{self.edges[edge].port}/mcp", credential)

    def client(self, name, **options):
        """The official client with the key of `key_record(name)`, as an async context manager."""
        return official_client(self.url, key_of(name), **options)


@contextmanager
def running_gateway(settings, **options):
    """On the way out, no service may have logged a stack trace or a key's secret."""
    with tempfile.TemporaryDirectory() as folder:
        gateway = Gateway(folder, settings, **options)
        try:
            gateway.start()
            yield gateway
        finally:
            gateway.kill()
            print("\n".join([line for line in gateway.logs().splitlines() if '"event":"audit"' not in line][-60:]))
        assert "Traceback" not in gateway.logs()
        assert "secret-of-" not in gateway.logs()


class Result(NamedTuple):
    content: list
    is_error: bool

    @property
    def text(self):
        return next((block["text"] for block in self.content if block["type"] == "text"), "")

    @property
    def code(self):
        """The reason code, or "ok"."""
        return re.match(r"\[(\w+)\]", self.text)[1] if self.is_error else "ok"

    @property
    def json(self):
        return json.loads(self.ok().text)

    @property
    def session_id(self):
        """From a create's `ID: `, or from a `[pending]` answer."""
        found = re.search(r"sessionId=([\w-]+)" if self.is_error else r"ID: (\S+)", self.text)
        assert found, self.text
        return found[1]

    @property
    def element_id(self):
        return re.match(r"elementId '([^']+)'", self.ok().text)[1]

    def ok(self):
        assert not self.is_error, self.text
        return self


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Tools:
    async def create(self, platform="android", **arguments):
        return await self.call(SESSIONS, action="create", platform=platform, **arguments)

    async def open(self, platform="android", **arguments):
        """Create, and give the session's id."""
        return (await self.create(platform, **arguments)).ok().session_id

    async def manage(self, action, session_id=None):
        return await self.call(SESSIONS, action=action, **({"sessionId": session_id} if session_id else {}))

    async def delete_all(self):
        for session_id in re.findall(r"sessionId=([\w-]+)", (await self.manage("list")).ok().text):
            await self.manage("delete", session_id)


class Caller(_Tools):
    """One connection a request, so cancelling a call is a client that leaves."""

    def __init__(self, url, credential):
        self.url = url
        self.headers = {"Authorization": f"Bearer {credential}"} if credential else {}

    async def http(self, method="POST", url=None, headers=None, **options):
        async with (
            aiohttp.ClientSession(headers=self.headers) as session,
            session.request(method, url or self.url, headers=headers, **options) as response,
        ):
            return Answer(response.status, response.headers, await response.read())

    async def rpc(self, method, params=None, headers=None, request_id=1):
        message = {"jsonrpc": "2.0", "id": request_id, "method": method} | (
            {} if params is None else {"params": params}
        )
        return await self.http(json=message, headers=headers)

    async def call(self, tool, /, **arguments):
        answer = await self.rpc("tools/call", {"name": tool, "arguments": arguments})
        assert answer.status == 200, answer
        return Result(answer.json["result"]["content"], answer.json["result"].get("isError", False))

    async def tools(self):
        return {tool["name"]: tool for tool in (await self.rpc("tools/list")).json["result"]["tools"]}


class OfficialCaller(_Tools):
    def __init__(self, client):
        self.client = client

    async def call(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        return Result([block.model_dump(by_alias=True, mode="json") for block in result.content], result.is_error)

    async def tools(self):
        return {tool.name: tool.model_dump(by_alias=True) for tool in (await self.client.list_tools()).tools}


@asynccontextmanager
async def official_client(url, credential, **options):
    """`mode="legacy"` makes it use the handshake; by default it speaks 2026-07-28."""
    headers = {"Authorization": f"Bearer {credential}"} if credential else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=70, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield OfficialCaller(client)


async def leave(call):
    """Cancel a task that is making a call, as a client that gives up."""
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)
