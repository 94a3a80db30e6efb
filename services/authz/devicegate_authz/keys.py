"""API keys and the session tokens made from them."""

import hmac
import secrets

import msgspec

from devicegate import apikeys
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate.settings import Auth
from devicegate.store import Delete, Put, Store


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
    if key is None or (key.hash, key.tenant, key.subject) != (token.hash, token.tenant, token.subject):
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
        self._configured = {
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
        return self._configured.get(key_id)

    async def verify_key(self, credential: str) -> Key:
        for key_id, secret in apikeys.readings(credential):
            # Hashed before the look-up, so that an unknown id costs what a wrong secret does.
            presented = apikeys.digest(secret)
            key = await self.find(key_id)
            if hmac.compare_digest(presented, key.hash if key else "0" * 64) and key:
                return key
        raise Refusal("unauthenticated", "The API key is not valid. Check it, or ask the operator for a new one.")

    async def verify_token(self, credential: str) -> Identity:
        if stored := await self._store.get(_token_record(credential)):
            token = msgspec.json.decode(stored, type=Key)
            if identity := token_identity(token, await self.find(token.id)):
                return identity
        raise Refusal("unauthenticated", "The session token is unknown, expired or revoked. Call auth_login again.")

    async def issue_token(self, key: Key, now_ms: int) -> tuple[str, Identity]:
        ends = min(now_ms + self._token_ttl_ms, key.expires_at_ms or now_ms + self._token_ttl_ms)
        record = msgspec.structs.replace(key, expires_at_ms=ends)
        token = "st_" + secrets.token_urlsafe(32)
        await self._store.commit([Put(_token_record(token), msgspec.json.encode(record), max(1, ends - now_ms))])
        identity = token_identity(record, key)
        assert identity is not None
        return token, identity

    async def revoke_token(self, token: str) -> None:
        await self._store.commit([Delete(_token_record(token))], replicated=True)


def _token_record(token: str) -> str:
    return f"token/{apikeys.digest(token)}"
