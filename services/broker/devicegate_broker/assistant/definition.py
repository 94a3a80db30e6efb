"""The `assistant` tool as clients see it: one flat object, with each operation's needs checked by us."""

from typing import Any

from devicegate.cards import ANSWERS

NAME = "assistant"

# For each operation: the arguments that it needs, and those that it may have.
OPERATIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "list_sessions": ((), ("mine",)),
    "create_session": (("title",), ("description",)),
    "update_session": (("sessionId",), ("title", "description", "pinned", "status")),
    "send_message": (("sessionId", "message"), ("waitSeconds",)),
    "get_messages": (("sessionId",), ("limit", "waitSeconds")),
    "abort": (("sessionId",), ("expectedTurnId",)),
    "answer_permission": (("permissionId", "response"), ()),
    "answer_question": (("questionId", "answers"), ()),
    "reject_question": (("questionId",), ()),
}

_ID = {"type": "string", "maxLength": 256}
_TEXT = {"type": "string"}
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "sessionId": _ID | {"description": "A conversation's id, not a device session's."},
    "mine": {"type": "boolean", "description": "Only conversations that you made."},
    "title": _TEXT,
    "description": _TEXT,
    "pinned": {"type": "boolean"},
    "status": {"type": "string", "enum": ["active", "archived"]},
    "message": _TEXT | {"description": "Send it once. On running or any error, call get_messages instead."},
    "waitSeconds": {
        "type": "integer",
        "minimum": 1,
        "maximum": 50,
        "description": "Wait until the turn ends or a card needs an answer. Default: 45 for a send, none for a read.",
    },
    "limit": {"type": "integer", "minimum": 1, "maximum": 100, "description": "Messages to return. Default 20."},
    "expectedTurnId": _ID,
    "permissionId": _ID,
    "response": {"type": "string", "enum": ["once", "reject"], "description": "once only if the user has said yes."},
    "questionId": _ID,
    "answers": ANSWERS | {"description": "One list of selections for each question, in order."},
}

DEFINITION: dict[str, Any] = {
    "name": NAME,
    "description": (
        "Converse with the Mobilerun assistant, an agent that runs real, billed tasks. A message starts a turn; "
        "get_messages shows its outcome and any pending cards. A card blocks the turn until it is answered and never "
        "expires. You may use only the operations listed."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "operation": {"type": "string", "enum": list(OPERATIONS)},
            **{
                # The edge lists an argument only to callers who have one of its operations.
                name: schema | {"x-actions": [op for op, (needs, may) in OPERATIONS.items() if name in needs + may]}
                for name, schema in _ARGUMENTS.items()
            },
        },
        "required": ["operation"],
    },
    "annotations": {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True},
}
