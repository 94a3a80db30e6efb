"""One tenant's Mobilerun account, over its REST API. It repeats no request that acts."""

import time
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from yarl import URL

from devicegate.downloads import read_capped
from devicegate.limits import MAX_RESULT_BYTES
from devicegate.network import is_loopback
from devicegate.refusal import Refusal
from devicegate_broker import metrics
from devicegate_broker.assistant import errors
from devicegate_broker.assistant.errors import MobilerunError
from devicegate_broker.assistant.history import History, Json, curate, objects

MAX_MESSAGES = 100
REQUEST_SECONDS = 15
# Mobilerun cuts a buffered send off at 110 s.
_SEND_SECONDS = 120
_MAX_TURNS_A_PAGE = 20
# What a route that is not served may answer.
_NO_ROUTE = (200, 400, 404, 405, 410, 501)


def _segment(text: str) -> str:
    if not text.strip("."):
        raise errors.no_conversation()
    return quote(text, safe="")


def _proxy_for(url: URL) -> str | None:
    """Not aiohttp's `trust_env`, which reads .netrc on every request and sends even loopback to the proxy."""
    host = url.host or ""
    return None if is_loopback(host) or proxy_bypass(host) else getproxies().get(url.scheme)


class Account:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, key: str) -> None:
        self._http = http
        self._base = str(URL(base_url)).rstrip("/") + "/assistant/chat"
        self._proxy = _proxy_for(URL(base_url))
        self._key = key
        self._paged = True
        self.up = True
        # Set by Retry-After. It holds back every poll of the account, not only the one that was told.
        self.quiet_until = 0.0

    async def sessions(self) -> list[Json]:
        return objects((await self._request("list", "GET", "/sessions?kind=chat")).get("sessions"))

    async def create(self, fields: Json, idempotency_key: str) -> Json:
        return await self._request("create", "POST", "/sessions", fields, idempotency_key)

    async def update(self, chat: str, fields: Json) -> Json:
        return await self._request("update", "PATCH", f"/sessions/{_segment(chat)}", fields)

    async def send(self, chat: str, message: str) -> Json:
        return await self._request("send", "POST", "/message", {"sessionId": chat, "message": message})

    async def abort(self, chat: str, turn_id: str | None) -> None:
        await self._request(
            "abort", "POST", "/abort", {"sessionId": chat} | ({"expectedTurnId": turn_id} if turn_id else {})
        )

    async def answer(self, route: str, fields: Json, idempotency_key: str) -> None:
        await self._request("answer", "POST", route, fields, idempotency_key)

    async def history(self, chat: str, limit: int) -> History:
        """At least `limit` messages where there are so many, and every open card.

        One 404 does not say whether the route or the conversation is missing, so both routes are tried.
        """
        if (pause := self.quiet_until - time.monotonic()) > 0:
            raise errors.too_many_requests(pause)
        failures = []
        for paged in (self._paged, not self._paged):
            try:
                history = await (self._paged_history(chat, limit) if paged else self._flat_history(chat))
            except MobilerunError as error:
                if error.status not in _NO_ROUTE:
                    raise
                failures.append(error)
            else:
                self._paged = paged
                return history
        raise next((failure for failure in failures if failure.status in (404, 410)), failures[0])

    async def _flat_history(self, chat: str) -> History:
        # Always the most: here a card is seen only if its message is.
        began = time.time()
        body = await self._request("read", "GET", f"/messages?sessionId={_segment(chat)}&limit={MAX_MESSAGES}")
        return curate(_list(body, "messages"), True, body, began)

    async def _paged_history(self, chat: str, limit: int) -> History:
        began = time.time()
        path = f"/sessions/{_segment(chat)}/messages?limit={min(_MAX_TURNS_A_PAGE, (limit + 1) // 2)}"
        page = await self._request("read", "GET", path)
        messages, turn = _list(page, "data"), page.get("turn")
        while len(messages) < limit and page.get("hasMore") and page.get("firstId") and objects(page["data"]):
            page = await self._request("read", "GET", f"{path}&before={_segment(str(page['firstId']))}")
            messages[:0] = _list(page, "data")
        return curate(messages, not page.get("hasMore"), turn if isinstance(turn, dict) else {}, began)

    async def _request(self, doing: str, method: str, path: str, body: Json | None = None, key: str = "") -> Json:
        try:
            with metrics.waited.get():
                answer = await self._exchange(doing, method, path, body, key)
        except Refusal as refusal:
            self._count(refusal.code)
            raise
        self._count("ok")
        return answer

    def _count(self, outcome: str) -> None:
        self.up = outcome not in metrics.MOBILERUN_DOWN
        metrics.mobilerun_requests.labels(outcome).inc()

    async def _exchange(self, doing: str, method: str, path: str, body: Json | None, key: str) -> Json:
        acts = method != "GET"
        headers = {"Authorization": f"Bearer {self._key}", "Accept": "application/json"}
        headers |= {"Content-Type": "application/json"} if acts else {}
        headers |= {"Idempotency-Key": key} if key else {}
        seconds = _SEND_SECONDS if doing == "send" else REQUEST_SECONDS
        try:
            async with self._http.request(
                method,
                URL(self._base + path, encoded=True),
                data=None if body is None else msgspec.json.encode(body),
                headers=headers,
                proxy=self._proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=5),
            ) as response:
                content = await read_capped(response, MAX_RESULT_BYTES)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise errors.no_answer("no connection", acts=False) from None
        except (aiohttp.ClientError, TimeoutError):
            raise errors.no_answer("the connection broke or timed out", acts) from None
        if response.status >= 300:
            pause = errors.retry_after(response.headers.get("Retry-After", ""))
            self.quiet_until = max(self.quiet_until, time.monotonic() + pause)
            raise errors.explain(doing, acts, response.status, _decode(content.replace(self._key.encode(), b"")), pause)
        decoded = _decode(content or b"{}")
        if not isinstance(decoded, dict):
            raise errors.no_answer("its reply is not JSON", acts, response.status)
        return decoded


def _decode(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except (ValueError, RecursionError):
        return None


def _list(body: Json, name: str) -> list[Json]:
    if not isinstance(body.get(name), list):
        raise errors.no_answer("its history has an unknown shape", acts=False, status=200)
    return objects(body[name])
