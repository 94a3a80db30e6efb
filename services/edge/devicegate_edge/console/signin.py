"""Signing in to the console: with a key, or through an OpenID issuer. The cookie never holds a key."""

import base64
import hashlib
import hmac
import logging
import secrets
import time
from typing import Any
from urllib.parse import quote_plus

import aiohttp
from aiohttp import web
from yarl import URL

from devicegate import oidc
from devicegate.authz.v1.authz_pb2 import IssueTokenRequest, RevokeTokenRequest
from devicegate.cache import Cache
from devicegate.common.v1.common_pb2 import Identity
from devicegate.errors import StartupError
from devicegate.limits import MAX_UNAUTHENTICATED_BYTES
from devicegate.refusal import Refusal
from devicegate.rpc.security import strip_bearer
from devicegate.settings import Issuer
from devicegate.settings.environment import secret_from
from devicegate_edge.api import as_api
from devicegate_edge.console import cookies
from devicegate_edge.console.pages import HEADERS
from devicegate_edge.convert import as_object
from devicegate_edge.gateway import Gateway, Unauthorized
from devicegate_edge.jsonrpc import encode, parse_body
from devicegate_edge.web import Handler, json_response, read_body

log = logging.getLogger(__name__)

_LOGIN_SECONDS = 600
_ISSUER_FAILURES = (aiohttp.ClientError, TimeoutError, ValueError, KeyError, TypeError, StartupError)


