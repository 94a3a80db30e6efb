"""The one exception for everything that a caller is told went wrong."""

import logging
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal, Self, cast

from devicegate.common.v1 import common_pb2

# The proto enum `Reason` as callers spell it, so that mypy catches a misspelt code. A test keeps the two equal.
Code = Literal[
    "unauthenticated",
    "insufficient_scope",
    "rate_limited",
    "quota_exceeded",
    "not_session_owner",
    "not_found",
    "policy_denied",
    "invalid_argument",
    "no_device",
    "pending",
    "unavailable",
    "outcome_unknown",
    "no_session",
    "session_ended",
    "device_error",
    "unsupported",
    "too_large",
    "conflict",
    "internal",
    "stale_element",
    "timeout",
    "no_credits",
    "conversation_gone",
    "turn_running",
    "parallel_limit",
    "turn_stopping",
    "title_managed",
    "archive_blocked",
    "upstream_auth",
    "upstream_error",
    "not_delivered",
    "already_answered",
    "cancelled",
]

_NUMBERS = {
    cast(Code, name.removeprefix("REASON_").lower()): number for name, number in common_pb2.Reason.items() if number
}
_CODES = {number: code for code, number in _NUMBERS.items()}


class Refusal(Exception):
    """A reason code, and a message that says what happened and what to do next. It never holds a secret."""

    def __init__(self, code: Code, message: str, retry_after_ms: int = 0) -> None:
        super().__init__(f"[{code}] {message}")
        self.code = code
        self.message = message
        self.retry_after_ms = retry_after_ms

    def to_proto(self) -> common_pb2.Refusal:
        return common_pb2.Refusal(reason=_NUMBERS[self.code], message=self.message, retry_after_ms=self.retry_after_ms)

    @classmethod
    def from_proto(cls, refusal: common_pb2.Refusal) -> Self:
        return cls(_CODES.get(refusal.reason, "internal"), refusal.message, refusal.retry_after_ms)

    @staticmethod
    def of(error: Exception) -> "Refusal":
        """What a caller is told about any error. A bug is logged, and its details stay in the log."""
        if isinstance(error, Refusal):
            return error
        logging.getLogger(__name__).error("A call failed on a bug", exc_info=error)
        return Refusal("internal", "The gateway hit a bug, which its log describes. The call may have been half done.")


def quoted(text: object, limit: int = 80) -> str:
    """A caller's text, cut short and escaped, for use inside a message."""
    shown = str(text)
    return repr(shown if len(shown) <= limit else shown[:limit] + "…")


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known name, with a leading space, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name[:100].lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[near[0]]}'?" if near else ""
