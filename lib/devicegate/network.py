"""Addresses and ports."""

import ipaddress
import socket

from devicegate.errors import StartupError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def require_free_port(host: str, port: int) -> None:
    """Asked before the real bind, because gRPC does not say why it failed, and the edge binds only when ready."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0].lower()
        raise StartupError(f"cannot listen on {join_address(host, port)}: {cause}") from None
