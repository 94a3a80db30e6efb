"""The services that call AuthZ: the gateway's own two, and the user's others."""

import hmac
from typing import NamedTuple

from devicegate.access import AUTHZ_CHECK, OPERATOR, owner_key
from devicegate.refusal import Refusal
from devicegate_authz.decider import Decider


class Client(NamedTuple):
    # Part of the name of each of its quota holds.
    name: str
    internal: bool
    # The one tenant that it gets answers for. Empty for all.
    tenant: str = ""

    def may_ask_about(self, tenant: str) -> bool:
        return not self.tenant or self.tenant == tenant


async def identify_client(credential: str, internal_tokens: dict[str, bytes], decider: Decider) -> Client:
    for name, token in internal_tokens.items():
        if hmac.compare_digest(credential.encode(), token):
            return Client(name, internal=True)
    who = (await decider.authenticate(credential)).identity
    if AUTHZ_CHECK not in who.scopes:
        raise Refusal("insufficient_scope", f"Calling AuthZ needs the scope {AUTHZ_CHECK}.")
    return Client(owner_key(who.tenant, who.issuer, who.subject), False, "" if OPERATOR in who.roles else who.tenant)
