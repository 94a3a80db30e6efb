"""The management API: `POST /api/v1/<noun>/<verb>`, JSON in and out."""

from aiohttp import web

from devicegate.limits import MIB
from devicegate.refusal import Refusal
from devicegate_edge.convert import as_object
from devicegate_edge.gateway import Gateway, Unauthorized
from devicegate_edge.jsonrpc import RpcError, encode, parse_body
from devicegate_edge.operations import OPERATIONS
from devicegate_edge.web import Handler, header_credential, json_response, read_body, refusal_response


class Api:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def routes(self) -> dict[str, Handler]:
        return {"/api/v1/" + name.replace(".", "/"): self._handle for name in OPERATIONS}

    async def _handle(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        gateway = self._gateway
        operation = OPERATIONS[".".join(request.path.strip("/").split("/")[-2:])]
        credential = header_credential(request, gateway.settings.auth.gateway_header)
        credential = credential or header_credential(request, "Authorization")
        try:
            who = await gateway.authorize(operation.check, credential, request_id)
            if request.method != "POST":
                raise Refusal("invalid_argument", "Send it as a POST.")
            body = await read_body(request, MIB)
            arguments = operation.convert(as_object(parse_body(body) if body.strip() else None))
            return json_response(await gateway.manage(who, operation.name, arguments, request_id), request_id)
        except Unauthorized as error:
            refusal = error.refusal
        except RpcError as error:
            refusal = Refusal("too_large" if error.status == 413 else "invalid_argument", str(error))
        except Refusal as error:
            refusal = error
        return refusal_response(
            refusal, encode({"error": {"code": refusal.code, "message": refusal.message}}), request_id
        )
