"""The command line. Each command imports its own work when it runs, so that `--help` and `keygen` start at once."""

import gc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from devicegate import __version__
from devicegate.errors import StartupError
from devicegate_cli.approvals import approvals
from devicegate_cli.farm import devices, sessions
from devicegate_cli.keygen import duration, keygen
from devicegate_cli.keys import keys

F = TypeVar("F", bound=Callable[..., Any])


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except StartupError as error:
            raise click.ClickException(str(error)) from None


def _endpoint(_: click.Context, __: click.Parameter, value: str) -> str:
    path = "/" + value.strip().strip("/")
    if not path.isascii() or any(char in path for char in " ?#%") or path.split("/")[1] in _TAKEN_PATHS:
        raise click.BadParameter("must be a plain path that the gateway does not use itself, such as /mcp")
    return path


def _port(default: int | None, name: str = "--port", text: str = "The port to listen on.") -> Callable[[F], F]:
    return click.option(name, type=click.IntRange(1, 65535), metavar="PORT", default=default, help=text)


_TAKEN_PATHS = ("health", "messages", "api", "console", "metrics", ".well-known")
_config = click.option(
    "--config", type=click.Path(path_type=Path), envvar="DEVICEGATE_CONFIG", help="The settings file, YAML or JSON."
)
_host = click.option("--host", type=str.strip, metavar="HOST", default="127.0.0.1", help="The address to listen on.")
_metrics_port = _port(None, "--metrics-port", "The port of /metrics, /livez and /readyz. Left out, a free one.")
_state_dir = click.option(
    "--state-dir", type=click.Path(path_type=Path), default=".devicegate", help="Where SQLite keeps the store."
)
_path = click.option("--endpoint", default="/mcp", callback=_endpoint, help="A path for MCP, besides /mcp and /sse.")
_mode = click.option(
    "--gateway/--httpStream",
    "header_only",
    default=True,
    help="The credential comes in the Authorization header, or may also be the authToken argument.",
)


@click.group(
    cls=_Commands,
    context_settings={"token_normalize_func": str.lower, "help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__)
def main() -> None:
    """The MCP gateway for a multi-tenant device farm."""
    # Importing and reading the settings make many objects and no garbage. Whatever then runs on turns it back on.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)


main.add_command(keygen)
main.add_command(approvals)
main.add_command(devices)
main.add_command(sessions)
main.add_command(keys)


@main.command()
@_config
@_host
@_port(8080)
@_state_dir
@_path
@_mode
@click.option("--sandbox", is_flag=True, help="Add simulated upstreams, and keys for two tenants.")
@click.option(
    "--appium-mcp", is_flag=False, flag_value="", metavar="[COMMAND]", help="Start appium-mcp as the only worker."
)
@_port(None, "--upstream-port", "The loopback port of that appium-mcp.")
@_port(None, "--authz-port", "The loopback port of AuthZ, for other services to call.")
@click.option(
    "--metrics-port",
    type=click.IntRange(1, 65533),
    metavar="PORT",
    help="The first of three loopback ports for metrics: the edge's, AuthZ's and the Broker's.",
)
def up(**options: Any) -> None:
    """Run all three services on this machine."""
    from devicegate_cli.up import Options, run

    run(Options(**options))


@main.command()
@_config
@_host
@_port(8080)
@_path
@_mode
@click.option("--drain", type=duration, default="5s", metavar="5s", help="How long it goes on serving after SIGTERM.")
@_metrics_port
def edge(config: Path | None, metrics_port: int | None, **options: Any) -> None:
    """Run the edge alone."""
    from devicegate.service import run_service
    from devicegate_edge.main import start

    run_service("edge", config, partial(start, **options), options["host"], metrics_port)


@main.command()
@_config
@_host
@_port(50051)
@_state_dir
@_metrics_port
def authz(config: Path | None, metrics_port: int | None, **options: Any) -> None:
    """Run AuthZ alone."""
    from devicegate.service import run_service
    from devicegate_authz.main import start

    run_service("authz", config, partial(start, **options), options["host"], metrics_port)


@main.command()
@_config
@_host
@_port(50052)
@_state_dir
@_metrics_port
def broker(config: Path | None, metrics_port: int | None, **options: Any) -> None:
    """Run the Broker alone."""
    from devicegate.service import run_service
    from devicegate_broker.main import start

    run_service("broker", config, partial(start, **options), options["host"], metrics_port)


@main.command()
@_config
@_state_dir
def check(config: Path | None, state_dir: Path) -> None:
    """Validate the settings, then try the store, the issuers and the workers."""
    from devicegate_cli.check import run

    raise SystemExit(0 if run(config, state_dir) else 1)
