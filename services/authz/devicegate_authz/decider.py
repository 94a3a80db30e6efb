"""The decision: who is this, are they within their rate, and may they do it."""

import math
import time
from typing import NamedTuple

from devicegate.access import ScopeRules, owner_key
from devicegate.authz.v1.authz_pb2 import CheckRequest
from devicegate.cache import Cache
from devicegate.common.v1.common_pb2 import Identity
from devicegate.limits import CACHE_SECONDS, MAX_CREDENTIAL_CHARS
from devicegate.refusal import Refusal
from devicegate.settings import Settings
from devicegate.store import Charge, Store
from devicegate.tasks import Batcher
from devicegate_authz.keys import Keys
from devicegate_authz.last_use import LastUse
from devicegate_authz.oauth import Issuers

# For what the store cannot revoke. A key in the settings ends with this Decider, and a JWT with its signing key,
# whose removal we learn of only every few minutes.
_UNREVOKED_SECONDS = 60
_MAX_UINT32 = 2**32 - 1


class Caller(NamedTuple):
    identity: Identity
    # One unit against each of their rate limits.
    charges: tuple[Charge, ...]


class Decider:
    """Made anew for each version of the settings, so nothing cached outlives them."""

    def __init__(self, settings: Settings, store: Store, previous: "Decider | None" = None) -> None:
        self.settings = settings
        self.keys = Keys(settings.auth, store)
        self.issuers: Issuers = Issuers(settings.auth.oauth, previous.issuers if previous else None)
        self.last_use: LastUse = previous.last_use if previous else LastUse(store)
        self.rules = ScopeRules(settings.auth)
        self._charges = Batcher(store.charge)
        self._verified: Cache[str, Caller] = Cache(40_000)
        # Callers without a credential share counters of their own, so that they cannot use up the tenant's.
        anyone = self._caller(Identity(tenant="default", issuer="public", subject="anonymous", method="anonymous"))
        self._anonymous = anyone._replace(charges=tuple(c._replace(key=f"public/{c.key}") for c in anyone.charges))

    async def authenticate(self, credential: str) -> Caller:
        caller = self._verified.get(credential)
        if caller is None:
            caller = await self._verify(credential)
        if 0 < caller.identity.expires_at_ms <= time.time() * 1000:
            raise Refusal("unauthenticated", "The credential has expired. Get a new one.")
        return caller

    async def identify(self, request: CheckRequest) -> Caller:
        if not request.credential and request.action.partition(":")[0].lower() in self.rules.public:
            return self._anonymous
        return await self.authenticate(request.credential)

    async def authorize(self, caller: Caller, request: CheckRequest) -> None:
        """The rate limit comes first, so that denied calls count too."""
        charges = caller.charges
        if request.HasField("cost"):
            charges = tuple(charge._replace(cost=request.cost) for charge in charges if request.cost)
            if any(charge.cost > charge.limit for charge in charges):
                raise Refusal("rate_limited", "The cost is above the whole rate limit, so waiting will not help.")
        if charges and (wait_ms := await self._charges.submit(charges)):
            advice = f"Too many calls; try again in {math.ceil(wait_ms / 1000)} s."
            raise Refusal("rate_limited", advice, min(wait_ms, _MAX_UINT32))
        if missing := self.rules.missing(caller.identity, self.rules.needed(request)):
            scopes = ", ".join(dict.fromkeys(missing))
            raise Refusal(
                "insufficient_scope",
                f"{request.action} needs the scope {scopes}. Ask for a credential with it.",
            )

    def forget(self, credential: str) -> None:
        self._verified.drop(credential)

    async def _verify(self, credential: str) -> Caller:
        if not credential:
            raise Refusal("unauthenticated", "No credential was given. Send an API key, a session token or a JWT.")
        if len(credential) > MAX_CREDENTIAL_CHARS:
            raise Refusal("unauthenticated", "The credential is too long to be one.")
        began, lasts = time.monotonic(), CACHE_SECONDS
        if credential.startswith("ak_"):
            identity = (await self.keys.verify_key(credential)).identity()
            lasts = _UNREVOKED_SECONDS if identity.key_id in self.keys.configured else lasts
        elif credential.startswith("st_"):
            identity = await self.keys.verify_token(credential)
        else:
            identity, lasts = await self.issuers.verify(credential), _UNREVOKED_SECONDS
        caller = self._caller(identity)
        if identity.key_id and not 0 < identity.expires_at_ms <= time.time() * 1000:
            self.last_use.note(identity.key_id)
        self._verified.put(credential, caller, began + lasts)
        return caller

    def _caller(self, identity: Identity) -> Caller:
        tenant = self.settings.tenants.get(identity.tenant)
        if tenant is None:
            raise Refusal("unauthenticated", "The credential's tenant does not exist. Ask the operator.")
        limits = (
            (owner_key(identity.tenant, identity.issuer, identity.subject), self.settings.auth.rate_limit),
            (identity.tenant, tenant.rate_limit),
        )
        # The window is part of the name, so a changed setting is not stuck behind a long old window.
        return Caller(identity, tuple(Charge(f"{rate[1]}/{name}", *rate, 1) for name, rate in limits if rate))
