"""What the AuthZ client takes, returns and raises."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime

from devicegate.refusal import Code


@dataclass(frozen=True, slots=True)
class Identity:
    """Tenant, issuer and subject together name an owner. A subject alone does not."""

    tenant: str
    subject: str
    issuer: str = ""
    scopes: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    kind: str = ""
    method: str = ""
    key_id: str = ""
    expires_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Check:
    credential: str | None = field(repr=False)
    action: str
    _: KW_ONLY
    scopes: str | Sequence[str] | None = None
    cost: int = 1
    request_id: str = ""


@dataclass(frozen=True, slots=True)
class Decision:
    """True only when allowed. `identity` is set whenever the credential was good, and `retry_after` is in seconds."""

    allowed: bool
    identity: Identity | None
    reason: Code | None = None
    message: str = ""
    retry_after: float = 0

    def __bool__(self) -> bool:
        return self.allowed

    def require(self) -> Identity:
        """Who was allowed. Raises `Denied` for a no."""
        if not self.allowed or self.identity is None:
            raise Denied(self.reason or "internal", self.message, self.retry_after)
        return self.identity


@dataclass(frozen=True, slots=True)
class Hold:
    owner: Identity
    resource: str
    name: str


@dataclass(frozen=True, slots=True)
class Token:
    value: str = field(repr=False)
    identity: Identity


class AuthzError(Exception):
    """Whichever kind it is, nothing was allowed."""


class Denied(AuthzError):
    """AuthZ said no about the end user or the request. `retry_after` is in seconds."""

    def __init__(self, reason: Code, message: str, retry_after: float = 0) -> None:
        super().__init__(reason, message, retry_after)
        self.reason = reason
        self.message = message
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"[{self.reason}] {self.message}"


class Unavailable(AuthzError):
    """There is no answer. A check's cost may have been counted."""


class ServiceRefused(AuthzError):
    """The calling service's own credential is not valid, or lacks `authz:check`."""
