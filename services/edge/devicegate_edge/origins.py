"""Which web pages may call. A request without `Origin` is not from a page, and always may."""

from urllib.parse import urlsplit

from devicegate.network import is_loopback
from devicegate.settings import Settings


def _origin(url: str) -> tuple[str, str, int] | None:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or "", parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        return None


def is_allowed(origin: str, settings: Settings) -> bool:
    """Never judged by the `Host` header, which a rebinding page controls as well."""
    given = _origin(origin)
    if given is None or not origin.isascii():
        return False
    return is_loopback(given[1]) or given in map(_origin, (settings.public_url or "", *settings.allowed_origins))


def cors_headers(origin: str, requested_headers: str) -> dict[str, str]:
    """Cookies are never allowed across origins: a page must hold a credential of its own."""
    return {
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Allow-Methods": "GET, POST",
        "Access-Control-Allow-Headers": requested_headers if requested_headers.isascii() else "",
        "Access-Control-Expose-Headers": "WWW-Authenticate, X-Request-Id, Mcp-Session-Id",
        "Vary": "Origin",
    }
