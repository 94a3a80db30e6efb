"""`auth_login`, `auth_whoami` and `auth_logout`, which need AuthZ and no Broker."""

from typing import Any

from devicegate.authz.v1.authz_pb2 import IssueTokenRequest, RevokeTokenRequest
from devicegate.broker.v1.broker_pb2 import Names, Tool
from devicegate.common.v1.common_pb2 import Identity
from devicegate.durations import iso_time
from devicegate.refusal import Refusal
from devicegate.results import json_result
from devicegate.rpc.authz import InternalAuthz
from devicegate_edge.jsonrpc import encode

LOGIN = "auth_login"


def _tool(name: str, description: str, **properties: str) -> Tool:
    described = {argument: {"type": "string", "description": text} for argument, text in properties.items()}
    definition = {"name": name, "description": description, "inputSchema": {"type": "object", "properties": described}}
    return Tool(name=name, definition_json=encode(definition), default_scopes=Names(), may_be_public=True)


DESCRIBED = (
    _tool(LOGIN, "Exchange an API key for a short-lived session token.", apiKey="Left out, the calling key."),
    _tool("auth_whoami", "Show who you are to this gateway, and your scopes."),
    _tool("auth_logout", "Revoke a session token.", sessionToken="Left out, the calling token."),
)
NAMES = frozenset(tool.name for tool in DESCRIBED)


def describe(who: Identity) -> dict[str, Any]:
    optional = {
        "issuer": who.issuer,
        "keyId": who.key_id,
        "expiresAt": who.expires_at_ms and iso_time(who.expires_at_ms / 1000),
    }
    return {
        "subject": who.subject,
        "tenant": who.tenant,
        "kind": who.kind,
        "method": who.method,
        "scopes": list(who.scopes),
        "roles": list(who.roles),
        **{name: value for name, value in optional.items() if value},
    }


async def run(
    authz: InternalAuthz, name: str, arguments: dict[str, Any], who: Identity, credential: str, request_id: str
) -> bytes:
    if name == LOGIN:
        request = IssueTokenRequest(api_key=arguments.get("apiKey", "").strip() or credential, request_id=request_id)
        issued = await authz.ask("IssueToken", request)
        return json_result({"sessionToken": issued.token, **describe(issued.identity)})
    if name == "auth_logout":
        token = arguments.get("sessionToken", "").strip() or credential
        if not token.startswith("st_"):
            raise Refusal(
                "invalid_argument", "There is no session token to revoke. Call with one, or give sessionToken."
            )
        await authz.ask("RevokeToken", RevokeTokenRequest(token=token, request_id=request_id))
        return json_result({"revoked": True})
    return json_result(describe(who))
