"""The simulators alone, for services that run elsewhere: the chart's sandbox pod."""

import asyncio
import signal

import click
from aiohttp import web

from devicegate_cli.sandbox import webdriver
from devicegate_cli.sandbox.mobilerun import api
from devicegate_cli.sandbox.mobilerun.service import Service


@click.command()
@click.option("--host", default="127.0.0.1", help="The address to listen on. The phones ask for no credential.")
@click.option("--phones-port", type=click.IntRange(1, 65535), default=4723)
@click.option("--mobilerun-port", type=click.IntRange(1, 65535), default=8081)
@click.option("--key", envvar="DEVICEGATE_SANDBOX_KEY", required=True, help="The simulated Mobilerun's one key.")
def main(host: str, phones_port: int, mobilerun_port: int, key: str) -> None:
    """Serve simulated phones and a simulated Mobilerun."""
    asyncio.run(_serve(host, phones_port, mobilerun_port, key))


async def _serve(host: str, phones_port: int, mobilerun_port: int, key: str) -> None:
    # A container's first process ignores a signal for which it has no handler.
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    # The phones go last, because the readiness probe asks them.
    for app, port in ((api.make_app(Service([key])), mobilerun_port), (webdriver.make_app(), phones_port)):
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, host, port).start()
    await stop.wait()


if __name__ == "__main__":
    main()
