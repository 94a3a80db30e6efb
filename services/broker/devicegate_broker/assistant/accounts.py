"""Which Mobilerun account each tenant has, and what its profile allows."""

import aiohttp

from devicegate.refusal import Refusal
from devicegate.settings import Settings
from devicegate.settings.environment import secret_from
from devicegate_broker.assistant.account import Account

READING = ("list_sessions", "get_messages")


class Accounts:
    def __init__(self, settings: Settings) -> None:
        # A missing key must stop the start before there is a session to close.
        self.keys(settings)
        # A send that met a closing idle connection would have an unknown fate, so none stays idle for long.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3)
        self._http = aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())
        self._by_key: dict[tuple[str, str], Account] = {}
        self.configure(settings)

    @staticmethod
    def keys(settings: Settings) -> dict[str, tuple[str, str]]:
        base = settings.mobilerun.base_url
        return {
            name: (base, secret_from(tenant.mobilerun.api_key_env, f"tenants.{name}.mobilerun.apiKeyEnv"))
            for name, tenant in settings.tenants.items()
            if tenant.mobilerun.api_key_env
        }

    def configure(self, settings: Settings) -> None:
        keys = self.keys(settings)
        self._by_key = {key: self._by_key.get(key) or Account(self._http, *key) for key in keys.values()}
        self.by_tenant = {name: self._by_key[key] for name, key in keys.items()}
        self.settings = settings

    def of(self, tenant: str) -> Account:
        if tenant not in self.by_tenant:
            raise Refusal("unsupported", f"Your tenant has no assistant. The setting is tenants.{tenant}.mobilerun.")
        return self.by_tenant[tenant]

    def require_full_profile(self, tenant: str, operation: str) -> None:
        profile = self.settings.tenants[tenant].mobilerun.profile
        if profile != "full":
            raise Refusal(
                "policy_denied",
                f"{operation} needs the profile full, and your tenant's is {profile}: you can only read conversations. "
                f"Tell the user; the setting is tenants.{tenant}.mobilerun.profile.",
            )

    async def close(self) -> None:
        await self._http.close()
