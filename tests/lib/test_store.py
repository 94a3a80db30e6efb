"""What every back end must do."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from devicegate.errors import StartupError
from devicegate.settings import Settings
from devicegate.store import Add, Charge, Delete, Expect, Hold, Put, Remove, Room, open_store
from devicegate.store.interface import FORMAT_VERSION
from devicegate.store.transaction import read, transact
from tests.support.programs import eventually
from tests.support.valkey import valkey_server

HOUR = 3_600_000


@pytest.fixture(scope="module")
def valkey():
    with valkey_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "valkey"])
async def connect(request, tmp_path):
    """Each call opens another connection to the same, initially empty, store."""
    opened, settings = [], {}
    if request.param == "valkey":
        server = request.getfixturevalue("valkey")
        server.client.flushall()
        settings = {"store": server.url}

    async def another():
        opened.append(await open_store(Settings.model_validate(settings), tmp_path))
        return opened[-1]

    yield another
    for store in opened:
        await store.close()


@pytest.fixture
async def store(connect):
    return await connect()


def take(member, limit=2, ttl_ms=0):
    return [Room("set", member, limit), Hold("set", member, ttl_ms)]


async def test_records(store):
    await store.commit([Put("a", b"\0\xff"), Put("empty", b""), Put("é *", b"1"), Put("gone", b"1"), Delete("gone")])
    assert await store.get_many(["a", "empty", "é *", "gone", "A"]) == [b"\0\xff", b"", b"1", None, None]
    assert await store.commit([Expect("empty", None)]) == Expect("empty", None)


async def test_a_failed_guard_writes_nothing_wherever_it_stands(store):
    await store.commit([Put("a", b"1")])
    writes = [Put("a", b"2"), Add("index", "m", 1)]
    assert await store.commit([*writes, Expect("a", b"2"), Expect("b", b"")]) == Expect("a", b"2")
    assert (await store.get("a"), await store.members("index")) == (b"1", [])
    assert await store.commit([Expect("a", b"1"), Expect("b", None), *writes]) is None
    assert (await store.get("a"), await store.members("index")) == (b"2", [("m", 1)])


async def test_indexes(store):
    await store.commit([Add("i", name, score) for name, score in zip("dcbaa", (3, 2, 2, 1, 9.5), strict=True)])
    await store.commit([Remove("i", "d"), Remove("i", "never"), Add("j", "x", 0)])
    assert await store.members("i") == [("b", 2), ("c", 2), ("a", 9.5)]
    assert await store.members("i", upto=2) == [("b", 2), ("c", 2)]
    assert await store.members("i", limit=1) == [("b", 2)]


async def test_records_expire_unless_written_again(store):
    await store.commit([Put("kept", b"1", 20), Put("kept", b"2"), Put("later", b"3", HOUR), Put("brief", b"4", 20)])

    async def lapsed():
        return await store.commit([Expect("brief", None)]) is None

    await eventually(lapsed)
    assert await store.get_many(["kept", "later", "brief"]) == [b"2", b"3", None]


async def test_holds_are_counted_renewed_and_released(store):
    assert [await store.commit(take(name)) for name in "abac"] == [None, None, None, Room("set", "c", 2)]
    await store.commit([Remove("set", "a")])
    assert await store.commit(take("c")) is None


async def test_a_lapsed_hold_makes_room_and_cannot_renew(store):
    await store.commit(take("a", 1, 20))

    async def taken():
        return await store.commit(take("b", 1)) is None

    await eventually(taken)
    assert await store.commit(take("a", 1)) == Room("set", "a", 1)


async def test_a_group_of_charges_is_whole_or_nothing(store):
    small, large = Charge("small", 1, HOUR, 1), Charge("large", 3, HOUR, 1)
    waits = await store.charge([(small, large), (large, small), (large._replace(cost=2),), (large,)])
    assert [wait > 0 for wait in waits] == [False, True, False, True]
    assert max(waits) <= HOUR


async def test_a_window_ends_although_calls_keep_coming(store):
    group = (Charge("k", 1, 60, 1),)
    assert (await store.charge([group, group]))[1] > 0

    async def passes():
        return await store.charge([group]) == [0]

    await eventually(passes)


async def test_counters_are_shared(connect):
    stores = [await connect(), await connect()]
    waits = await asyncio.gather(*(store.charge([(Charge("k", 7, HOUR, 1),)]) for store in stores * 20))
    assert waits.count([0]) == 7


@pytest.mark.parametrize(("guarded", "winners"), [(True, 3), (False, 40)])
async def test_a_race_for_room(connect, guarded, winners):
    stores = [await connect(), await connect()] * 20
    await asyncio.gather(*(store.commit(take(str(n), 3)[0 if guarded else 1 :]) for n, store in enumerate(stores)))
    assert len(await stores[0].members("set")) == winners


@pytest.mark.parametrize("guarded", [True, False])
async def test_a_race_to_increment_loses_updates_only_without_the_guard(connect, guarded):
    async def increment(transaction):
        transaction.put("n", (await transaction.read("n", int) or 0) + 1)
        if not guarded:
            transaction.guards.clear()

    stores = [await connect(), await connect()] * 6
    await asyncio.gather(*(transact(store, increment) for store in stores))
    assert (await read(stores[0], "n", int) == 12) is guarded


WRITE_AND_DIE = """
import asyncio, os, pathlib, sys
from devicegate.store import Charge, Put
from devicegate.store.sqlite import SqliteStore

async def main():
    store = SqliteStore(pathlib.Path(sys.argv[1]))
    await store.commit([Put("a", b"1")])
    await store.charge([(Charge("k", 1, 3_600_000, 1),)])
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""


async def test_sqlite_keeps_what_a_killed_process_wrote(tmp_path):
    assert subprocess.run([sys.executable, "-c", WRITE_AND_DIE, tmp_path]).returncode == -9
    store = await open_store(Settings(), tmp_path)
    assert await store.get("a") == b"1"
    assert await store.charge([(Charge("k", 1, HOUR, 1),)]) != [0]
    await store.close()


async def test_sqlite_leaves_a_later_format_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (tmp_path / "store.db").read_bytes()
    with pytest.raises(StartupError, match="from a later release"):
        await open_store(Settings(), tmp_path)
    assert (tmp_path / "store.db").read_bytes() == before


async def test_sqlite_names_a_damaged_file(tmp_path):
    (tmp_path / "store.db").write_text("not a database " * 100)
    with pytest.raises(StartupError, match="cannot open the store"):
        await open_store(Settings(), tmp_path)
