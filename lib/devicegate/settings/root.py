"""The whole settings file, and the checks that span its sections."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from devicegate.refusal import did_you_mean
from devicegate.settings.auth import Auth
from devicegate.settings.farm import Sessions, Tenant, Worker
from devicegate.settings.values import HttpUrl, Name, OneOrMany, Section, Words


class Tls(Section):
    cert_file: Path = Field(description="This service's certificate, shown as server and as client.")
    key_file: Path = Field(description="Its private key.")
    ca_file: Path = Field(description="The authority that signed the other services' certificates.")
    require_client_cert: bool = Field(False, description="Mutual TLS: callers need a certificate from that authority.")


class Grpc(Section):
    authz: Words = Field(("127.0.0.1:50051",), description="AuthZ as `host:port`. Every address of a name is used.")
    broker: Words = Field(("127.0.0.1:50052",), description="The Broker, likewise.")
    tls: Tls | None = Field(None, description="Needed off loopback, unless `mesh` is set.")
    mesh: bool = Field(False, description="A service mesh encrypts this traffic, so plain gRPC is allowed.")

    @field_validator("authz", "broker")
    @classmethod
    def _addresses(cls, addresses: tuple[str, ...]) -> tuple[str, ...]:
        if not addresses or not all(":" in address and address.rpartition(":")[2].isdecimal() for address in addresses):
            raise ValueError("must be host:port")
        return addresses


class Mobilerun(Section):
    base_url: HttpUrl = Field("https://api.mobilerun.ai/v1", description="Mobilerun's REST API.")


class Settings(Section):
    public_url: HttpUrl | None = Field(None, description="The address at which clients reach the edge.")
    allowed_origins: Annotated[tuple[HttpUrl, ...], OneOrMany] = Field(
        (), description="Web origins that may call, besides `publicUrl` and loopback."
    )
    store: str | None = Field(
        None,
        repr=False,
        description="Valkey or Redis: `redis://`, `rediss://` or `redis+sentinel://`. Left out, SQLite.",
    )
    max_calls: PositiveInt = Field(
        20_000, le=30_000, description="Calls in flight on one edge. A tenant gets at most half."
    )
    auth: Auth = Field(default_factory=Auth)
    sessions: Sessions = Field(default_factory=Sessions)
    mobilerun: Mobilerun = Field(default_factory=Mobilerun)
    tenants: dict[Name, Tenant] = Field({}, validate_default=True)
    workers: tuple[Worker, ...] = ()
    grpc: Grpc = Field(default_factory=Grpc)

    @field_validator("store")
    @classmethod
    def _store_url(cls, url: str | None) -> str | None:
        if not url:
            return None
        scheme, _, rest = url.partition("://")
        host = r"(?:\[[0-9a-fA-F:]+\]|[\w.-]+)(?::\d{1,5})?"
        places = rf"{host}(?:, ?{host})*/[\w.-]+" if scheme.lower().endswith("+sentinel") else host
        if not re.fullmatch(r"(?i)(redis|valkey)s?(\+sentinel)?", scheme) or not re.fullmatch(
            rf"(?:[^/?#]*@)?{places}(?:/\d*)?(?:\?.*)?", rest
        ):
            raise ValueError("must be redis://host:6379/0, rediss://… or redis+sentinel://host:26379,host:26379/name/0")
        return f"{scheme.lower()}://{rest}"

    @field_validator("tenants")
    @classmethod
    def _with_default_tenant(cls, tenants: dict[str, Tenant]) -> dict[str, Tenant]:
        default = tenants.get("default", Tenant())
        pools = tuple(dict.fromkeys(("default", *default.pools)))
        return {**tenants, "default": default.model_copy(update={"pools": pools})}

    @model_validator(mode="after")
    def _references_hold(self) -> Self:
        devices = [(worker, device) for worker in self.workers for device in worker.devices]
        _unique("auth.apiKeys: the id", (key.id for key in self.auth.api_keys))
        _unique("auth.oauth: the issuer", (name for issuer in self.auth.oauth for name in issuer.issuer))
        _unique("workers: the name", (worker.name for worker in self.workers))
        _unique("workers: the device name", (device.name.lower() for _, device in devices))
        _unique(
            "workers: on one worker, the udid",
            (f"{udid} ({worker.name})" for worker, device in devices if (udid := _udid(device.capabilities))),
        )
        for index, key in enumerate(self.auth.api_keys):
            self._known_tenant(f"auth.apiKeys[{index}].tenant", key.tenant)
        for index, issuer in enumerate(self.auth.oauth):
            for tenant in issuer.tenants or (issuer.tenant or "default",):
                self._known_tenant(f"auth.oauth[{index}]", tenant)
        for index, worker in enumerate(self.workers):
            if len(worker.devices) > 1 and not all(device.capabilities for device in worker.devices):
                raise ValueError(
                    f"workers[{index}].devices: each needs capabilities that single it out, such as appium:udid, "
                    "or two sessions could get the same phone"
                )
        return self

    def _known_tenant(self, path: str, name: str) -> None:
        if name not in self.tenants:
            raise ValueError(f"{path}: '{name}' is not under tenants.{did_you_mean(name, self.tenants)}")

    def warnings(self) -> list[str]:
        """What is allowed but probably not meant."""
        found = []
        if not self.auth.api_keys and not self.auth.oauth:
            found.append("No API key or OAuth issuer is configured, so every call is denied. Try `devicegate keygen`.")
        found += [
            f"auth.apiKeys: the key '{key.id}' expired on {key.expires_at.date()}."
            for key in self.auth.api_keys
            if key.expires_at and key.expires_at < datetime.now(UTC)
        ]
        pools = {device.pool or worker.pool for worker in self.workers for device in worker.devices}
        pools |= {worker.pool for worker in self.workers if not worker.devices}
        for name, tenant in self.tenants.items():
            found += [
                f"tenants.{name}.pools: no device is in the pool '{pool}'.{did_you_mean(pool, pools)}"
                for pool in tenant.pools
                if pool not in pools and (name, pool) != ("default", "default")
            ]
        return found


def _udid(capabilities: dict[str, Any]) -> Any:
    return capabilities.get("appium:udid") or capabilities.get("udid")


def _unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{what} '{name}' is used {count} times")
