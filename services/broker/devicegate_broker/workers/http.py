"""HTTP to one worker, with each failure sorted into "nothing happened" or "nobody knows"."""

import base64
import ssl
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from devicegate import settings
from devicegate.downloads import read_capped
from devicegate.errors import StartupError
from devicegate.limits import MAX_RESULT_BYTES
from devicegate.settings.environment import secret_from
from devicegate_broker.metrics import waited
from devicegate_broker.workers.interface import FateUnknown, NotSent

_CONNECT_SECONDS = 5
# Node closes an idle connection after 5 s. A request that met that close would have an unknown fate.
_KEEP_ALIVE_SECONDS = 3


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class WorkerHttp:
    def __init__(self, worker: settings.Worker) -> None:
        self._name = worker.name
        url = URL(worker.url)
        self._base = str(url.with_user(None).with_query(None).with_fragment(None))
        self._query = f"?{url.raw_query_string}" if url.raw_query_string else ""
        headers = {"Content-Type": "application/json"}
        if url.user:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{url.user}:{url.password or ''}".encode()).decode()
        if worker.authorization_env:
            headers["Authorization"] = secret_from(worker.authorization_env, f"worker {worker.name}: authorizationEnv")
        try:
            tls = ssl.create_default_context(cafile=worker.ca_file) if worker.ca_file else True
        except OSError as error:
            raise StartupError(f"worker {worker.name}: cannot use caFile {worker.ca_file}: {error.strerror}") from None
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=headers,
        )

    async def request(
        self, method: str, path: str, body: bytes | None, timeout: float, headers: Mapping[str, str] | None = None
    ) -> Response:
        """`path` follows the worker's URL, and is already percent-encoded. Redirects are not followed."""
        try:
            with waited.get():
                async with self._session.request(
                    method,
                    URL((self._base.rstrip("/") + path if path else self._base) + self._query, encoded=True),
                    data=body,
                    headers=headers,
                    allow_redirects=False,
                    timeout=aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS),
                ) as response:
                    return Response(response.status, response.headers, await read_capped(response, MAX_RESULT_BYTES))
        except aiohttp.ClientSSLError:
            raise NotSent(self._name, "its certificate is not trusted") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise NotSent(self._name, "it accepts no connection") from None
        except TimeoutError:
            raise FateUnknown(self._name, f"no reply in {timeout:g} s") from None
        except aiohttp.ClientError:
            raise FateUnknown(self._name, "the connection broke") from None

    async def close(self) -> None:
        await self._session.close()
