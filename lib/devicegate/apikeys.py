"""The shape of an API key: `ak_<id>_<secret>`, with SHA-256 of the secret at rest."""

import hashlib
import re
import secrets

KEY_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def new_secret() -> str:
    return secrets.token_urlsafe(24)


def format_key(key_id: str, secret: str) -> str:
    return f"ak_{key_id}_{secret}"


def readings(key: str) -> list[tuple[str, str]]:
    """Each way to cut a key into id and secret. Both may hold underscores, so there can be several."""
    rest = key.removeprefix("ak_")
    return [(rest[:at], rest[at + 1 :]) for at, char in enumerate(rest[:65]) if char == "_" and at]
