"""Settings that say who may call, and how much."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from devicegate.apikeys import KEY_ID, digest
from devicegate.settings.values import HttpUrl, Lower, Moment, Name, OneOrMany, RateLimit, Section, Words

Algorithm = Annotated[
    Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"],
    BeforeValidator(lambda name: str(name).strip().upper().replace("EDDSA", "EdDSA")),
]
Texts = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], OneOrMany]


class ApiKey(Section):
    id: str = Field(description="The middle of `ak_<id>_<secret>`.")
    hash: Annotated[str, Lower] = Field("", description="SHA-256 of the secret, in hex.")
    secret: str = Field("", repr=False, description="The secret itself, in place of `hash`.")
    subject: str = Field(min_length=1, max_length=256, description="Who holds the key.")
    tenant: Name = Field("default", description="The holder's tenant.")
    kind: Annotated[Literal["service", "user"], Lower] = Field("service", description="`service` or `user`.")
    name: str = Field("", description="A label for people.")
    scopes: Words = Field((), description="What the key may do.")
    roles: Words = Field((), description="`admin`, `operator`.")
    expires_at: Moment | None = Field(None, description="An ISO date, or Unix time in seconds or milliseconds.")

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if not KEY_ID.fullmatch(self.id):
            raise ValueError("id must be 1 to 64 letters, digits, dots, dashes or underscores")
        if not self.hash and not self.secret:
            raise ValueError("needs hash or secret; `devicegate keygen` makes a record")
        if self.hash and not re.fullmatch(r"[0-9a-f]{64}", self.hash):
            raise ValueError("hash must be the 64 hex digits of SHA-256(secret)")
        if self.hash and self.secret and digest(self.secret) != self.hash:
            raise ValueError("hash and secret disagree; keep one")
        return self


class Issuer(Section):
    issuer: Texts = Field(min_length=1, description="The `iss` claim, exactly. A list gives one issuer's spellings.")
    audience: Texts = Field(min_length=1, description="The `aud` claim must hold one of these.")
    jwks_uri: HttpUrl | None = Field(None, description="Left out, it is found by discovery.")
    algorithms: Annotated[tuple[Algorithm, ...], OneOrMany] = Field(
        ("RS256", "PS256", "ES256", "EdDSA"), min_length=1, description="Signatures to accept."
    )
    scope_claim: Texts = Field(("scope", "scp"), description="Claims that hold scopes: a name or a dotted path.")
    roles_claim: Texts = Field(("roles",), description="Claims that hold roles: a name or a dotted path.")
    tenant: Name | None = Field(None, description="The tenant of all its callers. Left out, `default`.")
    tenant_claim: str | None = Field(None, description="The claim that names the tenant, in place of `tenant`.")
    tenants: Annotated[tuple[Name, ...], OneOrMany] = Field((), description="The tenants that the claim may name.")
    allow_operator: bool = Field(False, description="Whether it may grant the role `operator`.")
    client_id: str | None = Field(None, description="The console's client at this issuer. Needs `publicUrl`.")
    client_secret_env: str | None = Field(None, description="The edge's variable that holds that client's secret.")
    console_scopes: Words = Field(
        ("openid", "appium:use", "assistant:approve"), description="What the console asks the issuer for."
    )

    @model_validator(mode="after")
    def _placed(self) -> Self:
        if bool(self.tenant_claim) != bool(self.tenants) or (self.tenant and self.tenant_claim):
            raise ValueError("give either tenant, or tenantClaim together with the tenants that it may name")
        if not self.jwks_uri and not self.issuer[0].startswith(("https://", "http://")):
            raise ValueError("issuer is not a URL, so jwksUri is needed")
        return self


class Limits(Section):
    """Limits that exist both per subject (under `auth`) and per tenant. Zero means no limit."""

    rate_limit: RateLimit = Field(None, description="Calls per window: `120/60000` or `120/1m`.")
    max_sessions: NonNegativeInt = Field(0, description="Device sessions at once, queued ones included.")
    max_turns: NonNegativeInt = Field(0, description="Assistant turns at once.")
    quotas: dict[Name, NonNegativeInt] = Field({}, description="Holds at once, by resource, for other services.")

    def quota(self, resource: str) -> int:
        return {"sessions": self.max_sessions, "turns": self.max_turns}.get(resource, self.quotas.get(resource, 0))


class Auth(Limits):
    api_keys: Annotated[tuple[ApiKey, ...], OneOrMany] = Field((), description="Keys that the gateway accepts.")
    oauth: Annotated[tuple[Issuer, ...], OneOrMany] = Field((), description="Issuers whose JWTs it accepts.")
    tool_scopes: dict[str, Words] = Field({}, description="Scopes for a `tool` or a `tool:action`. All are needed.")
    default_scopes: Words = Field(("appium:use",), description="Scopes for the device tools that are not named there.")
    admin_role: str = Field("admin", min_length=1, description="The role that passes scope checks.")
    session_ttl_ms: PositiveInt = Field(3_600_000, le=10**12, description="How long a session token lasts.")
    credential_arg: str = Field("authToken", min_length=1, description="The argument that may carry the credential.")
    gateway_header: Annotated[str, Lower] = Field(
        "authorization", pattern=r"^[a-z0-9_-]+$", description="The header that carries the credential."
    )
    public_tools: Words = Field(("auth_login",), description="Tools that need no credential with `--httpStream`.")
    enforce_ownership: bool = Field(True, description="Off, a tenant's subjects share their sessions.")
    session_id_args: Words = Field((), description="Further arguments that carry a session id.")
    session_tools: Words = Field((), description="Further appium-mcp tools that create a session.")
    audit: bool = Field(True, description="Write a JSON line to standard error for every decision.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for tool in self.public_tools:
            if _DEVICE_TOOL.fullmatch(tool) or tool in self.session_tools:
                raise ValueError(f"publicTools cannot open {tool}: it needs to know who is calling")
        return self


# appium-mcp's tools, but for those that only hand out text.
_DEVICE_TOOL = re.compile(
    r"assistant|select_device|generate_locators|prepare_ios_simulator"
    r"|appium_(?!(?:generate_tests|documentation_query|skills)$).*",
    re.IGNORECASE,
)
