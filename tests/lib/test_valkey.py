"""What only Valkey has, against real servers."""

import signal
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from devicegate.errors import StartupError
from devicegate.settings import Settings
from devicegate.store import Charge, Hold, Put, StoreUnavailable, open_store
from devicegate.store.interface import FORMAT_VERSION
from devicegate_broker.leases import Lease, Leases
from tests.support.gateway import key_record, running_gateway
from tests.support.programs import eventually, free_port, require, wait_for
from tests.support.valkey import PASSWORD, sentinel_group, valkey_server


@pytest.fixture
def server():
    with valkey_server() as server:
        yield server


@asynccontextmanager
async def opened(url):
    store = await open_store(Settings(store=url), None)
    try:
        yield store
    finally:
        await store.close()


async def refusal(url):
    with pytest.raises(StartupError) as raised:
        await open_store(Settings(store=url), None)
    assert "secret-of" not in str(raised.value)
    return str(raised.value)


async def test_passwords(server, monkeypatch):
    server.client.config_set("requirepass", "p@ss/w:rd#")
    place = f"127.0.0.1:{server.port}"
    assert "password" in await refusal(server.url)
    assert "Sentinel" in await refusal(f"redis+sentinel://:{PASSWORD}@{place}/farm")
    assert "only the options" in await refusal(f"{server.url}?timeout=1")
    async with opened(f"redis://:p%40ss%2Fw%3Ard%23@{place}") as store:
        await store.commit([Put("a", b"1")])
    monkeypatch.setenv("DEVICEGATE_STORE_PASSWORD", "p@ss/w:rd#")
    async with opened(f"valkey://{place}") as store:
        assert await store.get("a") == b"1"


async def test_tls_needs_the_ca(tmp_path):
    cert, key, port = tmp_path / "cert", tmp_path / "key", free_port()
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=store"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([require("openssl"), *request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    with valkey_server(f"tls-port {port}", f"tls-cert-file {cert}", f"tls-key-file {key}", "tls-auth-clients no"):
        url = f"rediss://:{PASSWORD}@127.0.0.1:{port}/0"
        assert "certificate" in await refusal(url)
        async with opened(f"{url}?ssl_ca_certs={cert}") as store:
            assert await store.commit([Put("a", b"1")]) is None


async def test_a_later_format_is_refused(server):
    server.client.set("devicegate:format", FORMAT_VERSION + 1)
    assert "from a later release" in await refusal(server.url)


async def test_short_lived_keys_expire(server):
    async with opened(server.url) as store:
        await store.commit([Put("a", b"1", 50), Hold("set", "a", 50)])
        await store.charge([(Charge("k", 1, 50, 1),)])
    await eventually(lambda: server.client.keys() == [b"devicegate:format"])


async def test_a_replicated_commit_needs_the_replica(server):
    with valkey_server(f"replicaof 127.0.0.1 {server.port}") as replica:
        wait_for(lambda: server.client.set("x", 1) and replica.client.info()["master_link_status"] == "up", 30)
        async with opened(server.url) as store:
            await store.commit([Put("a", b"1")], replicated=True)
            assert replica.client.get("devicegate:r:a") == b"1"
            replica.process.send_signal(signal.SIGSTOP)
            assert await store.commit([Put("a", b"2")]) is None
            with pytest.raises(StoreUnavailable):
                await store.commit([Put("a", b"3")], replicated=True)


async def test_a_new_primary_is_not_asked_for_the_old_ones_replica(monkeypatch):
    """Calls can find the new primary before the store's own watch does."""
    monkeypatch.setattr("devicegate.store.valkey._WATCH_SECONDS", 600)
    with sentinel_group() as group:
        async with opened(group.url) as store:

            async def reads():
                with suppress(StoreUnavailable):
                    return await store.get("a")

            await store.commit([Put("a", b"1")], replicated=True)
            group.primary.kill()
            await eventually(reads, 60)
            assert await store.commit([Put("a", b"2")], replicated=True) is None


@pytest.mark.parametrize("guarded", [True, False])
async def test_a_holder_that_stalled_renews_a_lost_lease_only_without_the_guard(server, monkeypatch, guarded):
    async with opened(server.url) as store:
        stalled, other = Leases(store), Leases(store)
        lost = await stalled.take("work")
        server.client.pexpire(f"devicegate:r:{lost.key}", 1)
        taken = await eventually(lambda: other.take("work"))
        if not guarded:
            monkeypatch.setattr(Lease, "guard", Lease.write)
        await stalled.renew()
        assert (await store.get(lost.key) == taken.token and not lost.held) is guarded


async def test_calls_are_unavailable_while_the_store_is_down_and_then_recover(server):
    with running_gateway({"store": server.url, "auth": {"apiKeys": [key_record("ann")]}}) as gateway:
        ann = gateway.caller("ann")

        async def works():
            return (await ann.manage("list")).code == "ok"

        await eventually(works)
        server.kill()
        assert (await ann.manage("list")).code == "unavailable"
        server.start()
        await eventually(works, 30)
        assert not {"cmdstat_scan", "cmdstat_keys"} & set(server.client.info("commandstats"))