class SignIn:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._endpoints: Cache[Issuer, dict[str, Any]] = Cache(64)

    def routes(self) -> dict[str, Handler]:
        return {
            "/console/issuers": as_api(self._list_issuers),
            "/console/signin": as_api(self._with_key),
            "/console/signout": as_api(self._sign_out),
            "/console/login": _as_page(self._begin),
            "/console/callback": _as_page(self._finish),
        }

    def _issuers(self) -> list[Issuer]:
        settings = self._gateway.settings
        return [issuer for issuer in settings.auth.oauth if issuer.client_id and settings.public_url]

    async def _list_issuers(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        """`hasCookie` spares a visitor who has not signed in a call that would be audited as a denial."""
        has_cookie = bool(cookies.console_credential(request, self._gateway.settings))
        issuers = [issuer.issuer[0] for issuer in self._issuers()]
        return json_response(encode({"issuers": issuers, "hasCookie": has_cookie}), request_id)

    async def _with_key(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        _require_console(request)
        key = strip_bearer(
            str(as_object(parse_body(await read_body(request, MAX_UNAUTHENTICATED_BYTES))).get("key", ""))
        )
        await self._gateway.identify(key, "console/signin", request_id, cost=1)
        issued = await self._gateway.authz.ask("IssueToken", IssueTokenRequest(api_key=key, request_id=request_id))
        return self._signed_in(json_response(b"{}", request_id), issued.token, issued.identity)

    async def _sign_out(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        _require_console(request)
        token = cookies.console_credential(request, self._gateway.settings)
        if token.startswith("st_"):
            await self._gateway.authz.ask("RevokeToken", RevokeTokenRequest(token=token, request_id=request_id))
        response = json_response(b"{}", request_id)
        cookies.set_cookie(response, cookies.SESSION, "", 0, self._gateway.settings)
        return response

    async def _begin(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        number = request.query.get("issuer", "0")
        issuer, state, verifier = self._issuer(number), secrets.token_urlsafe(24), secrets.token_urlsafe(48)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        query = {"response_type": "code", "client_id": issuer.client_id or "", "redirect_uri": self._callback(number)}
        query |= {"scope": " ".join(issuer.console_scopes), "state": state}
        query |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        target = URL((await self._discovered(issuer))["authorization_endpoint"]).update_query(query)
        response = web.Response(status=303, headers=HEADERS | {"Location": str(target)})
        cookies.set_cookie(
            response, cookies.LOGIN, f"{number}.{state}.{verifier}", _LOGIN_SECONDS, self._gateway.settings
        )
        return response

    async def _finish(self, request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        settings, query = self._gateway.settings, request.query
        number, state, verifier = [*cookies.read_cookie(request, cookies.LOGIN, settings).split("."), "", ""][:3]
        if not state or not hmac.compare_digest(state.encode(), query.get("state", "").encode(errors="replace")):
            raise Refusal("unauthenticated", "This sign-in was not begun in this browser, or it took too long.")
        issuer = self._issuer(number)
        # Each issuer has a callback of its own, so one cannot have another's code sent to it.
        if (
            query.get("for", "0") != number
            or query.get("iss", issuer.issuer[0]) not in issuer.issuer
            or "code" not in query
        ):
            raise Refusal("unauthenticated", "The issuer did not grant the sign-in.")
        form = {"grant_type": "authorization_code", "code": query["code"], "redirect_uri": self._callback(number)}
        tokens = await self._exchange(issuer, form | {"code_verifier": verifier})
        refusal = Refusal("unauthenticated", "The issuer gave no token.")
        # Either counts only if AuthZ accepts it. So an ID token needs the client's id among the audiences.
        for token in (tokens.get("access_token"), tokens.get("id_token")):
            try:
                if isinstance(token, str) and token.count(".") == 2:
                    who = await self._gateway.identify(token, "console/signin", request_id, cost=1)
                    response = web.Response(status=303, headers=HEADERS | {"Location": "./"})
                    cookies.set_cookie(response, cookies.LOGIN, "", 0, settings)
                    return self._signed_in(response, token, who)
            except Unauthorized as error:
                refusal = error.refusal
        raise refusal

    async def _exchange(self, issuer: Issuer, form: dict[str, str]) -> dict[str, Any]:
        client_id, headers = issuer.client_id or "", {}
        if issuer.client_secret_env:
            secret = secret_from(issuer.client_secret_env, "auth.oauth: clientSecretEnv")
            login = f"{quote_plus(client_id)}:{quote_plus(secret)}"
            headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()
        endpoint, form = (await self._discovered(issuer))["token_endpoint"], form | {"client_id": client_id}
        async with (
            oidc.session() as http,
            http.post(endpoint, data=form, headers=headers, allow_redirects=False) as response,
        ):
            return await oidc.read_json(response)

    async def _discovered(self, issuer: Issuer) -> dict[str, Any]:
        document = self._endpoints.get(issuer)
        if document is None:
            async with oidc.session() as http:
                document = await oidc.discover(http, issuer)
            self._endpoints.put(issuer, document, time.monotonic() + _LOGIN_SECONDS)
        return document

    def _issuer(self, number: str) -> Issuer:
        issuer = {str(index): issuer for index, issuer in enumerate(self._issuers())}.get(number)
        if issuer is None:
            raise Refusal("not_found", "There is no such issuer. It needs clientId, and the gateway needs publicUrl.")
        return issuer

    def _callback(self, number: str) -> str:
        base = (self._gateway.settings.public_url or "").rstrip("/")
        return f"{base}/console/callback" + ("" if number == "0" else f"?for={number}")

    def _signed_in(self, response: web.Response, token: str, who: Identity) -> web.Response:
        seconds = max(1, round(who.expires_at_ms / 1000 - time.time()))
        cookies.set_cookie(response, cookies.SESSION, token, seconds, self._gateway.settings)
        return response


def _require_console(request: web.BaseRequest) -> None:
    if request.method != "POST" or not cookies.is_from_console(request):
        raise Refusal("policy_denied", "Only the console's own page may do this.")


def _as_page(handler: Handler) -> Handler:
    """A browser is looking, so a failure is plain text."""

    async def handle(request: web.BaseRequest, request_id: str) -> web.StreamResponse:
        try:
            return await handler(request, request_id)
        except Refusal as refusal:
            status, text = 400, refusal.message
        except _ISSUER_FAILURES as error:
            log.warning("A sign-in failed at the issuer: %s", error or type(error).__name__)
            status, text = 502, "The issuer could not be asked, or it refused. The gateway's log has the cause."
        return web.Response(status=status, text=f"Sign-in failed. {text}\n", headers=HEADERS)

    return handle
