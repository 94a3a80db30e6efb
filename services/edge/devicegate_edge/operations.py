"""The management operations: their arguments, and the scopes that AuthZ checks. Roles are checked where they run."""

from typing import Any, NamedTuple

from devicegate.access import ASSISTANT_APPROVE
from devicegate.authz.v1.authz_pb2 import CheckRequest, Scopes
from devicegate.cards import ANSWERS
from devicegate_edge.convert import Converter, compile_arguments


class Operation(NamedTuple):
    name: str
    convert: Converter
    check: CheckRequest
    arguments: tuple[str, ...]


def _operation(name: str, needs: dict[str, Any], may: dict[str, Any], scope: str = "") -> Operation:
    convert = compile_arguments({"properties": needs | may, "required": list(needs)}, {})
    check = CheckRequest(action=f"manage/{name}", required_scopes=filter(None, [scope]), default_scopes=Scopes())
    return Operation(name, convert, check, (*needs, *may))


def _polled(operation: Operation) -> Operation:
    """An open console must not use up its owner's rate limit."""
    operation.check.cost = 0
    return operation


def _as_tool(action: str, operation: Operation) -> Operation:
    """It does what that tool does, so it needs that tool's scopes."""
    return operation._replace(check=CheckRequest(action=action))


_NAME = {"type": "string", "minLength": 1, "maxLength": 256}
_ID = {"id": _NAME}
_TEXT = {"type": "string", "maxLength": 256}
_NAMES = {"type": "array", "items": _TEXT, "maxItems": 100}
_SECONDS = {"type": "integer", "minimum": 1, "maximum": 100 * 365 * 86400}
_NEW_KEY = {
    "id": _TEXT,
    "tenant": _TEXT,
    "name": _TEXT,
    "kind": {"enum": ["service", "user"]},
    "scopes": _NAMES,
    "roles": _NAMES,
    "expiresInSeconds": _SECONDS,
}

OPERATIONS = {
    operation.name: operation
    for operation in (
        _polled(_operation("farm.overview", {}, {})),
        _polled(_operation("approvals.list", {}, {}, ASSISTANT_APPROVE)),
        _operation("approvals.answer", _ID | {"answers": ANSWERS}, {}, ASSISTANT_APPROVE),
        _as_tool("appium_screenshot", _operation("sessions.screenshot", _ID, {})),
        _as_tool("appium_session_management:delete", _operation("sessions.delete", _ID, {})),
        _operation("approvals.approve", _ID, {}, ASSISTANT_APPROVE),
        _operation("approvals.reject", _ID, {}, ASSISTANT_APPROVE),
        _operation("devices.list", {}, {}),
        _operation("devices.drain", {"name": _NAME}, {}),
        _operation("devices.enable", {"name": _NAME}, {}),
        _operation("sessions.list", {}, {}),
        _operation("sessions.end", _ID, {"force": {"type": "boolean"}}),
        _operation("keys.create", {"subject": _NAME}, _NEW_KEY),
        _operation("keys.list", {}, {"tenant": _TEXT, "offset": {"type": "integer", "minimum": 0}}),
        _operation("keys.rotate", _ID, {"overlapSeconds": _SECONDS | {"minimum": 0}}),
        _operation("keys.revoke", _ID, {}),
    )
}
