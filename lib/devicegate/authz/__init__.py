"""The client for AuthZ. Its names load on first use, because the stubs live under this package too."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from devicegate.authz.channels import Tls
    from devicegate.authz.client import AsyncAuthzClient, AuthzClient
    from devicegate.authz.types import (
        AuthzError,
        Check,
        Decision,
        Denied,
        Hold,
        Identity,
        ServiceRefused,
        Token,
        Unavailable,
    )

__all__ = [
    "AsyncAuthzClient",
    "AuthzClient",
    "AuthzError",
    "Check",
    "Decision",
    "Denied",
    "Hold",
    "Identity",
    "ServiceRefused",
    "Tls",
    "Token",
    "Unavailable",
]

_MODULES = {"AsyncAuthzClient": "client", "AuthzClient": "client", "Tls": "channels"}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'types')}"), name)
