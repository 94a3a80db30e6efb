"""The store on one machine. Any number of processes may share its folder."""

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from devicegate.errors import StartupError
from devicegate.store.interface import (
    FORMAT_VERSION,
    Add,
    Charge,
    Delete,
    Expect,
    Hold,
    Put,
    Remove,
    Room,
    Step,
    StoreUnavailable,
)
from devicegate.tasks import Batcher

log = logging.getLogger(__name__)

_NEVER = float("inf")
_PURGE_SECONDS = 30
_RECORDS = """
CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS records_by_expiry ON records (expires);
CREATE TABLE IF NOT EXISTS members (name TEXT, member TEXT, score REAL NOT NULL, PRIMARY KEY (name, member))
    WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS members_by_score ON members (name, score)
"""
_COUNTERS = "CREATE TABLE IF NOT EXISTS counters (key TEXT PRIMARY KEY, used INTEGER, ends REAL) WITHOUT ROWID"
_READ = "SELECT value FROM records WHERE key = ? AND expires > ?"


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._writer = _open(folder / "store.db", _RECORDS, "FULL")
            self._reader = _open(folder / "store.db", _RECORDS, "FULL")
            # Counters change on every call, so they are not synced: they survive a kill, but not a power cut.
            self._counters = _open(folder / "counters.db", _COUNTERS, "NORMAL")
        except (OSError, sqlite3.Error) as error:
            raise StartupError(f"cannot open the store in {folder}: {error}") from None
        # Commits wait for the disk, so they stay off the event loop. Reads never wait, and stay on it.
        self._thread = ThreadPoolExecutor(1)
        self._commits = Batcher(self._commit_all)
        self._purge_records_at = self._purge_counters_at = 0.0

    async def get(self, key: str) -> bytes | None:
        try:
            row = self._reader.execute(_READ, (key, _now())).fetchone()
        except sqlite3.Error as error:
            raise _unavailable(error) from None
        return row[0] if row else None

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        with _transaction(self._reader, "BEGIN"):
            return [await self.get(key) for key in keys]

    async def members(self, name: str, upto: float = _NEVER, limit: int = -1) -> list[tuple[str, float]]:
        query = "SELECT member, score FROM members WHERE name = ? AND score <= ? ORDER BY score, member LIMIT ?"
        try:
            return self._reader.execute(query, (name, upto, limit)).fetchall()
        except sqlite3.Error as error:
            raise _unavailable(error) from None

    async def commit(self, steps: Sequence[Step], replicated: bool = False) -> Step | None:
        return await self._commits.submit(steps)

    async def _commit_all(self, commits: list[Sequence[Step]]) -> list[Step | None]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._write, commits)

    def _write(self, commits: list[Sequence[Step]]) -> list[Step | None]:
        """Commits that arrive together are applied in order, and share one wait for the disk."""
        with _transaction(self._writer, "BEGIN IMMEDIATE"):
            now = _now()
            outcomes = []
            for steps in commits:
                outcomes.append(next((step for step in steps if not self._passes(step, now)), None))
                if outcomes[-1] is None:
                    for step in steps:
                        self._apply(step, now)
            if now > self._purge_records_at:
                self._purge_records_at = now + _PURGE_SECONDS * 1000
                self._writer.execute("DELETE FROM records WHERE expires <= ?", (now,))
            return outcomes

    def _passes(self, step: Step, now: float) -> bool:
        run = self._writer.execute
        match step:
            case Expect(key, value):
                row = run(_READ, (key, now)).fetchone()
                return (row[0] if row else None) == value
            case Room(name, member, limit):
                live = "SELECT count(*) FROM members WHERE name = ? AND score > ?"
                renewing = run(live + " AND member = ?", (name, now, member)).fetchone()[0]
                return bool(renewing or run(live, (name, now)).fetchone()[0] < limit)
        return True

    def _apply(self, step: Step, now: float) -> None:
        run = self._writer.execute
        match step:
            case Put(key, value, ttl_ms):
                run("REPLACE INTO records VALUES (?, ?, ?)", (key, value, now + ttl_ms if ttl_ms else _NEVER))
            case Delete(key):
                run("DELETE FROM records WHERE key = ?", (key,))
            case Add(name, member, score):
                run("REPLACE INTO members VALUES (?, ?, ?)", (name, member, score))
            case Hold(name, member, ttl_ms):
                run("DELETE FROM members WHERE name = ? AND score <= ?", (name, now))
                run("REPLACE INTO members VALUES (?, ?, ?)", (name, member, now + ttl_ms if ttl_ms else _NEVER))
            case Remove(name, member):
                run("DELETE FROM members WHERE name = ? AND member = ?", (name, member))

    async def charge(self, groups: list[tuple[Charge, ...]]) -> list[int]:
        run = self._counters.execute
        with _transaction(self._counters, "BEGIN IMMEDIATE"):
            now = _now()
            windows: dict[str, tuple[int, float]] = {}
            waits = []
            for group in groups:
                wait = 0
                for key, limit, window_ms, cost in group:
                    if key not in windows:
                        row = run("SELECT used, ends FROM counters WHERE key = ? AND ends > ?", (key, now)).fetchone()
                        windows[key] = row or (0, now + window_ms)
                    used, ends = windows[key]
                    if used + cost > limit:
                        wait = max(wait, math.ceil(ends - now), 1)
                if not wait:
                    for key, _, _, cost in group:
                        windows[key] = (windows[key][0] + cost, windows[key][1])
                waits.append(wait)
            changed = [(key, used, ends) for key, (used, ends) in windows.items() if used]
            self._counters.executemany("REPLACE INTO counters VALUES (?, ?, ?)", changed)
            if now > self._purge_counters_at:
                self._purge_counters_at = now + _PURGE_SECONDS * 1000
                run("DELETE FROM counters WHERE ends <= ?", (now,))
            return waits

    async def weaknesses(self) -> list[str]:
        return []

    async def close(self) -> None:
        self._thread.shutdown()
        for connection in (self._reader, self._counters, self._writer):
            connection.close()


def _now() -> float:
    return time.time() * 1000


def _open(path: Path, schema: str, synchronous: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=3, isolation_level=None, check_same_thread=False)
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise StartupError(
            f"{path} has format version {version}, from a later release; this one reads {FORMAT_VERSION}"
        )
    _use_wal(connection)
    connection.execute(f"PRAGMA synchronous = {synchronous}")
    if version == 0:
        connection.executescript(f"BEGIN IMMEDIATE; {schema}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT")
    return connection


def _use_wal(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for the lock that this needs, and two services open a new store at the same moment.
    for tries_left in reversed(range(100)):
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not tries_left:
                raise
            time.sleep(0.02)


@contextmanager
def _transaction(connection: sqlite3.Connection, begin: str) -> Iterator[None]:
    try:
        connection.execute(begin)
        with connection:
            yield
    except sqlite3.Error as error:
        raise _unavailable(error) from None


def _unavailable(error: sqlite3.Error) -> StoreUnavailable:
    log.error("The SQLite store failed: %s", error)
    return StoreUnavailable()
