"""The REST routes under /v1/assistant/chat. Sends are buffered JSON only: there is no event stream."""

import asyncio
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from devicegate_cli.sandbox.mobilerun import script
from devicegate_cli.sandbox.mobilerun.chat import Chat, Turn
from devicegate_cli.sandbox.mobilerun.script import Json
from devicegate_cli.sandbox.mobilerun.service import Account, ApiError, Service

SERVICE = web.AppKey("service", Service)
_CHAT = "/v1/assistant/chat"
_OK = {"ok": True}
_routes = web.RouteTableDef()


def make_app(service: Service) -> web.Application:
    app = web.Application(middlewares=[_errors], client_max_size=64 * 2**20)
    app[SERVICE] = service
    app.add_routes(_routes)
    return app


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return web.json_response(error.body, status=error.status)


def _account(request: web.Request) -> Account:
    account = request.app[SERVICE].accounts.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
    if not account:
        raise ApiError(401, "Invalid API key")
    return account


async def _body(request: web.Request, *texts: str) -> Json:
    try:
        body = await request.json()
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise ApiError(400, "The body must be a JSON object")
    for name in texts:
        if not isinstance(body.get(name), str) or not body[name]:
            raise ApiError(400, f"{name} is required")
    return body


def _limit(request: web.Request, route: str, default: int, most: int) -> int:
    if request.app[SERVICE].route != route:
        raise ApiError(404, "Not found")
    limit = request.query.get("limit", str(default))
    if not limit.isdecimal() or not 1 <= int(limit) <= most:
        raise ApiError(400, f"limit must be 1 to {most}")
    return int(limit)


@_routes.get(f"{_CHAT}/sessions")
async def _list(request: web.Request) -> web.Response:
    chats = [chat for chat in _account(request).chats.values() if chat.fields["status"] == "active"]
    chats.sort(key=lambda chat: (chat.fields["pinned"], chat.last_active_at), reverse=True)
    row = {"kind": "chat", "episode": 1, "sourceExecutionId": None}
    return web.json_response({"sessions": [chat.session() | row | {"workflowId": chat.workflow_id} for chat in chats]})


@_routes.post(f"{_CHAT}/sessions")
async def _create(request: web.Request) -> web.Response:
    account, body, key = _account(request), await _body(request, "title"), request.headers.get("Idempotency-Key", "")
    if reply := account.recall("create", key, body):
        return web.json_response(reply)
    chat = Chat(body["title"], body.get("description"), request.app[SERVICE].slow_seconds)
    account.chats[chat.id] = chat
    return web.json_response(account.remember("create", key, body, {"session": chat.session()}))


@_routes.patch(_CHAT + "/sessions/{id}")
async def _update(request: web.Request) -> web.Response:
    chat, body = _account(request).chat(request.match_info["id"], even_archived=True), await _body(request)
    changes = {name: body[name] for name in chat.fields if name in body}
    if not changes or changes.get("status", "active") not in ("active", "archived"):
        raise ApiError(400, "Nothing valid to change")
    if "title" in changes and chat.workflow_id:
        raise ApiError(409, "A workflow manages this title", code="session_title_managed_by_workflow")
    if changes.get("status") == "archived":
        if chat.active:
            raise ApiError(409, "A turn is in flight")
        changes["pinned"] = False
    chat.fields |= changes
    return web.json_response({"session": chat.session()})


@_routes.get(f"{_CHAT}/messages")
async def _flat_history(request: web.Request) -> web.Response:
    account, limit = _account(request), _limit(request, "flat", 20, 100)
    chat = account.chat(request.query.get("sessionId", ""), even_archived=True)
    return web.json_response(chat.flat_history(limit))


@_routes.get(_CHAT + "/sessions/{id}/messages")
async def _paged_history(request: web.Request) -> web.Response:
    account, limit = _account(request), _limit(request, "paged", 10, 20)
    page = account.chat(request.match_info["id"]).page(limit, request.query.get("before"))
    if page is None:
        raise ApiError(400, "before names no message of this session")
    return web.json_response(page)


