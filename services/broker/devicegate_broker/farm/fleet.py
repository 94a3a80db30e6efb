"""The workers: a client for each, whether it is up, and what it offers."""

import asyncio
import logging
import time
from functools import partial

import msgspec

from devicegate import settings
from devicegate.refusal import Refusal
from devicegate.store import Put, Store
from devicegate.store.transaction import read
from devicegate.tasks import Tasks
from devicegate_broker.farm.inventory import Inventory
from devicegate_broker.workers.appium import AppiumWorker
from devicegate_broker.workers.appium_mcp import AppiumMcpWorker
from devicegate_broker.workers.interface import NotSent, Offer, Worker

log = logging.getLogger(__name__)

_OFFER_SECONDS = 60
_OFFER_KEPT_MS = 30 * 24 * 3600 * 1000


def connect(worker: settings.Worker) -> Worker:
    return AppiumWorker(worker) if worker.kind == "appium" else AppiumMcpWorker(worker)


class Member:
    def __init__(self, described: settings.Worker, store: Store) -> None:
        self.described = described
        self.name = described.name
        self.worker = connect(described)
        self.offer: Offer | None = None
        self.tools: dict[str, frozenset[str]] = {}
        self.problem: Refusal | None = None
        self.down_since = 0.0
        self.checked = asyncio.Event()
        self._store = store
        self._offered_at = float("-inf")

    def mark_down(self, problem: Refusal) -> None:
        if self.problem is None:
            self.down_since = time.monotonic()
            log.warning("Worker %s is down: %s", self.name, problem.message)
        self.problem = problem

    async def check(self) -> None:
        try:
            await self.worker.ping()
            offer = await self.worker.offer() if time.monotonic() - self._offered_at > _OFFER_SECONDS else None
        except Refusal as refusal:
            self.mark_down(refusal if isinstance(refusal, NotSent) else NotSent(self.name, refusal.message.rstrip(".")))
            self._offered_at = float("-inf")
            if self.offer is None:
                # Its tools stay listed through an outage, even one that spans our own restart.
                self._set_offer(await self._fallback_offer())
        else:
            if self.problem:
                log.info("Worker %s is up again", self.name)
            self.problem = None
            if offer:
                self._set_offer(offer)
                self._offered_at = time.monotonic()
                if self.described.kind == "appium-mcp":
                    await self._store.commit([Put(f"offer/{self.name}", msgspec.json.encode(offer), _OFFER_KEPT_MS)])
        finally:
            self.checked.set()

    async def _fallback_offer(self) -> Offer | None:
        if self.described.kind == "appium":
            return await self.worker.offer()
        return await read(self._store, f"offer/{self.name}", Offer)

    def _set_offer(self, offer: Offer | None) -> None:
        if offer and offer != self.offer:
            self.offer = offer
            self.tools = {tool["name"]: frozenset(tool["inputSchema"].get("properties", ())) for tool in offer.tools}


class Fleet:
    """Also the one place that holds the current settings for the farm."""

    def __init__(self, current: settings.Settings, store: Store) -> None:
        self._store = store
        self._tasks = Tasks()
        self._checks: dict[str, asyncio.Task[None]] = {}
        # A worker that leaves the settings stays here, so that its sessions run to their end.
        self.members: dict[str, Member] = {}
        self._replaced: list[Member] = []
        self.configure(current)

    def configure(self, current: settings.Settings) -> None:
        known = {_connection(member.described) for member in self.members.values()}
        # Made first, because a missing secret must leave everything as it was.
        fresh = [Member(described, self._store) for described in current.workers if _connection(described) not in known]
        self.settings = current
        self.inventory = Inventory(current)
        for member in fresh:
            if old := self.members.get(member.name):
                # Calls may still be running on it.
                self._replaced.append(old)
                self._checks[old.name].cancel()
            self.members[member.name] = member
            self._checks[member.name] = self._tasks.repeat(member.check, partial(self._pause, member))

    def member(self, name: str) -> Member:
        member = self.members.get(name)
        if member is None:
            raise NotSent(name, "it is no longer in the settings")
        return member

    async def first_checks(self, within: float) -> None:
        waits = [self._tasks.spawn(member.checked.wait()) for member in self.members.values()]
        if waits:
            await asyncio.wait(waits, timeout=within)

    async def close(self) -> None:
        await self._tasks.cancel()
        for member in (*self.members.values(), *self._replaced):
            await member.worker.close()

    def _pause(self, member: Member) -> float:
        interval = self.settings.sessions.health_interval
        return min(interval, 1) if member.problem else interval


def _connection(worker: settings.Worker) -> tuple[object, ...]:
    return worker.name, worker.kind, worker.url, worker.appium_url, worker.authorization_env, worker.ca_file
