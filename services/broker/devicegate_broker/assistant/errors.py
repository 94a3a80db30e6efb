"""Mobilerun's failures, each with its own reason code and next step."""

import time
from email.utils import parsedate_to_datetime
from typing import Any

from devicegate.refusal import Code, Refusal

_MAX_PAUSE_SECONDS = 3600

_BY_CODE: dict[str, tuple[Code, str]] = {
    "parallel_limit_reached": (
        "parallel_limit",
        "Too many of the account's turns are running, so the message was not sent. Send it when one has ended.",
    ),
    "session_title_managed_by_workflow": ("title_managed", "A workflow owns this title. Leave title out."),
}
_CONFLICTS: dict[str, tuple[Code, str]] = {
    "send": ("turn_running", "A turn is already running, so the message was not sent. Poll get_messages, or abort."),
    "abort": ("turn_stopping", "That turn has not stopped yet. Poll get_messages, then call abort again."),
    "update": ("archive_blocked", "A conversation cannot be archived during a turn. Let it end, or abort it."),
}
_BAD_KEY: tuple[Code, str] = (
    "upstream_auth",
    "Mobilerun refused your tenant's key. Your own credential is fine: tell the gateway's operator.",
)
_BY_STATUS: dict[int, tuple[Code, str]] = {
    401: _BAD_KEY,
    403: _BAD_KEY,
    402: ("no_credits", "The Mobilerun account is out of credits. Stop, and tell the user to top up."),
    410: ("conversation_gone", "This conversation's runtime was replaced. Start a new one with create_session."),
}


class MobilerunError(Refusal):
    def __init__(self, code: Code, message: str, status: int = 0, retry_after_ms: int = 0) -> None:
        super().__init__(code, message, retry_after_ms)
        self.status = status

    @property
    def may_have_acted(self) -> bool:
        return self.code == "outcome_unknown"


def no_conversation() -> MobilerunError:
    """Also what a foreign conversation gets."""
    return MobilerunError(
        "not_found", "404: you have no such conversation, or it is archived. See list_sessions, or create_session.", 404
    )


def no_card() -> MobilerunError:
    return MobilerunError(
        "not_found", "404: you have no such open card. Call get_messages to see what is pending.", 404
    )


def no_answer(cause: str, acts: bool, status: int = 0, retry_after_ms: int = 0) -> MobilerunError:
    if acts:
        message = f"Mobilerun did not confirm it ({cause}), so it may or may not have happened. Read before repeating."
        return MobilerunError("outcome_unknown", message, status, retry_after_ms)
    return MobilerunError(
        "unavailable", f"Mobilerun is not answering ({cause}). Try again later.", status, retry_after_ms
    )


def too_many_requests(seconds: float) -> MobilerunError:
    message = f"429: Mobilerun is limiting the account; try again in {max(1, round(seconds))} s."
    return MobilerunError("rate_limited", message, 429, round(seconds * 1000))


def retry_after(header: str) -> float:
    try:
        seconds = float(header) if header[:1].isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
    return min(max(seconds, 0), _MAX_PAUSE_SECONDS)


def explain(doing: str, acts: bool, status: int, body: Any, pause: float) -> MobilerunError:
    fields = body if isinstance(body, dict) else {}
    fields = fields | fields["error"] if isinstance(fields.get("error"), dict) else fields
    if status == 404:
        return no_card() if doing == "answer" else no_conversation()
    if status == 429:
        return too_many_requests(pause or 1)
    if status >= 500 or status == 408:
        return no_answer(f"status {status}", acts, status, round(pause * 1000))
    known = _BY_CODE.get(str(fields.get("code"))) or (
        _CONFLICTS.get(doing) if status == 409 else _BY_STATUS.get(status)
    )
    if known:
        return MobilerunError(known[0], f"{status}: {known[1]}", status)
    said = next((fields[name] for name in ("message", "detail", "error") if isinstance(fields.get(name), str)), "")
    by_status: dict[int, Code] = {400: "invalid_argument", 413: "too_large", 422: "invalid_argument", 409: "conflict"}
    return MobilerunError(
        by_status.get(status, "upstream_error"), f"{status}: Mobilerun refused it. {said[:300]}", status
    )
