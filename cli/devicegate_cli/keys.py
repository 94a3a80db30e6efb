"""`devicegate keys`."""

import math

import click

from devicegate_cli.keygen import duration, words
from devicegate_cli.manage import Gateway, Json, printable, table, with_gateway


@click.group()
def keys() -> None:
    """Make, list, rotate and revoke keys on a running gateway. Needs the role admin or operator."""


def _overlap(text: str) -> float:
    return 0 if text.strip().lower() in ("0", "0s") else duration(text)


def _once(answer: Json) -> str:
    return f"Key {printable(answer['id'])}, shown only now:\n  Authorization: Bearer {printable(answer['key'])}"


@keys.command()
@click.option("--subject", metavar="NAME", required=True, help="Who holds it.")
@click.option("--id", "key_id", metavar="ID", help="Left out, a random one.")
@click.option("--tenant", metavar="NAME", help="Left out, your own.")
@click.option("--scopes", default="appium:use", metavar="A,B", help="What it may do.")
@click.option("--kind", type=click.Choice(["service", "user"], case_sensitive=False), default="service")
@click.option("--roles", default="", metavar="A,B", help="admin, operator.")
@click.option("--name", metavar="TEXT", help="A label for people.")
@click.option("--expires-in", type=duration, metavar="30d", help="Left out, it lasts as long as your own key.")
@with_gateway
def create(
    gateway: Gateway, key_id: str | None, scopes: str, roles: str, expires_in: float | None, **given: str
) -> None:
    """Make a key."""
    seconds = expires_in and math.ceil(expires_in)
    answer = gateway.call(
        "keys/create", id=key_id, scopes=words(scopes), roles=words(roles), expiresInSeconds=seconds, **given
    )
    gateway.show(answer, _once(answer) + (f"\nIt expires at {answer['expiresAt']}." if answer["expiresAt"] else ""))


@keys.command("list")
@click.option("--tenant", metavar="NAME", help="Left out, every tenant that you manage.")
@with_gateway
def list_keys(gateway: Gateway, tenant: str | None) -> None:
    """Show keys, and when each was last used."""
    answer = gateway.call("keys/list", tenant=tenant)
    while offset := answer.pop("nextOffset"):
        page = gateway.call("keys/list", tenant=tenant, offset=offset)
        answer = page | {"keys": answer["keys"] + page["keys"]}
    columns = ("id", "tenant", "subject", "scopes", "roles", "source", "expiresAt", "lastUsedAt")
    gateway.show(answer, table(answer["keys"], columns, "There are no keys."))


@keys.command()
@click.argument("key_id", metavar="ID")
@click.option("--overlap", type=_overlap, default="1h", metavar="1h", help="How long the old secret goes on working.")
@with_gateway
def rotate(gateway: Gateway, key_id: str, overlap: float) -> None:
    """Give a key a new secret."""
    answer = gateway.call("keys/rotate", id=key_id, overlapSeconds=math.ceil(overlap))
    gateway.show(answer, f"{_once(answer)}\nThe old secret works until {answer['oldSecretEndsAt']}.")


@keys.command()
@click.argument("key_id", metavar="ID")
@with_gateway
def revoke(gateway: Gateway, key_id: str) -> None:
    """End a key and its session tokens, on every replica within a second."""
    gateway.show(gateway.call("keys/revoke", id=key_id), "Revoked.")
