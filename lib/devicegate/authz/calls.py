"""Each operation as a request and a reading of its response. The sync and async clients only send them."""

import math
import secrets
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from devicegate.authz.types import (
    AuthzError,
    Check,
    Decision,
    Denied,
    Hold,
    Identity,
    ServiceRefused,
    Token,
    Unavailable,
)
from devicegate.authz.v1 import authz_pb2 as pb
from devicegate.common.v1 import common_pb2
from devicegate.limits import MAX_CREDENTIAL_CHARS
from devicegate.refusal import Refusal
from devicegate.rpc.security import strip_bearer

Result = TypeVar("Result")

_LAST_DATE_SECONDS = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class Call(NamedTuple, Generic[Result]):
    method: str
    request: Message
    read: Callable[[Any], Result]


def authenticate(credential: str | None, request_id: str) -> Call[Identity]:
    request = pb.AuthenticateRequest(credential=_credential(credential), request_id=_text(request_id))
    return Call("Authenticate", request, lambda response: _identity(_accepted(response).identity))


def check(asked: Check) -> Call[Decision]:
    return Call("Check", _check_request(asked), _decision)


def check_many(asked: Iterable[Check]) -> Call[tuple[Decision, ...]]:
    request = pb.CheckManyRequest(checks=map(_check_request, asked))
    return Call("CheckMany", request, lambda response: tuple(map(_decision, response.results)))


def new_hold(owner: Identity, resource: str, name: str | None = None) -> Hold:
    return Hold(owner, resource, secrets.token_hex(16) if name is None else name)


def reserve(hold: Hold, ttl: float, request_id: str) -> Call[Hold]:
    if not 0 < ttl < 2**32 - 1:
        raise ValueError("ttl must be a positive number of seconds")

    def read(response: pb.ReserveQuotaResponse) -> Hold:
        if not response.granted:
            raise _denial(response.refusal)
        return hold

    request = pb.ReserveQuotaRequest(**_held(hold), ttl_seconds=math.ceil(ttl), request_id=_text(request_id))
    return Call("ReserveQuota", request, read)


def release(hold: Hold) -> Call[object]:
    return Call("ReleaseQuota", pb.ReleaseQuotaRequest(**_held(hold)), _accepted)


def issue_token(api_key: str, request_id: str) -> Call[Token]:
    request = pb.IssueTokenRequest(api_key=_credential(api_key), request_id=_text(request_id))
    return Call("IssueToken", request, lambda response: Token(_accepted(response).token, _identity(response.identity)))


def revoke_token(token: str | Token, request_id: str) -> Call[object]:
    value = token.value if isinstance(token, Token) else token
    return Call("RevokeToken", pb.RevokeTokenRequest(token=_credential(value), request_id=_text(request_id)), _accepted)


def failure(status: grpc.StatusCode, details: str | None) -> AuthzError:
    if status in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
        return ServiceRefused(details)
    if status is grpc.StatusCode.INVALID_ARGUMENT:
        return Denied("invalid_argument", details or "")
    return Unavailable(f"AuthZ did not answer ({status.name}): {details}")


def _text(text: str) -> str:
    """Web frameworks turn a header's stray bytes into surrogates, which protobuf cannot carry."""
    return text.encode(errors="replace").decode()


def _credential(header: str | None) -> str:
    # One character over the limit is enough for AuthZ to refuse it.
    return _text(strip_bearer(header or "")[: MAX_CREDENTIAL_CHARS + 1])


def _check_request(asked: Check) -> pb.CheckRequest:
    if not 0 <= asked.cost < 2**32:
        raise ValueError("cost must be from 0 to 4294967295")
    request = pb.CheckRequest(
        credential=_credential(asked.credential),
        action=_text(asked.action),
        cost=asked.cost,
        request_id=_text(asked.request_id),
    )
    if asked.scopes is not None:
        request.required_scopes.extend([asked.scopes] if isinstance(asked.scopes, str) else asked.scopes)
        # The gateway's default scopes are for devices, and would otherwise be needed as well.
        request.default_scopes.SetInParent()
    return request


def _held(hold: Hold) -> dict[str, Any]:
    owner = common_pb2.Identity(tenant=hold.owner.tenant, issuer=hold.owner.issuer, subject=hold.owner.subject)
    return {"hold": pb.Hold(resource=hold.resource, name=hold.name), "owner": owner}


def _identity(who: common_pb2.Identity) -> Identity:
    ends = datetime.fromtimestamp(min(who.expires_at_ms / 1000, _LAST_DATE_SECONDS), UTC) if who.expires_at_ms else None
    return Identity(
        who.tenant, who.subject, who.issuer, tuple(who.scopes), tuple(who.roles), who.kind, who.method, who.key_id, ends
    )


def _decision(response: pb.CheckResponse) -> Decision:
    identity = _identity(response.identity) if response.HasField("identity") else None
    if response.allowed:
        return Decision(True, identity)
    denial = _denial(response.refusal)
    return Decision(False, identity, denial.reason, denial.message, denial.retry_after)


def _accepted(response: Any) -> Any:
    if response.HasField("refusal"):
        raise _denial(response.refusal)
    return response


def _denial(message: common_pb2.Refusal) -> Denied:
    """Raises for an outage behind AuthZ, so that it is never mistaken for a verdict on the user."""
    refusal = Refusal.from_proto(message)
    if refusal.code in ("unavailable", "outcome_unknown", "internal"):
        raise Unavailable(str(refusal))
    return Denied(refusal.code, refusal.message, refusal.retry_after_ms / 1000)
