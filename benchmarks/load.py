"""One timed run of wrk against one system."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

_SCRIPT = Path(__file__).with_name("calls.lua")
_REPLY_SECONDS = 30
# wrk leaves calls in flight. Their cost must not fall on the next system's turn.
_SETTLE_SECONDS = 0.5
HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json, text/event-stream",
    "MCP-Protocol-Version": "2025-11-25",
}


class BenchmarkError(Exception):
    """The run gives no figure that can be trusted."""


@dataclass(frozen=True)
class Call:
    """A tool call (without a tool, `tools/list`), and what a right reply to it looks like."""

    tool: str
    expected: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    least_bytes: int = 0

    def with_arguments(self, **arguments: object) -> "Call":
        return replace(self, arguments=arguments)

    def message(self, session_id: str) -> dict[str, Any]:
        if not self.tool:
            return {"jsonrpc": "2.0", "method": "tools/list"}
        params = {"name": self.tool, "arguments": {**self.arguments, "sessionId": session_id}}
        return {"jsonrpc": "2.0", "method": "tools/call", "params": params}


class Session(NamedTuple):
    """A device session, with the headers of the caller who holds it."""

    id: str
    headers: Mapping[str, str]


class Target(NamedTuple):
    """A running system. `processes` has the ids to charge CPU time to, by the name to show."""

    url: str
    sessions: Sequence[Session]
    processes: Mapping[str, Sequence[int]]
    # For a system that plain wrk cannot load.
    measure: "Callable[[Target, Call, int, int], Sample] | None" = None


class Sample(NamedTuple):
    calls_per_second: float
    median_ms: float
    p99_ms: float
    cpu_us_per_call: dict[str, float]


def measure(target: Target, call: Call, connections: int, seconds: int) -> Sample:
    """Raises BenchmarkError unless every reply was right."""
    with tempfile.NamedTemporaryFile("w") as requests:
        for session in target.sessions:
            headers = [f"{name}: {value}" for name, value in {**HEADERS, **session.headers}.items()]
            print(json.dumps(call.message(session.id)), *headers, sep="\t", file=requests)
        requests.flush()
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", f"--timeout={_REPLY_SECONDS}s", f"--script={_SCRIPT}"]
        argv = ["wrk", *options, target.url, "--", requests.name, call.expected, str(call.least_bytes)]
        before = cpu_seconds(target)
        wrk = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=seconds + _REPLY_SECONDS)
        after = cpu_seconds(target)
    time.sleep(_SETTLE_SECONDS)
    if wrk.returncode:
        raise BenchmarkError(f"wrk failed: {wrk.stderr}")
    run = json.loads(wrk.stdout.splitlines()[-1])
    calls = run["calls"]
    if run["wrong"] or run["lost"] or not calls:
        raise BenchmarkError(f"{calls} replies, {run['wrong']} of them wrong, and {run['lost']} lost. {wrk.stderr}")
    cpu = {name: (after[name] - before[name]) / calls * 1e6 for name in after}
    return Sample(calls / run["seconds"], run["median_ms"], run["p99_ms"], cpu)


def cpu_seconds(target: Target) -> dict[str, float]:
    return {name: sum(map(_cpu_ticks, pids)) / os.sysconf("SC_CLK_TCK") for name, pids in target.processes.items()}


def _cpu_ticks(pid: int) -> int:
    """User and system time of all the process's threads."""
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(after_name[11]) + int(after_name[12])
