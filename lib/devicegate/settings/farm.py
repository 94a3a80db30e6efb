"""Settings that describe tenants, workers and devices."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from devicegate.settings.auth import Limits
from devicegate.settings.values import Capabilities, HttpUrl, Lower, Name, OneOrMany, Seconds, Section, Words


def _app_source(source: str) -> str:
    if not re.match(r"(?i)https?://[^/?#@]+(/[^?#]*)?$|/|[a-z]:[\\/]", source):
        raise ValueError("must be an http(s) URL without a login or query, or an absolute folder on the worker")
    return source


class Sessions(Section):
    idle_timeout: Seconds = Field(900.0, description="A session without a device call for this long is ended.")
    max_age: Seconds = Field(28800.0, description="A session is ended at this age, once no call is running.")
    queue_timeout: Seconds = Field(300.0, description="A create gives up after this long in the queue.")
    queue_depth: PositiveInt = Field(200, description="Creates that one tenant may have waiting.")
    max_wait: Seconds = Field(50.0, description="How long a create holds its client before `[pending]`. At most 50s.")
    create_timeout: Seconds = Field(300.0, description="How long a worker may take to start a session.")
    command_timeout: Seconds = Field(1800.0, description="How long a worker may take over one device command.")
    health_interval: Seconds = Field(5.0, description="Time between checks of a worker. Six misses end its sessions.")
    set_aside: Seconds = Field(
        60.0, description="How long a failing device rests at first. It doubles, up to 32 times."
    )
    allow_capabilities: Words = Field((), description="Capabilities that callers may set, beyond the built-in list.")

    @model_validator(mode="after")
    def _within_client_patience(self) -> Self:
        if self.max_wait > 50:
            raise ValueError("maxWait is at most 50s, because clients give up near a minute")
        return self


class TenantMobilerun(Section):
    api_key_env: str | None = Field(
        None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", description="The Broker's variable that holds the tenant's key."
    )
    profile: Annotated[Literal["readonly", "no-commerce", "full"], Lower] = Field(
        "no-commerce", description="Only `full` can do more than list and read conversations."
    )

    @field_validator("api_key_env")
    @classmethod
    def _not_the_key(cls, name: str | None) -> str | None:
        if name and name.startswith("dr_sk_"):
            raise ValueError("must be the name of a variable, not the key itself")
        return name


class Tenant(Limits):
    pools: Annotated[tuple[Name, ...], OneOrMany] = Field((), description="The pools whose devices it may lease.")
    app_sources: Annotated[tuple[Annotated[str, AfterValidator(_app_source)], ...], OneOrMany] = Field(
        (), description="URL prefixes, and folders on the worker, that its apps may come from."
    )
    mobilerun: TenantMobilerun = TenantMobilerun()


class Device(Section):
    name: Name = Field(description="Unique in the farm.")
    pool: Name | None = Field(None, description="Left out, the worker's pool.")
    platform: Annotated[str, Lower] = Field(min_length=1, description="`android`, `ios`, or another driver's platform.")
    version: str = Field("", description="The OS version, for selection.")
    capabilities: Capabilities = Field({}, description="Sent with every create, such as `appium:udid`.")


class Worker(Section):
    name: Name = Field(description="Unique in the farm. Running sessions remember it.")
    kind: Annotated[Literal["appium", "appium-mcp"], Lower] = Field(
        description="`appium` (an Appium server or a Selenium Grid) or `appium-mcp`."
    )
    url: HttpUrl = Field(repr=False, description="Its address. A login in it is sent as basic authentication.")
    appium_url: HttpUrl | None = Field(None, repr=False, description="Given to appium-mcp as `remoteServerUrl`.")
    authorization_env: str | None = Field(None, description="A variable that holds its `Authorization` header.")
    ca_file: Path | None = Field(None, description="The authority that signed its certificate.")
    pool: Name = Field("default", description="The pool of its slots, and of devices that name none.")
    slots: PositiveInt | None = Field(None, le=100_000, description="Without `devices`: sessions at once. Default 1.")
    capabilities: Capabilities = Field({}, description="Sent with every create on this worker.")
    devices: tuple[Device, ...] = Field((), description="Each is leased to one session at a time.")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.devices and self.slots:
            raise ValueError("give devices or slots, not both")
        if self.appium_url and self.kind != "appium-mcp":
            raise ValueError("appiumUrl is only for kind: appium-mcp")
        if (self.slots or 1) > 1 and self.kind == "appium-mcp" and not self.appium_url:
            raise ValueError("appium-mcp's embedded drivers do not hand out devices: list devices, or keep slots: 1")
        return self
