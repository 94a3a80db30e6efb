"""A service's private port: metrics, and the probes that Kubernetes asks."""

import asyncio
import gzip
import logging
from contextlib import AsyncExitStack

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from devicegate.network import join_address, require_free_port

log = logging.getLogger(__name__)


class MonitoringPort:
    def __init__(self) -> None:
        self.ready = False
        self._rendering = asyncio.Lock()

    async def open(self, host: str, port: int | None, exits: AsyncExitStack) -> None:
        """Without a port, it takes a free one."""
        require_free_port(host, port or 0)
        # aiohttp logs a malformed request with a stack trace and its bytes, which may hold a credential.
        logging.getLogger("aiohttp.server").disabled = True
        runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=1)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, host, port or 0).start()
        log.info("Metrics are at http://%s/metrics", join_address(host, runner.addresses[0][1]))

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        match request.path.rstrip("/"):
            case "/livez":
                return web.Response(text="ok\n")
            case "/readyz":
                return web.Response(text="ok\n") if self.ready else web.Response(text="not ready\n", status=503)
            case "/metrics":
                compressed = "gzip" in request.headers.get("Accept-Encoding", "")
                # Off the event loop, and one at a time, so that scrapes cannot crowd out calls.
                async with self._rendering:
                    body = await asyncio.to_thread(_render, compressed)
                encoding = {"Content-Encoding": "gzip"} if compressed else {}
                return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4, **encoding})
        return web.Response(text="This port has /metrics, /livez and /readyz.\n", status=404)


def _render(compressed: bool) -> bytes:
    return gzip.compress(generate_latest(), 1) if compressed else generate_latest()
