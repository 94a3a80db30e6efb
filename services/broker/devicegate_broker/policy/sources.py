"""Where a tenant's apps may come from."""

import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from devicegate.refusal import Refusal

_URL = re.compile(r"https?://", re.IGNORECASE)
_DRIVE = re.compile(r"[a-z]:[\\/]", re.IGNORECASE)
# U+FFFD is what escapes that are not UTF-8 decode to, such as an overlong dot.
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ufffd]")

Place = tuple[str, ...]


def _place(location: str) -> Place | None:
    """A location as an origin and path segments, or None if two programs might read it differently.

    The worker gets the caller's own text, because a signed URL must not be rewritten. So whatever would need
    normalising to be understood (dot segments, escaped separators, a login, a backslash) matches nothing.
    """
    if _CONTROL.search(location):
        return None
    if _URL.match(location):
        if re.search(r"[\\\s]", location.partition("?")[0]):
            return None
        try:
            url = urlsplit(location)
            port = {"http": 80, "https": 443}[url.scheme] if url.port is None else url.port
        except (ValueError, KeyError):
            return None
        if "@" in url.netloc or not url.hostname:
            return None
        origin = f"{url.scheme}://{url.hostname}:{port}"
        segments = [unquote(segment) for segment in url.path.split("/")]
        # Servers differ on a second round of decoding, and on `..;`. An escaped slash is fine while no part is `..`.
        hidden = re.split(r"[/\\;]", unicodedata.normalize("NFKC", unquote("/".join(segments))))
    elif _DRIVE.match(location):
        origin, segments = "drive", re.split(r"[\\/]", location.lower())
        hidden = segments
    elif location.startswith("/") and not location.startswith("//"):
        origin, segments = "folder", location.split("/")
        hidden = re.split(r"[\\/]", location)
    else:
        return None
    if any(re.fullmatch(r"\.\.[. ]*", part) or _CONTROL.search(part) for part in hidden):
        return None
    return (origin, *(segment for segment in segments if segment not in ("", ".")))


def is_from(location: str, sources: Sequence[str]) -> bool:
    place = _place(location)
    prefixes = filter(None, map(_place, sources))
    return place is not None and any(place[: len(prefix)] == prefix for prefix in prefixes)


def require_source(what: str, location: object, tenant: str, sources: Sequence[str]) -> str:
    """The location is not repeated in the refusal: it may be a signed URL."""
    if not isinstance(location, str) or not is_from(location.strip(), sources):
        allowed = f"Yours are: {', '.join(sources)}." if sources else "You have none."
        raise Refusal(
            "policy_denied",
            f"{what} is not a plain location inside your app sources. {allowed} "
            f"The operator can add one under tenants.{tenant}.appSources.",
        )
    return location.strip()
