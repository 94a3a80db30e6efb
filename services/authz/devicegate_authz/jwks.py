"""An issuer's signing keys: fetched when needed, kept through its outages."""

import asyncio
import logging
import time
from typing import Any

import aiohttp
import jwt

from devicegate import oidc
from devicegate.refusal import Refusal
from devicegate.settings import Issuer
from devicegate.tasks import Tasks

log = logging.getLogger(__name__)

_FRESH_SECONDS = 300
# An unknown key id causes a fetch, and anyone can send one.
_COOL_DOWN_SECONDS = 5


class SigningKeys:
    def __init__(self, issuer: Issuer) -> None:
        self._issuer = issuer
        self._keys: list[dict[str, Any]] = []
        self._fetched_at = self._tried_at = float("-inf")
        self._fetching: asyncio.Task[None] | None = None
        self._tasks = Tasks()
        self.problem = ""

    async def candidates(self, key_id: object, afresh: bool = False) -> list[dict[str, Any]]:
        """The JWKs that a token with this `kid` may be signed by. `afresh` says that the known ones did not fit."""
        now = time.monotonic()
        known = [] if afresh else self._matching(key_id)
        if (not known or now - self._fetched_at > _FRESH_SECONDS) and now - self._tried_at > _COOL_DOWN_SECONDS:
            self._tried_at = now
            self._fetching = self._tasks.spawn(self.fetch())
        if known:
            return known
        if self._fetching:
            await asyncio.shield(self._fetching)
        known = self._matching(key_id)
        if not known and self.problem:
            raise Refusal(
                "unavailable", "The token's issuer cannot be reached to check it. Try again in a few seconds."
            )
        return known

    async def fetch(self) -> None:
        try:
            async with oidc.session() as http:
                uri = self._issuer.jwks_uri or (await oidc.discover(http, self._issuer)).get("jwks_uri")
                if not isinstance(uri, str):
                    raise ValueError("its discovery document has no jwks_uri, so set jwksUri")
                keys = (await oidc.get_json(http, uri)).get("keys")
            if not isinstance(keys, list):
                raise ValueError("its answer is not a JWKS, which has a list of `keys`")
            usable = [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]
        except (aiohttp.ClientError, Refusal, TimeoutError, ValueError, TypeError) as error:
            self.problem = str(error) or type(error).__name__
            log.warning("The keys of the issuer %s cannot be fetched: %s", self._issuer.issuer[0], self.problem)
            return
        # The first fetch was no reaction to an unknown id, so it starts no cool-down.
        if not self._keys and usable:
            self._tried_at = float("-inf")
        self._keys, self._fetched_at, self.problem = usable, time.monotonic(), ""
        if not usable:
            self.problem = "it publishes no signing key"

    def _matching(self, key_id: object) -> list[dict[str, Any]]:
        return [key for key in self._keys if key_id is None or key.get("kid") == key_id]


def usable_key(jwk: dict[str, Any], algorithm: str) -> jwt.PyJWK | None:
    """None for a key of another type, or one that names another algorithm."""
    try:
        return jwt.PyJWK(jwk, algorithm) if jwk.get("alg", algorithm) == algorithm else None
    except (jwt.PyJWTError, ValueError, TypeError):
        return None
