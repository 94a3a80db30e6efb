"""The systems that are measured. Each starts in front of the upstream and gives a Target with its sessions open."""

import json
import os
import re
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from benchmarks.load import HEADERS, BenchmarkError, Session, Target
from benchmarks.processes import HERE, Upstream, peer_python, running
from tests.support.gateway import SESSIONS, Gateway, key_of, key_record
from tests.support.programs import free_port

TENANTS, CALLERS, SESSIONS_PER_CALLER = 10, 100, 2
# Every call is counted against both limits, and neither is reached.
_SUBJECT_RATE, _TENANT_RATE = "100000/1m", "1000000/1m"
_SETUP_SECONDS = 60
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class System(Protocol):
    @property
    def name(self) -> str: ...

    def start(self, upstream: Upstream) -> AbstractContextManager[Target]: ...


@dataclass(frozen=True)
class Devicegate:
    """Three processes. Each one's standard error, and so the audit trail, goes to a file."""

    worker: Literal["appium-mcp", "appium"]
    tenants: int = TENANTS
    callers: int = CALLERS
    name: str = "devicegate"

    @contextmanager
    def start(self, upstream: Upstream) -> Iterator[Target]:
        with tempfile.TemporaryDirectory() as folder:
            gateway = Gateway(folder, self._settings(upstream))
            try:
                gateway.start()
                sessions = [_create(gateway.url, _bearer(caller)) for caller in _holders(self.callers)]
                services = (gateway.edge, gateway.authz, gateway.broker)
                yield Target(gateway.url, sessions, {one.service: [one.process.pid] for one in services})
            finally:
                gateway.kill()

    def _settings(self, upstream: Upstream) -> dict[str, Any]:
        tenants = [f"tenant{number}" for number in range(self.tenants)]
        keys = [key_record(name, tenants[number % self.tenants]) for number, name in enumerate(_names(self.callers))]
        addresses = {
            "appium": {"url": upstream.webdriver_url},
            "appium-mcp": {"url": upstream.mcp_url, "appiumUrl": upstream.webdriver_url},
        }
        slots = self.callers * SESSIONS_PER_CALLER
        return {
            "auth": {"apiKeys": keys, "rateLimit": _SUBJECT_RATE, "maxSessions": SESSIONS_PER_CALLER, "audit": True},
            "sessions": {"idleTimeout": "8h"},
            "tenants": {tenant: {"pools": ["default"], "rateLimit": _TENANT_RATE} for tenant in tenants},
            "workers": [{"name": "instant", "kind": self.worker, "slots": slots, **addresses[self.worker]}],
        }


@dataclass(frozen=True)
class FastMcpProxy:
    processes: int = 2
    name: str = "FastMCP proxy"

    @contextmanager
    def start(self, upstream: Upstream) -> Iterator[Target]:
        port = free_port()
        url = f"http://127.0.0.1:{port}/mcp"
        argv = (peer_python(), HERE / "fastmcp_proxy.py", str(port), upstream.mcp_url, *map(key_of, _names(CALLERS)))
        env = {"FASTMCP_LOG_LEVEL": "WARNING", "FASTMCP_CHECK_FOR_UPDATES": "off"}
        with ExitStack() as stack:
            pids = [stack.enter_context(running(*argv, env=env)) for _ in range(self.processes)]
            yield Target(url, [_create(url, _bearer(caller)) for caller in _holders(CALLERS)], {"proxy": pids})


@dataclass(frozen=True)
class AppiumMcp:
    """One that already runs on this machine, without authentication."""

    url: str
    name: str = "appium-mcp"

    @classmethod
    def from_environment(cls) -> "AppiumMcp | None":
        url = os.environ.get("APPIUM_MCP_URL", "").strip()
        return cls(url) if url else None

    @contextmanager
    def start(self, upstream: Upstream) -> Iterator[Target]:
        if urlsplit(self.url).hostname not in ("127.0.0.1", "localhost", "::1"):
            raise BenchmarkError("APPIUM_MCP_URL must be a loopback URL, such as http://127.0.0.1:8080/sse.")
        client = {"name": "benchmark", "version": "1"}
        hello = {"protocolVersion": HEADERS["MCP-Protocol-Version"], "capabilities": {}, "clientInfo": client}
        _, welcome = _post(self.url, {}, {"id": 1, "method": "initialize", "params": hello})
        headers = {"Mcp-Session-Id": welcome["Mcp-Session-Id"]}
        _post(self.url, headers, {"method": "notifications/initialized"})
        with ExitStack() as stack:
            sessions = []
            for _ in _holders(CALLERS):
                sessions.append(_create(self.url, headers, remoteServerUrl=upstream.webdriver_url))
                stack.callback(_manage, self.url, headers, action="delete", sessionId=sessions[-1].id)
            yield Target(self.url, sessions, {})


def _names(callers: int) -> list[str]:
    return [f"caller{number}" for number in range(callers)]


def _holders(callers: int) -> list[str]:
    """The caller of each session."""
    return _names(callers) * SESSIONS_PER_CALLER


def _bearer(caller: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key_of(caller)}"}


def _create(url: str, headers: Mapping[str, str], **arguments: str) -> Session:
    reply = _manage(url, headers, action="create", platform="android", **arguments)
    created = re.search(r"\bID: ([\w-]+)", reply)
    if not created:
        raise BenchmarkError(f"{url} created no session: {reply[:300]}")
    return Session(created[1], headers)


def _manage(url: str, headers: Mapping[str, str], **arguments: str) -> str:
    params = {"name": SESSIONS, "arguments": arguments}
    return _post(url, headers, {"id": 1, "method": "tools/call", "params": params})[0]


def _post(url: str, headers: Mapping[str, str], message: dict[str, Any]) -> tuple[str, Mapping[str, str]]:
    request = urllib.request.Request(url, json.dumps({"jsonrpc": "2.0", **message}).encode(), {**HEADERS, **headers})
    try:
        with _direct.open(request, timeout=_SETUP_SECONDS) as response:
            return response.read().decode(), response.headers
    except OSError as error:
        raise BenchmarkError(f"{url} did not take {message['method']}: {error}") from None
