"""JWT access tokens from the configured issuers."""

from collections.abc import Iterable, Sequence
from typing import Any

import jwt

from devicegate.access import OPERATOR
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate.settings import Issuer
from devicegate_authz.jwks import SigningKeys, usable_key

_CLOCK_SKEW_SECONDS = 30
_CAUSES: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it was made for another audience",
    jwt.MissingRequiredClaimError: "it lacks one of the claims exp, sub and aud",
}


def _bad(cause: str) -> Refusal:
    return Refusal("unauthenticated", f"The token is not valid: {cause}. Sign in again.")


def claim(claims: dict[str, Any], name: str) -> Any:
    """A claim by its whole name (Auth0's are URLs), or by a dotted path (Keycloak's are nested)."""
    if name in claims:
        return claims[name]
    for key, value in claims.items():
        if isinstance(value, dict) and name.startswith(key + "."):
            return claim(value, name[len(key) + 1 :])
    return None


def _granted(claims: dict[str, Any], names: Iterable[str]) -> list[str]:
    granted: list[str] = []
    for name in names:
        value = claim(claims, name)
        if isinstance(value, str):
            granted += value.split()
        elif isinstance(value, list):
            granted += [item for item in value if isinstance(item, str)]
    return list(dict.fromkeys(granted))


def identity_from_claims(issuer: Issuer, claims: dict[str, Any]) -> Identity:
    tenant = issuer.tenant or "default"
    if issuer.tenant_claim:
        value = claim(claims, issuer.tenant_claim)
        named = [name for name in issuer.tenants if name in (value if isinstance(value, list | dict) else [value])]
        if len(named) != 1:
            raise _bad(f"its claim '{issuer.tenant_claim}' must name exactly one tenant that this issuer may use")
        tenant = named[0]
    if not claims["sub"]:
        raise _bad("its subject is empty")
    return Identity(
        tenant=tenant,
        subject=claims["sub"],
        issuer=issuer.issuer[0],
        scopes=_granted(claims, issuer.scope_claim),
        roles=[role for role in _granted(claims, issuer.roles_claim) if role != OPERATOR or issuer.allow_operator],
        kind="user",
        method="oauth",
        expires_at_ms=max(1, int(claims["exp"]) * 1000),
    )


class Issuers:
    def __init__(self, issuers: Sequence[Issuer], previous: "Issuers | None" = None) -> None:
        kept = previous._keys if previous else {}
        self._by_name = {name: issuer for issuer in issuers for name in issuer.issuer}
        self._keys: dict[Issuer, SigningKeys] = {issuer: kept.get(issuer) or SigningKeys(issuer) for issuer in issuers}

    def problems(self) -> dict[str, str]:
        """By issuer: why its keys could not be fetched the last time, or nothing."""
        return {issuer.issuer[0]: keys.problem for issuer, keys in self._keys.items()}

    async def verify(self, token: str) -> Identity:
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except (jwt.PyJWTError, RecursionError):
            raise Refusal("unauthenticated", "The credential is not an API key, a session token or a JWT.") from None
        name, algorithm = unverified["payload"].get("iss"), unverified["header"].get("alg")
        issuer = self._by_name.get(name) if isinstance(name, str) else None
        if issuer is None:
            raise _bad("its issuer is not one of the configured ones, which must match exactly")
        if algorithm not in issuer.algorithms:
            raise _bad("its algorithm is not allowed")
        # An issuer that names no `kid`, or reuses one, shows a rotation only as a signature that does not fit.
        for afresh in (False, True):
            jwks = await self._keys[issuer].candidates(unverified["header"].get("kid"), afresh)
            if identity := _verified(token, issuer, algorithm, jwks):
                return identity
            if not jwks:
                break
        raise _bad("its signature matches none of the issuer's keys")


def _verified(token: str, issuer: Issuer, algorithm: str, jwks: list[dict[str, Any]]) -> Identity | None:
    for jwk in jwks:
        key = usable_key(jwk, algorithm)
        if key is None:
            continue
        try:
            claims = jwt.decode(
                token,
                key,
                algorithms=[algorithm],
                audience=issuer.audience,
                leeway=_CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "sub", "aud"]},
            )
            return identity_from_claims(issuer, claims)
        except jwt.InvalidSignatureError:
            continue
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
            raise _bad(_CAUSES.get(type(error), "its claims are malformed")) from None
    return None
