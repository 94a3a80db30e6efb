"""The management API: `POST /api/v1/<noun>/<verb>`, JSON in and out."""

from aiohttp import web

from devicegate.limits import MIB
from devicegate.refusal import Refusal
from devicegate_edge.console.cookies import console_credential
from devicegate_edge.convert import as_object
from devicegate_edge.gateway import Gateway, Unauthorized
from devicegate_edge.jsonrpc import RpcError, encode, parse_body
from devicegate_edge.operations import OPERATIONS
from devicegate_edge.web import Handler, header_credential, json_response, read_body, refusal_response


class Api:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> dict[str, Handler]:
        return {"/api/v1/" + name.replace(".", "/"): as_api(self._handle) for name in OPERATIONS}

    async def _handle(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        gateway = self._gateway
        operation = OPERATIONS[".".join(request.path.strip("/").split("/")[-2:])]
        credential = header_credential(request, gateway.settings.auth.gateway_header)
        credential = credential or header_credential(request, "Authorization")
        credential = credential or console_credential(request, gateway.settings)
        who = await gateway.authorize(operation.check, credential, request_id)
        if request.method != "POST":
            raise Refusal("invalid_argument", "Send it as a POST.")
        body = await read_body(request, MIB)
        arguments = operation.convert(as_object(parse_body(body) if body.strip() else None))
        return json_response(await gateway.manage(who, operation.name, arguments, request_id), request_id)


def as_api(handler: Handler) -> Handler:
    """Gives each failure as `{"error": {"code", "message"}}`. An answer may hold a new key, so none is cached."""

    async def handle(request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        try:
            response = await handler(request, request_id)
        except (Unauthorized, RpcError, Refusal) as error:
            refusal = _as_refusal(error)
            body = encode({"error": {"code": refusal.code, "message": refusal.message}})
            response = refusal_response(refusal, body, request_id)
        response.headers.update({"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"})
        return response

    return handle


def _as_refusal(error: Unauthorized | RpcError | Refusal) -> Refusal:
    if isinstance(error, RpcError):
        return Refusal("too_large" if error.status == 413 else "invalid_argument", str(error))
    return error.refusal if isinstance(error, Unauthorized) else error
