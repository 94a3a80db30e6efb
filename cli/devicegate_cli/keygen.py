"""`devicegate keygen`: makes a key and its record, offline."""

import json
import time

import click

from devicegate import apikeys
from devicegate.durations import iso_time, parse_duration

_CENTURY_SECONDS = 100 * 365 * 86400


def words(text: str) -> list[str]:
    return list(dict.fromkeys(text.replace(",", " ").split()))


def duration(text: str) -> float:
    seconds = parse_duration(text)
    if seconds > _CENTURY_SECONDS:
        raise ValueError("must be under 100 years")
    return seconds


def _key_id(text: str) -> str:
    if not apikeys.KEY_ID.fullmatch(text.strip()):
        raise ValueError("must be 1 to 64 letters, digits, dots, dashes or underscores")
    return text.strip()


def _subject(text: str) -> str:
    if not 0 < len(text.strip()) <= 256:
        raise ValueError("must be 1 to 256 characters")
    return text.strip()


def _secret(text: str) -> str:
    if not (text.strip() and text.isascii() and text.strip().isprintable()):
        raise ValueError("must be printable ASCII, because it travels in a header")
    return text.strip()


@click.command()
@click.option("--id", "key_id", type=_key_id, metavar="ID", required=True, help="Names the key: ak_<id>_<secret>.")
@click.option("--subject", type=_subject, metavar="NAME", required=True, help="Who holds it.")
@click.option("--tenant", type=str.strip, metavar="NAME", help="Their tenant. Left out, the tenant `default`.")
@click.option("--scopes", default="appium:use", metavar="A,B", help="What it may do.")
@click.option("--kind", type=click.Choice(["service", "user"], case_sensitive=False), default="service")
@click.option("--roles", default="", metavar="A,B", help="admin, operator.")
@click.option("--name", type=str.strip, metavar="TEXT", help="A label for people.")
@click.option("--expires-in", type=duration, metavar="30d", help="Left out, it never expires.")
@click.option("--secret", type=_secret, metavar="TEXT", help="Left out, a random one, which is safer.")
@click.option("--json", "as_json", is_flag=True, help="Print {token, record} for a script.")
def keygen(
    key_id: str,
    subject: str,
    tenant: str | None,
    scopes: str,
    kind: str,
    roles: str,
    name: str | None,
    expires_in: float | None,
    secret: str | None,
    as_json: bool,
) -> None:
    """Make an API key and the record to put in the settings."""
    secret = secret or apikeys.new_secret()
    optional = {
        "roles": words(roles),
        "name": name,
        "tenant": tenant,
        "expiresAt": expires_in and iso_time(time.time() + expires_in),
    }
    record = {"id": key_id, "hash": apikeys.digest(secret), "subject": subject, "kind": kind, "scopes": words(scopes)}
    whole = record | {field: value for field, value in optional.items() if value}
    token = apikeys.format_key(key_id, secret)
    if as_json:
        click.echo(json.dumps({"token": token, "record": whole}))
        return
    click.echo(f"For the client. It is shown only now:\n  Authorization: Bearer {token}\n")
    click.echo("For the gateway, under auth.apiKeys or in APPIUM_MCP_AUTH_API_KEYS. It holds no secret:")
    click.echo("  " + json.dumps(whole, separators=(",", ":")))
