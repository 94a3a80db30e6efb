"""`devicegate up`: the three services as child processes, on one machine."""

import asyncio
import gc
import json
import os
import secrets
import shlex
import signal
import socket
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import click

from devicegate import settings
from devicegate.errors import StartupError
from devicegate.logs import log_as_json
from devicegate.network import join_address, require_free_port
from devicegate.settings.environment import ADDITIONS, BROKER_TOKEN, EDGE_TOKEN, SUPERVISED
from devicegate.settings.load import load
from devicegate.tasks import Tasks
from devicegate_cli import appium_mcp
from devicegate_cli.children import Child
from devicegate_cli.files import open_private

_SERVICES = ("edge", "authz", "broker")

# With the loopback address at which each is also reached.
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Options(NamedTuple):
    config: Path | None
    host: str
    port: int
    state_dir: Path
    endpoint: str
    header_only: bool
    sandbox: bool
    appium_mcp: str | None
    upstream_port: int | None
    authz_port: int | None
    metrics_port: int | None


def run(options: Options) -> None:
    if options.sandbox and options.appium_mcp is not None:
        raise StartupError("--appium-mcp makes it the only worker, so it cannot go with --sandbox")
    if options.upstream_port and options.appium_mcp is None:
        raise StartupError("--upstream-port is the port of the worker that --appium-mcp starts; add that flag")
    require_free_port(options.host, options.port)
    log_as_json("up")
    with suppress(asyncio.CancelledError):
        asyncio.run(_up(options))


async def _up(options: Options) -> None:
    task = asyncio.current_task()
    assert task is not None
    # From a terminal, SIGHUP means that it has closed. Otherwise it asks for the reload that happens anyway.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGINT, *[signal.SIGHUP] * sys.stdout.isatty()):
        asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
    async with AsyncExitStack() as exits:
        authz_port, broker_port, upstream_port, *rest = _ports(
            options.authz_port, None, options.upstream_port, *_metrics_ports(options)
        )
        metrics = dict(zip(_SERVICES, rest, strict=True))
        addresses = {"authz": f"127.0.0.1:{authz_port}", "broker": f"127.0.0.1:{broker_port}"}
        additions: dict[str, Any] = {"grpc!": addresses}
        children: list[Child] = []
        keys: dict[str, str] = {}
        if options.sandbox:
            from devicegate_cli.sandbox.setup import start_sandbox

            sandbox = await start_sandbox(options.state_dir, exits)
            keys = sandbox.keys
            additions |= sandbox.additions
        current = load(options.config, {**os.environ, ADDITIONS: json.dumps(additions)})
        if not current.public_url and options.host not in _EVERY_ADDRESS:
            additions["publicUrl"] = f"http://{join_address(options.host, options.port)}"
        inherited = dict(os.environ)
        if options.sandbox:
            if real := sandbox.leave_out_real_keys(current, inherited):
                click.echo(f"The sandbox's Mobilerun is simulated, so these keys are left out: {', '.join(real)}.")
            inherited = {name: value for name, value in inherited.items() if name not in real} | sandbox.variables
        if options.appium_mcp is not None:
            worker = await _start_appium_mcp(options, upstream_port, children, exits)
            additions["workers!"] = [worker]

        environment = {EDGE_TOKEN: secrets.token_hex(32), BROKER_TOKEN: secrets.token_hex(32)}
        environment = {**inherited, **environment, ADDITIONS: json.dumps(additions), SUPERVISED: "1"}
        config = [f"--config={options.config}"] if options.config else []
        mode = "--gateway" if options.header_only else "--httpStream"
        for name, flags in {
            "authz": [f"--port={authz_port}", f"--state-dir={options.state_dir}"],
            "broker": [f"--port={broker_port}", f"--state-dir={options.state_dir}"],
            "edge": [
                f"--host={options.host}",
                f"--port={options.port}",
                f"--endpoint={options.endpoint}",
                mode,
                "--drain=1ms",
            ],
        }.items():
            argv = [sys.executable, "-P", "-m", "devicegate_cli", name, *config, *flags]
            argv.append(f"--metrics-port={metrics[name]}")
            await _start(Child(name, argv, environment), children, exits)
        host = _EVERY_ADDRESS.get(options.host, options.host)
        await _until_listening(host, options.port, children)
        _welcome(options, current, f"http://{join_address(host, options.port)}", addresses["authz"], metrics, keys)

        gc.enable()
        supervision = Tasks()
        exits.push_async_callback(supervision.cancel)
        await asyncio.gather(*(supervision.spawn(child.keep_running()) for child in children))