@_routes.post(f"{_CHAT}/message")
async def _send(request: web.Request) -> web.Response:
    service, account, body = request.app[SERVICE], _account(request), await _body(request, "sessionId", "message")
    chat, steps = account.chat(body["sessionId"]), script.steps_of(body["message"], first=False)
    chat.replaced |= "replaced" in steps
    if chat.replaced:
        raise ApiError(410, "The session's machine was replaced", code="session_machine_replaced", recovery="handoff")
    if "broke" in steps or not account.has_credits:
        raise ApiError(402, "Insufficient credits")
    if chat.active:
        raise ApiError(409, "A turn is already in flight")
    if account.max_turns is not None and sum(each.active for each in account.chats.values()) >= account.max_turns:
        raise ApiError(409, "Too many parallel turns", code="parallel_limit_reached")
    turn = chat.begin(body["message"])
    with suppress(TimeoutError):
        async with asyncio.timeout(service.cutoff_seconds):
            await turn.ended.wait()
    error = turn.error if turn.outcome else "Turn exceeded 110s; it is still running"
    reply = {"chatSessionId": chat.id, "assistantText": turn.text} | ({"errorText": error} if error else {})
    return web.json_response(reply, status=200 if turn.outcome else service.cutoff_status)


@_routes.post(f"{_CHAT}/abort")
async def _abort(request: web.Request) -> web.Response:
    account, body = _account(request), await _body(request, "sessionId")
    chat, expected = account.chat(body["sessionId"]), body.get("expectedTurnId")
    if not chat.active and not expected:
        chat.dismiss_questions()
    if not chat.active or expected not in (None, chat.turns[-1].id):
        return web.Response(status=204)
    turn = chat.turns[-1]
    turn.abort_requested = True
    if seconds := request.app[SERVICE].stop_seconds:
        asyncio.get_running_loop().call_later(seconds, _stop, chat, turn)
        if expected:
            raise ApiError(409, "The turn has not stopped yet")
    else:
        _stop(chat, turn)
    return web.json_response(_OK)


def _stop(chat: Chat, turn: Turn) -> None:
    if turn.outcome is None:
        chat.end("aborted")


@_routes.post(f"{_CHAT}/permission")
async def _permission(request: web.Request) -> web.Response:
    account, body = _account(request), await _body(request, "permissionId", "response")
    # The only action here is devices.reset, which cannot be approved with `always`.
    if body["response"] not in ("once", "reject"):
        raise ApiError(400, "response must be once or reject for this action")
    chat = account.chat_with_card(body["permissionId"], "tool-hitl-approval")
    _require_open(chat, body["permissionId"])
    if body["response"] == "once":
        chat.resolve(body["permissionId"], {"response": "once"}, "That was approved.")
    else:
        chat.resolve(body["permissionId"], None, "That was rejected, so I left it.")
    return web.json_response(_OK)


@_routes.post(f"{_CHAT}/question")
async def _question(request: web.Request) -> web.Response:
    account, body = _account(request), await _body(request, "questionId")
    card_id, answers, key = body["questionId"], body.get("answers"), request.headers.get("Idempotency-Key", "")
    if not account.recall("question", key, body):
        chat = account.chat_with_card(card_id, "tool-question")
        _require_open(chat, card_id)
        chosen = _chosen(answers, len(chat.cards[card_id]["input"]["questions"]))
        chat.resolve(card_id, {"answers": answers}, f"You chose {chosen}.")
    return web.json_response(account.remember("question", key, body, _OK))


@_routes.post(f"{_CHAT}/question/reject")
async def _reject_question(request: web.Request) -> web.Response:
    account, card_id = _account(request), (await _body(request, "questionId"))["questionId"]
    chat = account.chat_with_card(card_id, "tool-question")
    if card_id in chat.open_cards:
        chat.resolve(card_id, None, "You dismissed my question.")
    return web.json_response(_OK)


def _require_open(chat: Chat, card_id: str) -> None:
    if card_id not in chat.open_cards:
        raise ApiError(404, "The card is no longer outstanding")


def _chosen(answers: Any, questions: int) -> str:
    with suppress(TypeError, AttributeError):
        texts = [each.get("label") or each.get("custom") for selections in answers for each in selections]
        if len(answers) == questions and all(answers) and all(texts):
            return ", ".join(texts)
    raise ApiError(400, "answers needs one non-empty list of selections for each question")
