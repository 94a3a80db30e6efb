"""The public port: checks the origin, routes, and gives every failure a JSON body."""

import itertools
import secrets
from collections.abc import Awaitable

from aiohttp import web

from devicegate.logs import request_id as current_request_id
from devicegate.metrics import count_denial
from devicegate.refusal import Refusal
from devicegate.settings import Settings
from devicegate_edge import origins
from devicegate_edge.api import Api
from devicegate_edge.console.pages import page_routes
from devicegate_edge.console.signin import SignIn
from devicegate_edge.discovery import Discovery
from devicegate_edge.gateway import Gateway, Unauthorized
from devicegate_edge.jsonrpc import INVALID_REQUEST, REFUSED, RpcError
from devicegate_edge.legacy_sse import MESSAGES_PATH, LegacySse, opens_legacy_stream
from devicegate_edge.mcp import Mcp
from devicegate_edge.shedding import current_request
from devicegate_edge.streamable import StreamableHttp
from devicegate_edge.web import Handler, json_response, refusal_response


class Front:
    def __init__(self, gateway: Gateway, mcp: Mcp, endpoint: str) -> None:
        self._gateway = gateway
        self._endpoint = endpoint
        self._id_prefix = secrets.token_hex(6)
        self._numbers = itertools.count(1)
        self._streamable = serve = StreamableHttp(gateway, mcp).handle
        self.legacy = LegacySse(gateway, mcp)
        self._routes: dict[str, Handler] = {"/mcp": serve, endpoint: serve, "/sse": self._either_transport}
        self._endpoints = tuple(self._routes)
        self._routes |= {MESSAGES_PATH: self.legacy.post, "/health": self._health}
        self._routes |= Api(gateway).routes() | page_routes() | SignIn(gateway).routes()
        self.configure(gateway.settings)

    def configure(self, settings: Settings) -> None:
        self._discovery = Discovery(settings, self._endpoints)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        request_id = f"{self._id_prefix}-{next(self._numbers):x}"
        current_request_id.set(request_id)
        current_request.set(request)
        origin = request.headers.get("Origin")
        response = await (
            self._route(request, request_id) if origin is None else self._from_page(request, request_id, origin)
        )
        if self._gateway.stopping:
            # The client's next request then opens a new connection, to another replica.
            response.force_close()
        return response

    async def _from_page(self, request: web.BaseRequest, request_id: str, origin: str) -> web.StreamResponse:
        if not origins.is_allowed(origin, self._gateway.settings):
            count_denial("policy_denied")
            error = RpcError(REFUSED, "[policy_denied] This origin may not call. The setting is allowedOrigins.")
            return json_response(error.body(None), request_id, 403)
        response = web.Response(status=204) if request.method == "OPTIONS" else await self._route(request, request_id)
        response.headers.update(origins.cors_headers(origin, request.headers.get("Access-Control-Request-Headers", "")))
        return response

    async def _route(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        path = request.path
        try:
            handler = self._routes.get(path) or self._routes.get(path.rstrip("/"))
            if handler is None and (document := self._discovery.documents.get(path.rstrip("/"))):
                return json_response(document, request_id)
            if handler is None:
                raise RpcError(INVALID_REQUEST, f"[not_found] Nothing is here. MCP is at {self._endpoint}.", 404)
            return await handler(request, request_id)
        except RpcError as error:
            response = json_response(error.body(None), request_id, error.status)
            if error.status == 405:
                response.headers["Allow"] = "POST"
        except Unauthorized as error:
            response = json_response(RpcError(REFUSED, str(error.refusal)).body(None), request_id, 401)
            given = self._gateway.settings.auth.gateway_header in request.headers
            response.headers["WWW-Authenticate"] = self._discovery.challenge(path.rstrip("/"), given)
        except Exception as error:
            refusal = Refusal.of(error)
            response = refusal_response(refusal, RpcError(REFUSED, str(refusal)).body(None), request_id)
        return response

    def _either_transport(self, request: web.BaseRequest, request_id: str) -> Awaitable[web.StreamResponse]:
        return (self.legacy.stream if opens_legacy_stream(request) else self._streamable)(request, request_id)

    async def _health(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        gateway = self._gateway
        up = gateway.authz.replicas.available.is_set() and gateway.broker.small.available.is_set()
        up = up and not gateway.stopping
        return json_response(b'{"status":"ok"}' if up else b'{"status":"unavailable"}', request_id, 200 if up else 503)