async def _start(child: Child, children: list[Child], exits: AsyncExitStack) -> None:
    exits.push_async_callback(child.stop)
    await child.start()
    children.append(child)


async def _start_appium_mcp(
    options: Options, port: int, children: list[Child], exits: AsyncExitStack
) -> dict[str, Any]:
    """Gives its entry for `workers`."""
    from devicegate.refusal import Refusal
    from devicegate_broker.workers.appium_mcp import AppiumMcpWorker

    try:
        # Its log holds what callers type, so it stays out of ours.
        output = exits.enter_context(open_private(options.state_dir / "appium-mcp.log"))
        await _start(Child("appium-mcp", *appium_mcp.launch(options.appium_mcp, port), output), children, exits)
    except ValueError as error:
        raise StartupError(f"--appium-mcp: {error}") from None
    await _until_listening("127.0.0.1", port, children)
    entry = {"name": "appium-mcp", "kind": "appium-mcp", "url": f"http://127.0.0.1:{port}/sse"}
    worker = AppiumMcpWorker(settings.Worker.model_validate(entry))
    try:
        devices = await worker.attached_devices()
    except Refusal as refusal:
        raise StartupError(f"appium-mcp started but does not answer: {refusal.message}") from None
    finally:
        await worker.close()
    found = ", ".join(device["name"] for device in devices) or "none, so it picks the device for one session at a time"
    click.echo(f"Phones attached to appium-mcp: {found}. It is the only worker.")
    return {**entry, "devices": devices}


def _metrics_ports(options: Options) -> list[int | None]:
    first = options.metrics_port
    ports = [first and first + offset for offset in range(len(_SERVICES))]
    if taken := {options.port, options.authz_port, options.upstream_port}.intersection(filter(None, ports)):
        raise StartupError(f"--metrics-port takes {ports[0]} to {ports[-1]}, and another flag names {taken.pop()}")
    return ports


def _ports(*named: int | None) -> list[int]:
    for port in filter(None, named):
        require_free_port("127.0.0.1", port)
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in named]
    ports = [port or listener.getsockname()[1] for port, listener in zip(named, listeners, strict=True)]
    for listener in listeners:
        listener.close()
    return ports


async def _until_listening(host: str, port: int, children: list[Child]) -> None:
    while True:
        for child in children:
            child.require_alive()
        with suppress(OSError):
            _, writer = await asyncio.open_connection(host, port)
            writer.close()
            return
        await asyncio.sleep(0.02)


def _assistant_tour(base: str, person_key: str) -> list[str]:
    program = [sys.executable, "-m", "devicegate_cli"] if sys.argv[0].endswith(".py") else [sys.argv[0]]
    approvals, access = shlex.join([*program, "approvals"]), shlex.join(["--url", base, "--key", person_key])
    return [
        "To try the simulated assistant, have your agent call the tool `assistant`:",
        '  1. {"operation":"create_session","title":"Dinner"}',
        '  2. {"operation":"send_message","sessionId":"<id>","message":"Book a table"}',
        '  3. {"operation":"answer_question","questionId":"<questionId>","answers":[[{"label":"Friday"}]]}',
        '  4. {"operation":"get_messages","sessionId":"<id>","waitSeconds":5}',
        "It now needs an approval, which only a person can give. In another terminal, in this folder:",
        f"  5. {approvals} list {access}",
        f"  6. {approvals} approve <permissionId> {access}",
        "Repeat step 4 for the outcome. Words in a message steer it: #question #approval #slow #error #stillborn.",
    ]


def _welcome(
    options: Options, current: settings.Settings, base: str, authz: str, metrics: dict[str, int], keys: dict[str, str]
) -> None:
    url = (current.public_url or base).rstrip("/") + options.endpoint
    lines = [
        "devicegate is ready.",
        f"  MCP     {url}",
        f"  Console {(current.public_url or base).rstrip('/')}/console/",
        f"  Health  {base}/health",
        f"  AuthZ   {authz} (gRPC)",
    ]
    lines += [f"  Metrics http://127.0.0.1:{port}/metrics ({name})" for name, port in metrics.items()]
    if keys:
        lines += ["", "This is a sandbox: everything behind the gateway is simulated. Its keys:"]
        lines += [f"  {holder:<24}{key}" for holder, key in keys.items()]
        lines += ["", *_assistant_tour(base, keys["acme admin"])]
    header = current.auth.gateway_header.title()
    server = {"type": "http", "url": url, "headers": {header: f"Bearer {next(iter(keys.values()), '<your key>')}"}}
    lines += [
        "",
        "Paste this into your MCP client's settings:",
        json.dumps({"mcpServers": {"devicegate": server}}, indent=2),
    ]
    click.echo("\n".join(lines))
