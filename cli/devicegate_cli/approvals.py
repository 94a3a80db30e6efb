"""`devicegate approvals`."""

import click

from devicegate_cli.manage import Gateway, Json, printable, with_gateway

_FIELDS = ("askedBy", "openedAt", "conversation", "action", "title", "params", "questions")


@click.group()
def approvals() -> None:
    """See and decide the assistant's open cards. Needs assistant:approve."""


def _block(card: Json) -> str:
    """Never cut short: a person must see all that they approve."""
    lines = [f"  {name:<14}{printable(card[name])}" for name in _FIELDS if name in card]
    return "\n".join([f"{printable(card['id'])} ({card['kind']})", *lines])


@approvals.command("list")
@with_gateway
def list_cards(gateway: Gateway) -> None:
    """Show your tenant's open cards."""
    answer = gateway.call("approvals/list")
    gateway.show(answer, "\n\n".join(map(_block, answer["cards"])) or "No card is open.")


@approvals.command()
@click.argument("card")
@with_gateway
def approve(gateway: Gateway, card: str) -> None:
    """Allow a permission card's action, once."""
    answer = gateway.call("approvals/approve", id=card)
    gateway.show(answer, "It was already approved." if answer.get("alreadyResolved") else "Approved once.")


@approvals.command()
@click.argument("card")
@with_gateway
def reject(gateway: Gateway, card: str) -> None:
    """Refuse a permission card, or dismiss a question."""
    answer = gateway.call("approvals/reject", id=card)
    gateway.show(answer, "It was already resolved." if answer.get("alreadyResolved") else "Rejected.")
