"""How an OAuth client finds out where to sign in (RFC 9728). Nothing in it comes from the request's headers."""

from urllib.parse import urlsplit

from devicegate.settings import Settings
from devicegate_edge.jsonrpc import encode

WELL_KNOWN = "/.well-known/oauth-protected-resource"


class Discovery:
    def __init__(self, settings: Settings, endpoints: tuple[str, ...]) -> None:
        base = (settings.public_url or "").rstrip("/")
        parts = urlsplit(base)
        self._origin, self._prefix = f"{parts.scheme}://{parts.netloc}", parts.path
        self._endpoints = endpoints
        issuers = [issuer.issuer[0] for issuer in settings.auth.oauth]
        assistant = ["assistant:use"] * any(tenant.mobilerun.api_key_env for tenant in settings.tenants.values())
        self._scopes = [*settings.auth.default_scopes, *assistant]
        described = {"authorization_servers": issuers, "scopes_supported": self._scopes}
        described |= {"bearer_methods_supported": ["header"]}
        # Without an issuer nothing is advertised, so that a client with a static key is not sent to sign in.
        self.documents = {
            WELL_KNOWN + prefix + path: encode({"resource": base + path, "resource_name": "devicegate", **described})
            for path in ("", *endpoints)
            for prefix in ("", self._prefix)
            if base and issuers
        }

    def challenge(self, path: str, had_credential: bool) -> str:
        fields = {"realm": "devicegate"} | ({"error": "invalid_token"} if had_credential else {})
        if self.documents:
            resource = self._prefix + (path if path in self._endpoints else "")
            fields |= {"resource_metadata": self._origin + WELL_KNOWN + resource, "scope": " ".join(self._scopes)}
        return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
