"""The systems that are measured. Each starts in front of the upstream and gives a Target with its sessions open."""

import json
import os
import re
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from benchmarks.load import HEADERS, BenchmarkError, Call, Sample, Session, Target, measure
from benchmarks.processes import HERE, Upstream, peer_python, running
from tests.support.gateway import SESSIONS, Gateway, key_of, key_record
from tests.support.issuer import local_issuer
from tests.support.programs import free_port
from tests.support.valkey import valkey_server

TENANTS, CALLERS, SESSIONS_PER_CALLER = 10, 100, 2
OPERATOR = "operator"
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
    name: str = "devicegate"
    tenants: int = TENANTS
    callers: int = CALLERS
    sessions_each: int = SESSIONS_PER_CALLER
    keys: int = CALLERS
    credential: Literal["key", "token", "jwt"] = "key"
    valkey: bool = False
    # In place of the row's.
    call: Call | None = None
    # What another tenant asks for ten times a second meanwhile.
    noise: Call | None = None

    @contextmanager
    def start(self, upstream: Upstream) -> Iterator[Target]:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            settings = self._settings(upstream)
            pids = {}
            if self.valkey:
                store = stack.enter_context(valkey_server())
                settings["store"], pids["valkey"] = store.url, [store.process.pid]
            issuer = stack.enter_context(local_issuer()) if self.credential == "jwt" else None
            if issuer:
                tenants = {"tenantClaim": "org", "tenants": list(settings["tenants"])}
                settings["auth"]["oauth"] = [issuer.setting(**tenants)]
            gateway = Gateway(folder, settings)
            stack.callback(gateway.kill)
            gateway.start()
            holders = [self._headers(gateway.url, number, issuer) for number in range(self.callers)]
            with ThreadPoolExecutor(16) as pool:
                sessions = list(pool.map(partial(create, gateway.url), holders * self.sessions_each))
            services = (gateway.edge, gateway.authz, gateway.broker)
            yield Target(
                gateway.url, sessions, {one.service: [one.process.pid] for one in services} | pids, self._measure
            )

    def _headers(self, url: str, number: int, issuer: Any) -> dict[str, str]:
        caller = f"caller{number}"
        if issuer:
            claims = {"sub": caller, "org": f"tenant{number % self.tenants}", "scope": "appium:use"}
            return {"Authorization": f"Bearer {issuer.token(**claims, exp=int(time.time()) + 3600)}"}
        if self.credential == "token":
            login = {"id": 1, "method": "tools/call", "params": {"name": "auth_login"}}
            return {"Authorization": "Bearer " + re.findall(r"st_[\w-]+", _post(url, bearer(caller), login)[0])[0]}
        return bearer(caller)

    def _measure(self, target: Target, call: Call, connections: int, seconds: int) -> Sample:
        if self.noise is None:
            return measure(target, self.call or call, connections, seconds)
        others = [session for number, session in enumerate(target.sessions) if number % self.tenants]
        with ThreadPoolExecutor(4) as pool:
            measuring = pool.submit(measure, target._replace(sessions=others), call, connections, seconds)
            pulls, loud = [], target.sessions[0]
            while not wait([measuring], 0.1).done:
                pulls.append(pool.submit(_post, target.url, loud.headers, self.noise.message(loud.id) | {"id": 1}))
        if any(len(pull.result()[0]) < self.noise.least_bytes for pull in pulls):
            raise BenchmarkError("A large result was wrong.")
        return measuring.result()

    def _settings(self, upstream: Upstream) -> dict[str, Any]:
        """Ten tenants share each worker."""
        keys = [key_record(name, f"tenant{number % self.tenants}") for number, name in enumerate(_names(self.keys))]
        keys.append(key_record(OPERATOR, roles=["operator"]))
        addresses = {
            "appium": {"url": upstream.webdriver_url},
            "appium-mcp": {"url": upstream.mcp_url, "appiumUrl": upstream.webdriver_url},
        }
        racks = [f"rack{number}" for number in range(self.tenants // 10)]
        worker = {
            "kind": self.worker,
            "slots": self.callers * self.sessions_each // len(racks),
            **addresses[self.worker],
        }
        return {
            "auth": {"apiKeys": keys, "rateLimit": _SUBJECT_RATE, "maxSessions": self.sessions_each, "audit": True},
            "sessions": {"idleTimeout": "8h"},
            "tenants": {
                f"tenant{number}": {"pools": [racks[number // 10]], "rateLimit": _TENANT_RATE}
                for number in range(self.tenants)
            },
            "workers": [{"name": rack, "pool": rack, **worker} for rack in racks],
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
            yield Target(url, [create(url, bearer(caller)) for caller in _holders(CALLERS)], {"proxy": pids})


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
                sessions.append(create(self.url, headers, remoteServerUrl=upstream.webdriver_url))
                stack.callback(manage, self.url, headers, action="delete", sessionId=sessions[-1].id)
            yield Target(self.url, sessions, {})


def _names(callers: int) -> list[str]:
    return [f"caller{number}" for number in range(callers)]


def _holders(callers: int) -> list[str]:
    """The caller of each session."""
    return _names(callers) * SESSIONS_PER_CALLER


def bearer(caller: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key_of(caller)}"}


def create(url: str, headers: Mapping[str, str], **arguments: str) -> Session:
    reply = manage(url, headers, action="create", platform="android", **arguments)
    created = re.search(r"\bID: ([\w-]+)", reply)
    if not created:
        raise BenchmarkError(f"{url} created no session: {reply[:300]}")
    return Session(created[1], headers)


def manage(url: str, headers: Mapping[str, str], **arguments: str) -> str:
    params = {"name": SESSIONS, "arguments": arguments}
    return _post(url, headers, {"id": 1, "method": "tools/call", "params": params})[0]


def _post(url: str, headers: Mapping[str, str], message: dict[str, Any]) -> tuple[str, Mapping[str, str]]:
    request = urllib.request.Request(url, json.dumps({"jsonrpc": "2.0", **message}).encode(), {**HEADERS, **headers})
    try:
        with _direct.open(request, timeout=_SETUP_SECONDS) as response:
            return response.read().decode(), response.headers
    except OSError as error:
        raise BenchmarkError(f"{url} did not take {message['method']}: {error}") from None
