"""Keys that are made, rotated and revoked while the gateway runs."""

import secrets
import time
from typing import Any

from msgspec.structs import replace

from devicegate import apikeys
from devicegate.access import OPERATOR, require_manager
from devicegate.common.v1.common_pb2 import Identity
from devicegate.durations import iso_time
from devicegate.refusal import Refusal, did_you_mean, quoted
from devicegate.store import Add, Delete, Remove, Store
from devicegate.store.transaction import Transaction, read_many, transact
from devicegate_authz.decider import Decider
from devicegate_authz.keys import Key, key_record
from devicegate_authz.last_use import last_use_record

Json = dict[str, Any]

_DEFAULT_OVERLAP_SECONDS = 3600
_PAGE = 5000


def _listing(tenant: str) -> str:
    return f"keys/{tenant}"


class KeyAdmin:
    """One request by an admin, in their own tenant, or by an operator, in any."""

    def __init__(self, decider: Decider, store: Store, caller: Identity) -> None:
        require_manager(caller, decider.settings.auth)
        self._decider = decider
        self._store = store
        self._caller = caller
        self._operator = OPERATOR in caller.roles

    async def run(self, name: str, given: Json) -> Json:
        match name:
            case "keys.create":
                return await self._create(given)
            case "keys.list":
                return await self._list(given.get("tenant"), given.get("offset", 0))
            case "keys.rotate":
                return await self._rotate(given["id"].strip(), given.get("overlapSeconds", _DEFAULT_OVERLAP_SECONDS))
            case "keys.revoke":
                return await self._revoke(given["id"].strip())
        raise Refusal("unsupported", "This AuthZ service does not have that operation.")

    async def _create(self, given: Json) -> Json:
        secret, now_ms = apikeys.new_secret(), round(time.time() * 1000)
        key_id, subject = given.get("id", "").strip() or secrets.token_hex(6), given["subject"].strip()
        if not apikeys.KEY_ID.fullmatch(key_id) or "_" in key_id or not subject:
            raise Refusal(
                "invalid_argument", "A key needs a subject, and its id holds only letters, digits, dots and dashes."
            )
        ends = [now_ms + 1000 * given["expiresInSeconds"]] if "expiresInSeconds" in given else []
        ends += filter(None, [await self._own_key_ends()])
        key = Key(
            key_id,
            apikeys.digest(secret),
            self._tenant(given.get("tenant")),
            subject,
            given.get("kind", "service"),
            _names(given.get("scopes", ["appium:use"])),
            _names(given.get("roles", [])),
            min(ends, default=0),
            given.get("name", "").strip(),
        )
        await self._require_within_own_rights(key)

        async def body(transaction: Transaction) -> None:
            if key_id in self._decider.keys.configured or await transaction.read_raw(key_record(key_id)):
                raise Refusal("conflict", f"The id {quoted(key_id)} is taken. Choose another, or leave it out.")
            transaction.put(key_record(key_id), key)
            transaction.do(Add(_listing(key.tenant), key_id, now_ms), Delete(last_use_record(key_id)))
            transaction.replicated = True

        await transact(self._store, body)
        return self._shown(key) | {"key": apikeys.format_key(key_id, secret)}

    async def _list(self, tenant: str | None, offset: int) -> Json:
        """A page at a time, because checks wait while this runs."""
        everywhere = self._operator and not tenant
        tenants = set(self._decider.settings.tenants) if everywhere else {self._tenant(tenant)}
        ids = [member for name in sorted(tenants) for member, _ in await self._store.members(_listing(name))]
        keys = [key for key in self._decider.keys.configured.values() if key.tenant in tenants]
        end, total = offset + _PAGE, len(keys) + len(ids)
        keys, ids = keys[offset:end], ids[max(offset - len(keys), 0) : max(end - len(keys), 0)]
        keys += filter(None, await read_many(self._store, list(map(key_record, ids)), Key))
        uses = await read_many(self._store, [last_use_record(key.id) for key in keys], float)
        return {
            "keys": [self._shown(k) | {"lastUsedAt": at and iso_time(at)} for k, at in zip(keys, uses, strict=True)],
            "nextOffset": end if end < total else None,
        }

    async def _rotate(self, key_id: str, overlap_seconds: int) -> Json:
        """Only the secret that is being replaced gets the overlap. One from before that ends now."""
        secret, until_ms = apikeys.new_secret(), round((time.time() + overlap_seconds) * 1000)

        async def body(transaction: Transaction) -> Key:
            old = await self._managed(transaction, key_id)
            # Whoever rotates a key gets its secret, so it must not last longer than their own.
            await self._require_within_own_rights(old, lifetime=True)
            key = replace(old, hash=apikeys.digest(secret), previous_hash=old.hash, previous_until_ms=until_ms)
            transaction.put(key_record(key_id), key)
            return key

        key = await transact(self._store, body)
        return self._shown(key) | {
            "key": apikeys.format_key(key_id, secret),
            "oldSecretEndsAt": iso_time(until_ms / 1000),
        }

    async def _revoke(self, key_id: str) -> Json:
        async def body(transaction: Transaction) -> None:
            key = await self._managed(transaction, key_id)
            if OPERATOR in key.roles and not self._operator:
                raise Refusal("insufficient_scope", "Only an operator can revoke an operator's key.")
            transaction.do(
                Delete(key_record(key_id)), Delete(last_use_record(key_id)), Remove(_listing(key.tenant), key_id)
            )

        await transact(self._store, body)
        return {"id": key_id, "revoked": True}

    async def _managed(self, transaction: Transaction, key_id: str) -> Key:
        configured = self._decider.keys.configured.get(key_id)
        key = configured or await transaction.read(key_record(key_id), Key)
        if key is None or not (self._operator or key.tenant == self._caller.tenant):
            raise Refusal("not_found", f"You manage no key {quoted(key_id)}.")
        if configured:
            raise Refusal(
                "conflict", "That key is in the settings. Change or remove it there; they are reloaded by themselves."
            )
        transaction.replicated = True
        return key

    def _tenant(self, named: str | None) -> str:
        tenant, tenants = (named or "").strip() or self._caller.tenant, self._decider.settings.tenants
        if tenant != self._caller.tenant and not self._operator:
            raise Refusal("insufficient_scope", "An admin manages keys only in their own tenant.")
        if tenant not in tenants:
            raise Refusal("not_found", f"There is no tenant {quoted(tenant)}.{did_you_mean(tenant, tenants)}")
        return tenant

    async def _require_within_own_rights(self, key: Key, lifetime: bool = False) -> None:
        if self._operator:
            return
        beyond = self._decider.rules.missing(self._caller, key.scopes)
        beyond += [role for role in key.roles if role not in self._caller.roles]
        if lifetime and (ends := await self._own_key_ends()) and not 0 < key.expires_at_ms <= ends:
            beyond.append("a later expiry")
        if beyond:
            raise Refusal("insufficient_scope", f"That key would outrank your own: it has {', '.join(beyond)}.")

    async def _own_key_ends(self) -> int:
        if self._operator or not self._caller.key_id:
            return 0
        own = await self._decider.keys.find(self._caller.key_id)
        # A cached identity outlives its key for a moment, and must not make a key without an end in that time.
        if own is None:
            raise Refusal("unauthenticated", "Your own key has been revoked.")
        return own.expires_at_ms

    def _shown(self, key: Key) -> Json:
        return {
            "id": key.id,
            "tenant": key.tenant,
            "subject": key.subject,
            "name": key.name,
            "kind": key.kind,
            "scopes": key.scopes,
            "roles": key.roles,
            "expiresAt": iso_time(key.expires_at_ms / 1000) if key.expires_at_ms else None,
            "source": "settings" if key.id in self._decider.keys.configured else "store",
        }


def _names(given: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for each in given for name in each.replace(",", " ").split()))
