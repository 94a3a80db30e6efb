"""API keys and the session tokens made from them."""

import hmac
import secrets

import msgspec

from devicegate import apikeys
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate.settings import Auth
from devicegate.store import Delete, Put, Store
from devicegate.store.transaction import read


class Key(msgspec.Struct, frozen=True, gc=False):
    id: str
    hash: str
    tenant: str
    subject: str
    kind: str
    scopes: tuple[str, ...]
    roles: tuple[str, ...]
    expires_at_ms: int = 0
    name: str = ""
    # After a rotation, the old secret works until then.
    previous_hash: str = ""
    previous_until_ms: int = 0

    def opened_by(self, secret_hash: str) -> "Key | None":
        """The key as the holder of that secret has it."""
        if hmac.compare_digest(secret_hash, self.hash):
            return self
        if not hmac.compare_digest(secret_hash, self.previous_hash):
            return None
        ends = min(self.previous_until_ms, self.expires_at_ms or self.previous_until_ms)
        return msgspec.structs.replace(self, hash=secret_hash, expires_at_ms=ends)

    def identity(self) -> Identity:
        return Identity(
            tenant=self.tenant,
            subject=self.subject,
            scopes=self.scopes,
            roles=self.roles,
            kind=self.kind,
            method="apiKey",
            key_id=self.id,
            expires_at_ms=self.expires_at_ms,
        )


def token_identity(token: Key, key: Key | None) -> Identity | None:
    """A token is a copy of its key as it was. It keeps only what the key still has, and ends with it."""
    key = key.opened_by(token.hash) if key else None
    if key is None or (key.tenant, key.subject) != (token.tenant, token.subject):
        return None
    identity = msgspec.structs.replace(
        token,
        scopes=tuple(scope for scope in token.scopes if scope in key.scopes),
        roles=tuple(role for role in token.roles if role in key.roles),
        expires_at_ms=min(token.expires_at_ms, key.expires_at_ms or token.expires_at_ms),
    ).identity()
    identity.method = "sessionToken"
    return identity


class Keys:
    def __init__(self, auth: Auth, store: Store) -> None:
        self._store = store
        self._token_ttl_ms = auth.session_ttl_ms
        self.configured = {
            key.id: Key(
                key.id,
                key.hash or apikeys.digest(key.secret),
                key.tenant,
                key.subject,
                key.kind,
                key.scopes,
                key.roles,
                max(1, round(key.expires_at.timestamp() * 1000)) if key.expires_at else 0,
                key.name,
            )
            for key in auth.api_keys
        }

    async def find(self, key_id: str) -> Key | None:
        return self.configured.get(key_id) or await read(self._store, key_record(key_id), Key)

    async def verify_key(self, credential: str) -> Key:
        readings = apikeys.readings(credential)
        # The ids in the store hold no underscore, so only the first reading can be one of them.
        for key_id, secret in [each for each in readings if each[0] in self.configured] + readings[:1]:
            # Hashed before the look-up, so that an unknown id costs what a wrong secret does.
            presented = apikeys.digest(secret)
            key = await self.find(key_id)
            if key and (opened := key.opened_by(presented)):
                return opened
        raise Refusal("unauthenticated", "The API key is not valid. Check it, or ask the operator for a new one.")

    async def verify_token(self, credential: str) -> Identity:
        if stored := await self._store.get(_token_record(credential)):
            token = msgspec.json.decode(stored, type=Key)
            if identity := token_identity(token, await self.find(token.id)):
                return identity
        raise Refusal("unauthenticated", "The session token is unknown, expired or revoked. Call auth_login again.")

    async def issue_token(self, key: Key, now_ms: int) -> tuple[str, Identity]:
        ends = min(now_ms + self._token_ttl_ms, key.expires_at_ms or now_ms + self._token_ttl_ms)
        record = msgspec.structs.replace(key, expires_at_ms=ends, previous_hash="")
        token = "st_" + secrets.token_urlsafe(32)
        await self._store.commit([Put(_token_record(token), msgspec.json.encode(record), max(1, ends - now_ms))])
        identity = token_identity(record, key)
        assert identity is not None
        return token, identity

    async def revoke_token(self, token: str, only_of_tenant: str = "") -> None:
        record = await read(self._store, _token_record(token), Key)
        if record and only_of_tenant in ("", record.tenant):
            await self._store.commit([Delete(_token_record(token))], replicated=True)


def key_record(key_id: str) -> str:
    return f"key/{key_id}"


def _token_record(token: str) -> str:
    return f"token/{apikeys.digest(token)}"
