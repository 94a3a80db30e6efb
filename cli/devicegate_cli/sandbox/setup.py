"""Starts the simulators, and makes the settings and keys that go with them."""

import json
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, NamedTuple

from aiohttp import web

from devicegate import apikeys
from devicegate.errors import StartupError
from devicegate.settings import Settings
from devicegate.settings.environment import unquoted
from devicegate_cli.files import open_private
from devicegate_cli.sandbox import webdriver
from devicegate_cli.sandbox.mobilerun import api
from devicegate_cli.sandbox.mobilerun.service import Service
from devicegate_cli.sandbox.phone import PHONES

TENANTS = ("acme", "globex")
_HOLDERS: dict[str, dict[str, Any]] = {
    "agent": {"kind": "service", "scopes": ["appium:use", "assistant:use"]},
    "admin": {"kind": "user", "scopes": ["appium:use", "assistant:use", "assistant:approve"], "roles": ["admin"]},
}


class Sandbox(NamedTuple):
    # By holder.
    keys: dict[str, str]
    # What to add to the settings.
    additions: dict[str, Any]
    # The simulated Mobilerun's keys, by the variable that carries each to the Broker.
    variables: dict[str, str]

    def leave_out_real_keys(self, current: Settings, environment: Mapping[str, str]) -> list[str]:
        """Every tenant shares one base URL, which is now the simulator's. Gives the variables to withhold.

        Keys that no setting names are withheld too, because the settings file can change while we run.
        """
        real = {name for name, value in environment.items() if unquoted(value).startswith("dr_sk_")}
        for name, tenant in current.tenants.items():
            if name not in TENANTS and tenant.mobilerun.api_key_env:
                real.add(tenant.mobilerun.api_key_env)
                self.additions["tenants"][name] = {"mobilerun": {"apiKeyEnv": None}}
        return sorted(real - set(self.variables))


def _variable(tenant: str) -> str:
    return f"DEVICEGATE_SANDBOX_{tenant.upper()}_KEY"


async def start_sandbox(state_dir: Path, exits: AsyncExitStack) -> Sandbox:
    secrets = _secrets(state_dir / "sandbox-keys.json", [f"{t}-{holder}" for t in TENANTS for holder in _HOLDERS])
    records = [
        {"id": f"{tenant}-{holder}", "subject": holder, "tenant": tenant, **rights}
        | {"hash": apikeys.digest(secrets[f"{tenant}-{holder}"])}
        for tenant in TENANTS
        for holder, rights in _HOLDERS.items()
    ]
    devices = [
        {"name": p.name, "platform": p.platform, "version": p.version, "capabilities": {"appium:udid": p.udid}}
        for p in PHONES
    ]
    phones = await _serve(webdriver.make_app(), exits)
    variables = {_variable(tenant): f"sandbox_{apikeys.new_secret()}" for tenant in TENANTS}
    mobilerun = await _serve(api.make_app(Service(variables.values())), exits)
    shared = {"pools": ["sandbox"], "appSources": ["/sandbox/apps/"], "maxTurns": 8}
    additions = {
        "mobilerun": {"baseUrl": f"{mobilerun}/v1"},
        "auth": {"apiKeys": records},
        "tenants": {t: shared | {"mobilerun": {"apiKeyEnv": _variable(t), "profile": "full"}} for t in TENANTS},
        "workers": [{"name": "sandbox", "kind": "appium", "url": phones, "pool": "sandbox", "devices": devices}],
    }
    keys = {key_id.replace("-", " "): apikeys.format_key(key_id, secret) for key_id, secret in secrets.items()}
    return Sandbox(keys, additions, variables)


async def _serve(app: web.Application, exits: AsyncExitStack) -> str:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    exits.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


def _secrets(path: Path, key_ids: list[str]) -> dict[str, str]:
    """Kept for the next start, so that a pasted snippet goes on working. Only `--sandbox` accepts these keys."""
    try:
        kept = json.loads(path.read_bytes()) if path.exists() else {}
        secrets = {key_id: kept.get(key_id) or apikeys.new_secret() for key_id in key_ids}
        with open_private(path) as file:
            file.write(json.dumps(secrets).encode())
    except OSError as error:
        raise StartupError(f"cannot read the sandbox's keys in {path}: {error.strerror}") from None
    except ValueError:
        raise StartupError(f"{path} is damaged; delete it to get new keys") from None
    return secrets
