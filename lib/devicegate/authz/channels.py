"""The AuthZ client's connections: every address of a name, kept current."""

import json
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import grpc

from devicegate.authz.types import Unavailable
from devicegate.authz.v1.authz_pb2_grpc import AuthzServiceStub
from devicegate.network import is_loopback, join_address

Channel = TypeVar("Channel", grpc.Channel, grpc.aio.Channel)

_RESOLVE_SECONDS = 2
_CLOSING_MARGIN_SECONDS = 5
# Checks and IssueToken are left out: gRPC repeats those only when it knows that no server saw them.
_REPEATABLE = ("Authenticate", "ReserveQuota", "ReleaseQuota", "RevokeToken")
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": "devicegate.authz.v1.AuthzService", "method": method} for method in _REPEATABLE],
            "retryPolicy": {
                "maxAttempts": 2,
                "initialBackoff": "0.05s",
                "maxBackoff": "0.05s",
                "backoffMultiplier": 1,
                "retryableStatusCodes": ["UNAVAILABLE"],
            },
        }
    ],
}
_OPTIONS = [
    ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Takes a frozen replica out of the rotation.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
]


@dataclass(frozen=True, slots=True)
class Tls:
    """Without `ca_file`, public authorities are trusted. `cert_file` and `key_file` are for mutual TLS."""

    ca_file: str | os.PathLike[str] | None = None
    cert_file: str | os.PathLike[str] | None = None
    key_file: str | os.PathLike[str] | None = None
    # What the server's certificate must name. Left out, the host of the first address.
    server_name: str | None = None

    def credentials(self) -> grpc.ChannelCredentials:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("mutual TLS needs both cert_file and key_file")
        files = (self.ca_file, self.key_file, self.cert_file)
        return grpc.ssl_channel_credentials(*(None if file is None else Path(file).read_bytes() for file in files))


class Addresses:
    """Looks names up on a thread, because gRPC does not look again while its connections are healthy."""

    def __init__(self, names: list[tuple[str, int]]) -> None:
        self._found: dict[tuple[str, int], set[str]] = {name: set() for name in names}
        self.target = ""
        self.looked_up = threading.Event()
        self.closed = threading.Event()
        threading.Thread(target=self._follow, name="authz-addresses", daemon=True).start()

    def _follow(self) -> None:
        while not self.closed.is_set():
            for host, port in self._found:
                try:
                    ips = [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
                except (OSError, UnicodeError):
                    # A failed look-up says nothing about the replicas that we already have.
                    continue
                # A target holds one address family, so IPv4 is written in its IPv6 form. gRPC still dials IPv4.
                self._found[host, port] = {join_address(ip if ":" in ip else f"::ffff:{ip}", port) for ip in ips}
            if addresses := sorted(set().union(*self._found.values())):
                self.target = "ipv6:" + ",".join(addresses)
            self.looked_up.set()
            self.closed.wait(_RESOLVE_SECONDS if self.target else _RESOLVE_SECONDS / 8)


class Channels(Generic[Channel]):
    """One balancing channel, replaced when the addresses change. Its owner closes those that `spent` hands back."""

    def __init__(
        self,
        address: str | Sequence[str],
        tls: Tls | None,
        plaintext: bool,
        timeout: float,
        secure: Callable[..., Channel],
        insecure: Callable[..., Channel],
    ) -> None:
        names = _parse(address)
        host, port = names[0]
        if tls and plaintext:
            raise ValueError("give tls or plaintext, not both")
        if not (tls or plaintext or all(is_loopback(name) for name, _ in names)):
            raise ValueError("AuthZ is off loopback: pass tls=Tls(...), or plaintext=True if a mesh encrypts it")
        # The certificate names the service, not the replica's address.
        options = [*_OPTIONS, ("grpc.default_authority", join_address((tls and tls.server_name) or host, port))]
        credentials = tls.credentials() if tls else None
        self._open: Callable[[str], Channel] = lambda target: (
            secure(target, credentials, options) if credentials else insecure(target, options)
        )
        self._host = host
        self._linger = timeout + _CLOSING_MARGIN_SECONDS
        self._lock = threading.Lock()
        self._target = ""
        self._stub: Any = None
        self._current: Channel | None = None
        self._replaced: list[tuple[float, Channel]] = []
        self.addresses = Addresses(names)
        weakref.finalize(self, self.addresses.closed.set)

    def method(self, name: str) -> Any:
        with self._lock:
            if self.addresses.closed.is_set():
                raise Unavailable("The AuthZ client is closed.")
            if (target := self.addresses.target) != self._target:
                self._retire()
                self._current, self._target = self._open(target), target
                self._stub = AuthzServiceStub(self._current)
            if not target:
                raise Unavailable(f"No address was found for {self._host}.")
            return getattr(self._stub, name)

    def spent(self) -> list[Channel]:
        """Replaced channels whose last call is past its deadline."""
        with self._lock:
            channels = [channel for until, channel in self._replaced if until < time.monotonic()]
            del self._replaced[: len(channels)]
            return channels

    def close(self) -> list[Channel]:
        with self._lock:
            self.addresses.closed.set()
            self._retire()
            replaced, self._replaced = self._replaced, []
            return [channel for _, channel in replaced]

    def _retire(self) -> None:
        if self._current is not None:
            self._replaced.append((time.monotonic() + self._linger, self._current))
            self._current = None


def _parse(address: str | Sequence[str]) -> list[tuple[str, int]]:
    listed = address if isinstance(address, str) else ",".join(address)
    parts = [each.rpartition(":") for each in listed.replace(",", " ").split()]
    if not parts or not all(h and "/" not in h and p.isdecimal() and 0 < int(p) < 65536 for h, _, p in parts):
        raise ValueError("the address must be host:port, without a scheme")
    return [(host.strip("[]"), int(port)) for host, _, port in parts]
