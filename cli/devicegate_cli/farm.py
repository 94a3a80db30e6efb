"""`devicegate devices` and `devicegate sessions`."""

import click

from devicegate_cli.manage import Gateway, Json, printable, table, with_gateway


@click.group()
def devices() -> None:
    """See, drain and enable devices. Needs the role admin or operator."""


@click.group()
def sessions() -> None:
    """See and end sessions. Needs the role admin or operator."""


def _device_row(device: Json) -> Json:
    session = device["session"] or {}
    state = "draining" if device["drained"] and device["state"] == "busy" else device["state"]
    holder = session and f"{session['tenant']}/{session['subject']}"
    return device | {"state": state, "holder": holder or None, "session": session.get("id")}


@devices.command("list")
@with_gateway
def list_devices(gateway: Gateway) -> None:
    """Show each device, its state and its holder."""
    answer = gateway.call("devices/list")
    columns = ("name", "pool", "worker", "platform", "version", "state", "holder", "session")
    gateway.show(answer, table(list(map(_device_row, answer["devices"])), columns, "There are no devices."))


@devices.command()
@click.argument("name")
@with_gateway
def drain(gateway: Gateway, name: str) -> None:
    """Give a device no new session. Its present one goes on."""
    answer = gateway.call("devices/drain", name=name)
    gateway.show(answer, f"{printable(answer['name'])} gets no new session.")


@devices.command()
@click.argument("name")
@with_gateway
def enable(gateway: Gateway, name: str) -> None:
    """Put a device that is drained or set aside back into use."""
    answer = gateway.call("devices/enable", name=name)
    gateway.show(answer, f"{printable(answer['name'])} is in use again.")


@sessions.command("list")
@with_gateway
def list_sessions(gateway: Gateway) -> None:
    """Show running and queued sessions."""
    answer = gateway.call("sessions/list")
    columns = ("id", "tenant", "subject", "state", "device", "since")
    gateway.show(answer, table(answer["sessions"], columns, "There are no sessions."))


@sessions.command()
@click.argument("session")
@click.option(
    "--force", is_flag=True, help="Free the device even if its worker cannot confirm that the session is over."
)
@with_gateway
def end(gateway: Gateway, session: str, force: bool) -> None:
    """End a session. Its owner's next call says so."""
    answer = gateway.call("sessions/end", id=session, force=force)
    held = "Its device is held until the worker confirms; --force frees it now."
    gateway.show(answer, f"Ended. {'Its device is free.' if answer['deviceFree'] else held}")
