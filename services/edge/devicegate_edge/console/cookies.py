"""The console's cookies, and the rule that keeps other sites from using them."""

from aiohttp import web

from devicegate.refusal import Refusal
from devicegate.settings import Settings

SESSION, LOGIN = "devicegate", "devicegate-login"
# Browsers drop a cookie of over 4,096 bytes without a word.
_MAX_VALUE_CHARS = 3900


def _secure(settings: Settings) -> bool:
    return (settings.public_url or "").lower().startswith("https:")


def _full_name(name: str, settings: Settings) -> str:
    """The prefix keeps a neighbouring host from planting a cookie of its own."""
    return f"__Host-{name}" if _secure(settings) else name


def read_cookie(request: web.BaseRequest, name: str, settings: Settings) -> str:
    return request.cookies.get(_full_name(name, settings), "").encode(errors="replace").decode()


def set_cookie(response: web.StreamResponse, name: str, value: str, seconds: int, settings: Settings) -> None:
    """Only the sign-in cookie must come along when the issuer sends the browser back."""
    if len(value) > _MAX_VALUE_CHARS:
        raise Refusal("too_large", "The issuer's token is too large for a cookie. Have it put fewer claims in.")
    response.set_cookie(
        _full_name(name, settings),
        value,
        max_age=seconds,
        httponly=True,
        secure=_secure(settings) or None,
        samesite="Lax" if name == LOGIN else "Strict",
    )


def is_from_console(request: web.BaseRequest) -> bool:
    """Another origin cannot add this header to a request with cookies: our CORS answers never allow credentials."""
    headers = request.headers
    return "X-Devicegate-Console" in headers and headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"


def console_credential(request: web.BaseRequest, settings: Settings) -> str:
    return read_cookie(request, SESSION, settings) if is_from_console(request) else ""
