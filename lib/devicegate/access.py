"""Scopes, roles and owners. AuthZ decides with these rules, and the edge lists tools with the same ones."""

from collections.abc import Iterable, Sequence
from urllib.parse import quote

from devicegate.authz.v1.authz_pb2 import CheckRequest
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate.settings import Auth

APPIUM_ADMIN = "appium:admin"
ASSISTANT_USE = "assistant:use"
ASSISTANT_SHARED = "assistant:shared"
ASSISTANT_APPROVE = "assistant:approve"
AUTHZ_CHECK = "authz:check"
OPERATOR = "operator"

# These must be granted by name: the admin role does not stand in for them.
EXPLICIT_SCOPES = frozenset({ASSISTANT_SHARED, ASSISTANT_APPROVE, AUTHZ_CHECK})


def owner_key(tenant: str, issuer: str, subject: str) -> str:
    """One string per owner. No part can pass for another, because each is escaped."""
    return "/".join(quote(part, safe="") for part in (tenant, issuer, subject))


def require_manager(who: Identity, auth: Auth) -> None:
    if auth.admin_role not in who.roles and OPERATOR not in who.roles:
        raise Refusal("insufficient_scope", f"This needs the role {auth.admin_role} or {OPERATOR}.")


class ScopeRules:
    def __init__(self, auth: Auth) -> None:
        self._named = {":".join(map(str.strip, k.lower().split(":"))): v for k, v in auth.tool_scopes.items()}
        self._default = auth.default_scopes
        self.public = frozenset(name.lower() for name in auth.public_tools)
        self.admin_role = auth.admin_role

    def names(self, action: str) -> bool:
        return action.lower() in self._named

    def needed(self, check: CheckRequest) -> list[str]:
        """The most specific entry wins: `tool:action`, then `tool`, then the default."""
        action = check.action.lower()
        thing = action.partition(":")[0]
        scopes: Sequence[str] | None = () if thing in self.public else self._named.get(action, self._named.get(thing))
        if scopes is None:
            scopes = check.default_scopes.names if check.HasField("default_scopes") else self._default
        return [*scopes, *check.required_scopes]

    def missing(self, who: Identity, needed: Iterable[str]) -> list[str]:
        held = who.scopes
        lacking = [scope for scope in needed if scope not in held]
        if lacking and self.admin_role in who.roles:
            return [scope for scope in lacking if scope in EXPLICIT_SCOPES]
        return lacking
