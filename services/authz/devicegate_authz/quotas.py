"""Quotas: named holds, counted per subject and per tenant."""

from urllib.parse import quote, unquote

from devicegate.access import owner_key
from devicegate.authz.v1.authz_pb2 import Hold as HoldName
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate.settings import Settings
from devicegate.store import Add, Expect, Hold, Put, Remove, Room, Step, Store

_RELEASED_MS = 15 * 60 * 1000


class Quotas:
    """`holder` names the service that takes a hold. It is part of the hold's name, so no other can release it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def reserve(self, settings: Settings, holder: str, hold: HoldName, owner: Identity, ttl_ms: int) -> None:
        tenant = settings.tenants.get(owner.tenant)
        if tenant is None:
            raise Refusal("not_found", "The owner's tenant does not exist.")
        member, of_subject, of_tenant = _names(holder, hold, owner)
        limits = {of_subject: settings.auth.quota(hold.resource), of_tenant: tenant.quota(hold.resource)}
        # Holds are kept even without a limit, so that one set later counts what is already held.
        steps: list[Step] = [Room(name, member, limit) for name, limit in limits.items() if limit]
        steps += [Hold(name, member, ttl_ms) for name in limits]
        steps += [] if ttl_ms else [Add(_lasting(hold.resource), member, 0)]
        full = await self._store.commit([Expect(f"released/{member}", None), *steps], replicated=True)
        if isinstance(full, Expect):
            raise Refusal("unavailable", "The quota hold was given up before it was taken. Try again.")
        if isinstance(full, Room):
            whose = "You are" if full.name == of_subject else f"The tenant '{owner.tenant}' is"
            raise Refusal(
                "quota_exceeded",
                f"{whose} at the limit of {full.limit} {hold.resource} at once. Try again when one has ended.",
            )

    async def release(self, holder: str, hold: HoldName, owner: Identity, for_good: bool = False) -> None:
        """`for_good` is for holds that never lapse: a reservation that timed out must not land after its release."""
        member, *sets = _names(holder, hold, owner)
        mark = [Put(f"released/{member}", b"1", _RELEASED_MS)] if for_good else []
        await self._store.commit(
            [*mark, *(Remove(name, member) for name in (*sets, _lasting(hold.resource)))], replicated=True
        )

    async def lasting(self, resource: str) -> dict[str, Identity]:
        """The owners of the holds that never lapse, by name."""
        owners = {}
        for member, _ in await self._store.members(_lasting(resource)):
            _, owner, name = member.split(" ", 2)
            tenant, issuer, subject = map(unquote, owner.split("/"))
            owners[name] = Identity(tenant=tenant, issuer=issuer, subject=subject)
        return owners


def _lasting(resource: str) -> str:
    return f"lasting/{quote(resource, safe='')}"


def _names(holder: str, hold: HoldName, owner: Identity) -> tuple[str, str, str]:
    if not (0 < len(hold.name) <= 256 and 0 < len(hold.resource) <= 128 and 0 < len(owner.subject) <= 1024):
        raise Refusal("invalid_argument", "A hold needs a resource (to 128 characters), a name (to 256) and an owner.")
    if max(len(owner.tenant), len(owner.issuer)) > 2048:
        raise Refusal("invalid_argument", "The owner's tenant and issuer hold at most 2048 characters.")
    subject = owner_key(owner.tenant, owner.issuer, owner.subject)
    prefix = f"holds/{quote(hold.resource, safe='')}"
    return f"{holder} {subject} {hold.name}", f"{prefix}/{subject}", f"{prefix}/{quote(owner.tenant, safe='')}"
