"""Starts the simulators, and makes the settings and keys that go with them."""

import json
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from aiohttp import web

from devicegate import apikeys
from devicegate.errors import StartupError
from devicegate_cli.files import open_private
from devicegate_cli.sandbox import webdriver
from devicegate_cli.sandbox.phone import PHONES

TENANTS = ("acme", "globex")
_HOLDERS: dict[str, dict[str, Any]] = {
    "agent": {"kind": "service", "scopes": ["appium:use"]},
    "admin": {"kind": "user", "scopes": ["appium:use"], "roles": ["admin"]},
}


async def start_sandbox(state_dir: Path, exits: AsyncExitStack) -> tuple[dict[str, str], dict[str, Any]]:
    """Gives the keys by holder, and what to add to the settings."""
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
    additions = {
        "auth": {"apiKeys": records},
        "tenants": {tenant: {"pools": ["sandbox"], "appSources": ["/sandbox/apps/"]} for tenant in TENANTS},
        "workers": [{"name": "sandbox", "kind": "appium", "url": phones, "pool": "sandbox", "devices": devices}],
    }
    return {
        key_id.replace("-", " "): apikeys.format_key(key_id, secret) for key_id, secret in secrets.items()
    }, additions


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
