"""HTTP to one worker, with each failure sorted into "nothing happened" or "nobody knows"."""

import asyncio
import base64
import ssl
import time
from collections import deque
from collections.abc import Mapping

from yarl import URL

from devicegate import settings
from devicegate.errors import StartupError
from devicegate.limits import MAX_RESULT_BYTES, MIB
from devicegate.refusal import Refusal
from devicegate.settings.environment import secret_from
from devicegate_broker.metrics import waited
from devicegate_broker.workers.connection import Connection, Response, TooLarge, Watch
from devicegate_broker.workers.interface import FateUnknown, NotSent

_CONNECT_SECONDS = 5
# Node closes an idle connection after 5 s. A request that met that close would have an unknown fate.
_KEEP_ALIVE_SECONDS = 3


def header_lines(headers: Mapping[str, str]) -> bytes:
    """Made once and used for many requests. Raises `ValueError` for a value that is not one line of ASCII."""
    if not all(value.isprintable() for value in headers.values()):
        raise ValueError("a header must be one line")
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode("ascii")


class WorkerHttp:
    def __init__(self, worker: settings.Worker) -> None:
        self._name = worker.name
        url = URL(worker.url)
        self._host, self._port = url.raw_host or "", url.port or 80
        self._root = url.raw_path
        self._query = f"?{url.raw_query_string}" if url.raw_query_string else ""
        headers = {"Host": url.host_port_subcomponent or "", "Content-Type": "application/json"}
        if url.user:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{url.user}:{url.password or ''}".encode()).decode()
        if worker.authorization_env:
            headers["Authorization"] = secret_from(worker.authorization_env, f"worker {worker.name}: authorizationEnv")
        self._headers = header_lines(headers)
        try:
            self._tls = ssl.create_default_context(cafile=worker.ca_file) if url.scheme == "https" else None
        except OSError as error:
            raise StartupError(f"worker {worker.name}: cannot use caFile {worker.ca_file}: {error.strerror}") from None
        # Oldest first.
        self._idle: deque[Connection] = deque()

    async def request(
        self, method: str, path: str, body: bytes | None, timeout: float, headers: bytes = b"", watch: Watch = None
    ) -> Response:
        """`path` follows the worker's URL, and is already percent-encoded. `headers` come from `header_lines`."""
        target = (self._root.rstrip("/") + path if path else self._root) + self._query
        if " " in target or not (target.isascii() and target.isprintable()):
            raise ValueError("a path must be percent-encoded")
        length = b"" if body is None and method == "GET" else b"Content-Length: %d\r\n" % len(body or b"")
        head = b"%b %b HTTP/1.1\r\n%b%b%b\r\n" % (method.encode(), target.encode(), self._headers, headers, length)
        with waited.get():
            return await self._exchange(head, body or b"", timeout, watch)

    async def _exchange(self, head: bytes, body: bytes, timeout: float, watch: Watch) -> Response:
        connection = self._reuse() or await self._connect()
        deadline = asyncio.get_running_loop().call_later(timeout, _time_out, connection)
        try:
            response = await connection.send(head, body, watch)
        except TimeoutError:
            raise FateUnknown(self._name, f"no reply in {timeout:g} s") from None
        except ConnectionError:
            raise FateUnknown(self._name, "the connection broke") from None
        except TooLarge:
            raise Refusal("too_large", f"The result is over {MAX_RESULT_BYTES // MIB} MiB. Ask for less.") from None
        except asyncio.CancelledError:
            connection.close()
            raise
        finally:
            deadline.cancel()
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        return response

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _reuse(self) -> Connection | None:
        idle, stale = self._idle, time.monotonic() - _KEEP_ALIVE_SECONDS
        while idle and idle[0].idle_since < stale:
            idle.popleft().close()
        while idle:
            if (connection := idle.pop()).usable:
                return connection
        return None

    async def _connect(self) -> Connection:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                loop = asyncio.get_running_loop()
                _, connection = await loop.create_connection(Connection, self._host, self._port, ssl=self._tls)
        except ssl.SSLError:
            raise NotSent(self._name, "its certificate is not trusted") from None
        except OSError:
            raise NotSent(self._name, "it accepts no connection") from None
        if not connection.usable:
            raise NotSent(self._name, "it closes each connection at once")
        return connection


def _time_out(connection: Connection) -> None:
    connection.fail(TimeoutError())
