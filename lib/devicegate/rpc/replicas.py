"""Calls a service through all of its replicas, and finds new ones as its names resolve to them."""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from typing import Any

import grpc
from google.protobuf.message import Message

from devicegate.limits import MAX_RESULT_BYTES, MIB
from devicegate.network import join_address
from devicegate.refusal import Refusal
from devicegate.rpc.lane import Lane, StreamKind, Unsent
from devicegate.rpc.options import transport_options
from devicegate.rpc.security import channel_credentials, require_privacy
from devicegate.settings import Grpc
from devicegate.tasks import Tasks, wait_event

log = logging.getLogger(__name__)

_RESOLVE_SECONDS = 2
_RECONNECT_SECONDS, _EAGER_TRIES, _PATIENT_SECONDS = 0.05, 60, 0.5
# Long enough to ride out a replica's hand-over, short enough to count as a quick refusal.
_READY_WAIT_SECONDS = 1.0
_UNARY_SECONDS = 5


class Replicas:
    """One connection and one stream to each address. gRPC's own balancing would not look a name up again."""

    def __init__(self, label: str, targets: Sequence[str], settings: Grpc, token: str, kind: StreamKind) -> None:
        self._label = label
        self._targets = [(host.strip("[]"), int(port)) for host, _, port in (t.rpartition(":") for t in targets)]
        for host, _ in self._targets:
            require_privacy(settings, host)
        channel_credentials(settings)
        self._settings = settings
        self._token = token
        self._kind = kind
        self._wanted: dict[str, str] = {}
        self._followed: set[str] = set()
        self._lanes: dict[str, tuple[Lane, grpc.aio.Channel]] = {}
        self._ready: list[tuple[Lane, grpc.aio.Channel]] = []
        self._turn = 0
        self._leaving = False
        self.available = asyncio.Event()
        self._tasks = Tasks()
        self._tasks.repeat(self._resolve, lambda: _RESOLVE_SECONDS if self._ready else 0.25)

    async def call(self, request: Message, size: int = 0) -> Any:
        """Send over a stream. Raises `Unanswered` if the request may have been acted on."""
        while True:
            if not self._ready:
                await self._wait_for_one()
            try:
                return await self._next()[0].call(request, size)
            except Unsent:
                continue

    async def unary(self, method: Callable[[grpc.aio.Channel], Any], request: Message, repeatable: bool) -> Any:
        """Make a rare call. A repeatable one is tried on a second replica when the first fails."""
        for _ in range(2 if repeatable else 1):
            if not self._ready:
                await self._wait_for_one()
            try:
                return await method(self._next()[1])(
                    request, metadata=(("authorization", f"Bearer {self._token}"),), timeout=_UNARY_SECONDS
                )
            except grpc.aio.AioRpcError as error:
                log.warning("A call to %s failed: %s: %s", self._label, error.code().name, error.details())
        if not repeatable:
            raise Refusal("outcome_unknown", f"The gateway's {self._label} did not answer. Read before repeating it.")
        raise self.unavailable()

    def count(self) -> int:
        return len(self._ready)

    def say_leaving(self) -> None:
        self._leaving = True
        for lane, _ in self._lanes.values():
            lane.say_leaving()

    def unavailable(self) -> Refusal:
        return Refusal("unavailable", f"The gateway's {self._label} is not answering. Try again in a few seconds.")

    async def close(self) -> None:
        await self._tasks.cancel()

    def _next(self) -> tuple[Lane, grpc.aio.Channel]:
        self._turn += 1
        return self._ready[self._turn % len(self._ready)]

    async def _wait_for_one(self) -> None:
        await wait_event(self.available, _READY_WAIT_SECONDS)
        if not self._ready:
            raise self.unavailable()

    def _recount(self) -> None:
        self._ready = [entry for entry in self._lanes.values() if entry[0].ready]
        if self._ready:
            self.available.set()
        else:
            self.available.clear()

    async def _resolve(self) -> None:
        found: dict[str, str] = {}
        for host, port in self._targets:
            try:
                infos = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
                found |= {join_address(str(info[4][0]), port): host for info in infos}
            except socket.gaierror:
                # A failed look-up says nothing about the replicas that we already have.
                found |= {address: name for address, name in self._wanted.items() if name == host}
        self._wanted = found
        for address in found.keys() - self._followed:
            self._followed.add(address)
            self._tasks.spawn(self._follow(address, found[address]))
        for address, (lane, _) in self._lanes.items():
            lane.set_listed(address in found)
        if not found:
            raise Refusal("unavailable", f"No address was found for {self._label}.")

    async def _follow(self, address: str, host: str) -> None:
        options = [
            *transport_options(MAX_RESULT_BYTES + 8 * MIB),
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.enable_retries", 0),
            # The certificate names the service, not the replica's address.
            ("grpc.default_authority", join_address(host, int(address.rpartition(":")[2]))),
        ]
        failures, reported = 0, ""
        try:
            while address in self._wanted:
                credentials = channel_credentials(self._settings)
                async with (
                    grpc.aio.secure_channel(address, credentials, options)
                    if credentials
                    else grpc.aio.insecure_channel(address, options)
                ) as channel:
                    lane = Lane(self._kind, channel, self._token, self._recount)
                    self._lanes[address] = (lane, channel)
                    if self._leaving:
                        lane.say_leaving()
                    await lane.run()
                    del self._lanes[address]
                    # Unary calls share the channel, and closing it under them would cancel their callers.
                    await channel.close(_UNARY_SECONDS + 1)
                failures = failures + 1 if lane.problem else 0
                # Services start in any order, so the first few refusals are no news.
                if failures > _EAGER_TRIES and lane.problem != reported:
                    log.warning("%s at %s cannot be reached: %s", self._label, address, lane.problem)
                    reported = lane.problem
                await asyncio.sleep(_RECONNECT_SECONDS if failures <= _EAGER_TRIES else _PATIENT_SECONDS)
        finally:
            self._followed.discard(address)
