"""`devicegate check`: tries everything that the settings name, and changes nothing on a worker."""

import asyncio
import os
from collections.abc import Awaitable
from pathlib import Path

import click

from devicegate import settings
from devicegate.errors import StartupError
from devicegate.refusal import Refusal
from devicegate.settings.load import load
from devicegate.store import open_store
from devicegate_authz.jwks import SigningKeys
from devicegate_broker.farm.fleet import connect


def run(config: Path | None, state_dir: Path) -> bool:
    current = load(config, os.environ)
    click.echo("ok      settings")
    for warning in current.warnings():
        click.echo(f"warning {warning}")
    return asyncio.run(_try_all(current, state_dir))


async def _try_all(current: settings.Settings, state_dir: Path) -> bool:
    trials: dict[str, Awaitable[None]] = {"store": _store(current, state_dir)}
    trials |= {f"issuer {issuer.issuer[0]}": _issuer(issuer) for issuer in current.auth.oauth}
    trials |= {f"worker {worker.name}": _worker(worker) for worker in current.workers}
    outcomes = await asyncio.gather(*trials.values(), return_exceptions=True)
    for name, outcome in zip(trials, outcomes, strict=True):
        if outcome is None:
            click.echo(f"ok      {name}")
        elif isinstance(outcome, Refusal | StartupError):
            click.echo(f"FAILED  {name}: {outcome.message if isinstance(outcome, Refusal) else outcome}")
        else:
            raise outcome
    return not any(outcomes)


async def _store(current: settings.Settings, state_dir: Path) -> None:
    store = await open_store(current, state_dir)
    try:
        if weaknesses := await store.weaknesses():
            raise StartupError("; ".join(weaknesses))
    finally:
        await store.close()


async def _issuer(issuer: settings.Issuer) -> None:
    keys = SigningKeys(issuer)
    await keys.fetch()
    if keys.problem:
        raise StartupError(keys.problem)


async def _worker(described: settings.Worker) -> None:
    worker = connect(described)
    try:
        await worker.ping()
        await worker.offer()
    finally:
        await worker.close()
