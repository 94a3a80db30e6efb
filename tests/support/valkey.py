"""Real valkey-server processes: one alone, or a primary and a replica behind three Sentinels."""

import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.programs import free_port, require, wait_for

PASSWORD = "secret-of-the-store"
DURABLE = ("appendonly yes", "appendfsync always")


class Valkey:
    def __init__(self, folder, *config, sentinel=False):
        self.port = free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=PASSWORD, socket_timeout=2, retry=Retry(NoBackoff(), 0)
        )
        self._file = Path(folder) / "valkey.conf"
        common = [f"port {self.port}", "bind 127.0.0.1", f'dir "{folder}"', "logfile log", f"requirepass {PASSWORD}"]
        data = [] if sentinel else [f"masterauth {PASSWORD}", 'save ""', "repl-diskless-sync-delay 0"]
        self._file.write_text("\n".join([*common, *data, *config, ""]))
        self._argv = [require("valkey-server"), str(self._file), *["--sentinel"] * sentinel]

    def start(self):
        self.process = subprocess.Popen(self._argv, stdin=subprocess.DEVNULL)

        def answers():
            assert self.process.poll() is None, self._file.with_name("log").read_text()
            with suppress(redis.RedisError):
                return self.client.ping()

        wait_for(answers, 30)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def valkey_server(*config, sentinel=False):
    """`config` holds lines of its configuration file, which win over the durable defaults."""
    with tempfile.TemporaryDirectory() as folder:
        server = Valkey(folder, *(() if sentinel else DURABLE), *config, sentinel=sentinel)
        try:
            server.start()
            yield server
        finally:
            server.kill()


class SentinelGroup:
    def __init__(self, servers, sentinels):
        self.servers = servers
        self.sentinels = sentinels
        self.url = f"redis+sentinel://:{PASSWORD}@{','.join(f'127.0.0.1:{s.port}' for s in sentinels)}/farm/0"

    @property
    def primary(self):
        port = self.sentinels[0].client.sentinel_master("farm")["port"]
        return next(server for server in self.servers if server.port == port)

    def settled(self):
        """Whether a fail-over could happen now."""
        with suppress(redis.RedisError):
            return self.primary.client.execute_command("WAIT", 1, 100) and all(
                len(s.client.sentinel_sentinels("farm")) == 2
                and any(
                    r.get("master-link-status") == "ok" and not r["is_sdown"] for r in s.client.sentinel_slaves("farm")
                )
                for s in self.sentinels
            )


@contextmanager
def sentinel_group():
    with ExitStack() as stack:
        primary = stack.enter_context(valkey_server())
        replica = stack.enter_context(valkey_server(f"replicaof 127.0.0.1 {primary.port}"))
        wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up", 30)
        watching = [
            f"sentinel monitor farm 127.0.0.1 {primary.port} 2",
            f"sentinel auth-pass farm {PASSWORD}",
            "sentinel down-after-milliseconds farm 1000",
            "sentinel failover-timeout farm 3000",
        ]
        sentinels = [stack.enter_context(valkey_server(*watching, sentinel=True)) for _ in range(3)]
        group = SentinelGroup([primary, replica], sentinels)
        wait_for(group.settled, 60)
        yield group
