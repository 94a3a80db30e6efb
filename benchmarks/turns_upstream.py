"""The simulated Mobilerun as a process, with routes that count its polls and open its cards."""

import asyncio
import sys
import time

from aiohttp import web
from aiohttp.typedefs import Handler

from devicegate_cli.sandbox.mobilerun.api import make_app
from devicegate_cli.sandbox.mobilerun.service import Service


def counting_app(key: str) -> web.Application:
    service = Service([key])
    chats, polls = service.accounts[key].chats, 0
    opened: dict[str, float] = {}

    @web.middleware
    async def count(request: web.Request, handler: Handler) -> web.StreamResponse:
        nonlocal polls
        polls += request.path.endswith("/messages")
        return await handler(request)

    def open_card(chat: str) -> None:
        chats[chat].open_card("question")
        opened[chat] = time.time()

    async def open_cards(request: web.Request) -> web.Response:
        step = float(request.query["over"]) / len(chats)
        for number, chat in enumerate(chats):
            asyncio.get_running_loop().call_later(number * step, open_card, chat)
        return await state(request)

    async def state(_: web.Request) -> web.Response:
        active, turns = sum(chat.active for chat in chats.values()), sum(len(chat.turns) for chat in chats.values())
        return web.json_response({"at": time.time(), "polls": polls, "active": active, "turns": turns, "cards": opened})

    app = make_app(service)
    app.middlewares.append(count)
    app.add_routes([web.post("/state", state), web.post("/cards", open_cards)])
    return app


if __name__ == "__main__":
    web.run_app(
        counting_app(sys.argv[2]),
        host="127.0.0.1",
        port=int(sys.argv[1]),
        backlog=4096,
        access_log=None,
        print=lambda _: print("ready", flush=True),
    )
