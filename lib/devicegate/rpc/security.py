"""How the services know each other: a secret each, and TLS off loopback."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc

from devicegate.errors import StartupError
from devicegate.network import is_loopback

# The public client imports this module, and must not load the settings.
if TYPE_CHECKING:
    from devicegate.settings import Grpc


def bearer(context: grpc.aio.ServicerContext) -> str:  # type: ignore[type-arg]
    for name, value in context.invocation_metadata() or ():
        if name == "authorization" and isinstance(value, str):
            return strip_bearer(value)
    return ""


def strip_bearer(value: str) -> str:
    value = value.strip()
    return value[7:].lstrip() if value[:7].lower() == "bearer " else value


def require_privacy(settings: Grpc, host: str) -> None:
    if not (settings.tls or settings.mesh or is_loopback(host)):
        raise StartupError(f"gRPC on {host} is off loopback: set grpc.tls, or grpc.mesh if a service mesh encrypts it")


def channel_credentials(settings: Grpc) -> grpc.ChannelCredentials | None:
    tls = settings.tls
    if tls is None:
        return None
    return grpc.ssl_channel_credentials(_read(tls.ca_file), _read(tls.key_file), _read(tls.cert_file))


def server_credentials(settings: Grpc) -> grpc.ServerCredentials | None:
    tls = settings.tls
    if tls is None:
        return None

    paths = (tls.key_file, tls.cert_file, tls.ca_file)
    in_use = [_read(path) for path in paths]

    def configuration(key: bytes, certificate: bytes, authority: bytes) -> grpc.ServerCertificateConfiguration:
        return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)

    def if_renewed() -> Any:
        """Asked for each connection, and None unless the files have changed.

        A new configuration for each one crashes gRPC when handshakes overlap.
        """
        nonlocal in_use
        previous, in_use = in_use, [_read(path) for path in paths]
        return None if in_use == previous else configuration(*in_use)

    return grpc.dynamic_ssl_server_credentials(configuration(*in_use), if_renewed, tls.require_client_cert)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StartupError(f"grpc.tls: cannot read {path}: {error.strerror}") from None
