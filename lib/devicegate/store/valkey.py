"""The store that replicas share: Valkey, or Redis 7 and later, alone or behind Sentinel."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Sequence
from typing import Any, cast
from urllib.parse import parse_qs, urlsplit

from redis.asyncio import Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff
from redis.exceptions import NoScriptError, RedisError, ResponseError

from devicegate.errors import StartupError
from devicegate.store import valkey_scripts as scripts
from devicegate.store.interface import FORMAT_VERSION, Charge, Step, StoreUnavailable
from devicegate.tasks import Batcher, Tasks, wait_event

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 1.5
_REPLICA_WAIT_MS = 1000
_WATCH_SECONDS = 0.5
# A primary that Sentinel is replacing first sees its replica leave. Within this time Sentinel names the new one.
_DEPOSING_SECONDS = 3.0
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_FORMAT_KEY = scripts.PREFIX + "format"
_FAILURES = (RedisError, OSError, TimeoutError)
_DIGESTS = {script: hashlib.sha1(script.encode()).hexdigest() for script in (scripts.COMMIT, scripts.CHARGE)}


def _connect(url: str, password: str) -> tuple[Redis, Sentinel | None]:
    # The client's own retries are off: a commit or a charge that is repeated could count twice.
    options: dict[str, Any] = {"socket_timeout": _TIMEOUT_SECONDS, "socket_connect_timeout": _TIMEOUT_SECONDS}
    options |= {"retry": Retry(NoBackoff(), 0), "protocol": 2} | ({"password": password} if password else {})
    parts = urlsplit(url)
    scheme, _, sentinel = parts.scheme.replace("valkey", "redis").partition("+")
    if set(parse_qs(parts.query, keep_blank_values=True)) - set(_TLS_OPTIONS if scheme == "rediss" else ()):
        raise StartupError(f"the store's URL takes only the options {', '.join(_TLS_OPTIONS)}, and only with rediss")
    if not sentinel:
        return Redis.from_url(scheme + url[len(parts.scheme) :], max_connections=1000, **options), None
    login, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    options |= parse_url(f"{scheme}://{login}{at}/?{parts.query}")
    options |= {"ssl": True} if options.pop("connection_class", None) else {}
    addresses = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    asking = options | {"socket_timeout": 0.5, "socket_connect_timeout": 0.5}
    sentinels = Sentinel([(each.hostname or "", each.port or 26379) for each in addresses], sentinel_kwargs=asking)
    return sentinels.master_for(name, db=int(database or 0), max_connections=1000, **options), sentinels


class ValkeyStore:
    def __init__(self, url: str, password: str = "") -> None:
        try:
            self._redis, self._sentinels = _connect(url, password)
        except ValueError:
            raise StartupError("the store's URL has a bad port, or a password that is not percent-encoded") from None
        self._gets = Batcher(self.get_many)
        self._commits = {False: Batcher(self._commit_all), True: Batcher(self._commit_replicated)}
        self._has_replica = False
        self._replica_seen: tuple[object, float] = (None, 0)
        self._problem = ""
        self._tasks = Tasks()
        self._closing = asyncio.Event()

    async def open(self) -> None:
        """Raises `StartupError` with the cause, and may be tried again."""
        try:
            await self._redis.set(_FORMAT_KEY, FORMAT_VERSION, nx=True)
            version = int(await self._redis.get(_FORMAT_KEY) or FORMAT_VERSION)
            await self._redis.script_load(scripts.COMMIT)
            await self._look_for_replica()
        except _FAILURES as error:
            raise StartupError(f"cannot use the store: {_cause(error)}") from None
        if version > FORMAT_VERSION:
            raise StartupError(
                f"the store has format version {version}, from a later release; this one reads {FORMAT_VERSION}"
            )
        self._tasks.spawn(self._keep_watching())

    async def get(self, key: str) -> bytes | None:
        return await self._gets.submit(key)

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return cast(list[bytes | None], await self._run("MGET", *map(scripts.record_key, keys))) if keys else []

    async def members(self, name: str, upto: float = float("inf"), limit: int = -1) -> list[tuple[str, float]]:
        flat = await self._run("ZRANGEBYSCORE", scripts.index_key(name), "-inf", upto, "WITHSCORES", "LIMIT", 0, limit)
        return [(member.decode(), float(score)) for member, score in zip(flat[::2], flat[1::2], strict=True)]

    async def commit(self, steps: Sequence[Step], replicated: bool = False) -> Step | None:
        if replicated and self._has_replica and self._replica_seen[0] != self._primary:
            # That replica was another primary's. Waiting for it would make the write and then report it failed.
            await self._watch()
        return await self._commits[replicated and self._has_replica].submit(steps)

    async def charge(self, groups: list[tuple[Charge, ...]]) -> list[int]:
        return cast(list[int], await self._script(scripts.CHARGE, scripts.charge_arguments(groups)))

    async def weaknesses(self) -> list[str]:
        info = await self._run("INFO")
        found = []
        if info.get("maxmemory_policy") != "noeviction":
            found.append("it may evict leases and keys: set maxmemory-policy noeviction")
        if not info.get("aof_enabled"):
            found.append("a restart would lose sessions, keys and revocations: set appendonly yes")
        else:
            try:
                synced = await self._redis.config_get("appendfsync")
            except _FAILURES:
                # Managed services hide their configuration.
                synced = {}
            if synced.get("appendfsync") == "no":
                found.append("its log is never synced: set appendfsync everysec, or always")
        return found

    async def close(self) -> None:
        self._closing.set()
        await self._tasks.cancel()
        for client in (self._redis, *(self._sentinels.sentinels if self._sentinels else ())):
            await client.aclose()

    async def _commit_all(self, commits: list[Sequence[Step]]) -> list[Step | None]:
        return _failed_guards(commits, await self._script(scripts.COMMIT, scripts.commit_arguments(commits)))

    async def _commit_replicated(self, commits: list[Sequence[Step]]) -> list[Step | None]:
        """WAIT covers only what its own connection wrote, so the two go together."""
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.execute_command("EVAL", scripts.COMMIT, 0, *scripts.commit_arguments(commits))
        pipeline.execute_command("WAIT", 1, _REPLICA_WAIT_MS)
        try:
            outcomes, confirmed = await pipeline.execute()
            if not confirmed:
                # Even if there is none now: by then we may be asking a new primary, which never saw the write.
                await self._look_for_replica()
                raise TimeoutError("no replica confirmed a write")
        except _FAILURES as error:
            raise self._unavailable(error) from None
        return _failed_guards(commits, outcomes)

    async def _script(self, script: str, arguments: list[scripts.Argument]) -> Any:
        try:
            return await self._run("EVALSHA", _DIGESTS[script], 0, *arguments)
        except NoScriptError:
            return await self._run("EVAL", script, 0, *arguments)

    async def _run(self, *command: scripts.Argument) -> Any:
        try:
            return await self._redis.execute_command(*command)  # type: ignore[no-untyped-call]
        except NoScriptError:
            raise
        except _FAILURES as error:
            raise self._unavailable(error) from None

    @property
    def _primary(self) -> object:
        """Where Sentinel last sent us, or None without Sentinel."""
        return getattr(self._redis.connection_pool, "master_address", None)

    async def _look_for_replica(self) -> None:
        """One that is still loading its first copy cannot confirm anything."""
        info = await self._redis.info("replication")
        replicas = [value for name, value in info.items() if name.startswith("slave") and isinstance(value, dict)]
        online = any(replica.get("state") == "online" for replica in replicas)
        primary, now = self._primary, time.monotonic()
        if online and self._sentinels:
            self._replica_seen = primary, now
        seen_on, seen_at = self._replica_seen
        self._has_replica = online or (seen_on is not None and seen_on == primary and now < seen_at + _DEPOSING_SECONDS)

    async def _keep_watching(self) -> None:
        """The client can swallow a cancellation that meets a reply, so cancelling alone would not end this."""
        while not await wait_event(self._closing, _WATCH_SECONDS):
            await self._watch()

    async def _watch(self) -> None:
        try:
            pool = self._redis.connection_pool
            if isinstance(pool, SentinelConnectionPool):
                # A primary that was replaced goes on answering, so the pool is made to ask who it is now.
                await pool.get_master_address()  # type: ignore[no-untyped-call]
            await self._look_for_replica()
        except _FAILURES as error:
            self._unavailable(error)
        else:
            if self._problem:
                log.info("The store is answering again.")
            self._problem = ""

    def _unavailable(self, error: BaseException) -> StoreUnavailable:
        if not self._problem:
            log.error("The store is not answering: %s", _cause(error))
        self._problem = _cause(error)
        return StoreUnavailable()


def _failed_guards(commits: list[Sequence[Step]], outcomes: list[int]) -> list[Step | None]:
    return [steps[failed - 1] if failed else None for steps, failed in zip(commits, outcomes, strict=True)]


def _cause(error: BaseException) -> str:
    """Without what the client adds about the command or its connections, which can hold values and passwords."""
    if isinstance(error, MasterNotFoundError):
        return "no Sentinel names a live primary: check their addresses, password and TLS, and the group's name"
    text = str(error).rpartition("caused error: ")[2] if isinstance(error, ResponseError) else str(error)
    return text.partition(", with args")[0][:200] or type(error).__name__
