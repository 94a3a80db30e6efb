"""The schema of an answer to a question card, the same through the tool and the management API."""

from typing import Any

_TEXT = {"type": "string"}
ANSWERS: dict[str, Any] = {
    "type": "array",
    "minItems": 1,
    "maxItems": 100,
    "items": {
        "type": "array",
        "minItems": 1,
        "maxItems": 100,
        "items": {"type": "object", "properties": {"label": _TEXT, "custom": _TEXT}, "additionalProperties": False},
    },
}
