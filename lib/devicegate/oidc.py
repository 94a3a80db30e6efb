"""Asking an OAuth issuer about itself."""

from typing import Any

import aiohttp
import msgspec

from devicegate.downloads import read_capped
from devicegate.limits import MIB
from devicegate.settings import Issuer


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=3), trust_env=True)


async def discover(http: aiohttp.ClientSession, issuer: Issuer) -> dict[str, Any]:
    """OpenID Connect's document, or else RFC 8414's."""
    base = issuer.issuer[0].rstrip("/")
    origin = "/".join(base.split("/")[:3])
    try:
        document = await get_json(http, f"{base}/.well-known/openid-configuration")
    except aiohttp.ClientResponseError:
        document = await get_json(http, f"{origin}/.well-known/oauth-authorization-server{base[len(origin) :]}")
    if document.get("issuer") not in issuer.issuer:
        raise ValueError(f"it calls itself {document.get('issuer')!r}, and the setting must match exactly")
    return document


async def get_json(http: aiohttp.ClientSession, url: str) -> dict[str, Any]:
    async with http.get(url) as response:
        return await read_json(response)


async def read_json(response: aiohttp.ClientResponse) -> dict[str, Any]:
    response.raise_for_status()
    return msgspec.json.decode(await read_capped(response, MIB), type=dict[str, Any])
