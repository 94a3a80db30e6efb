"""The sandbox's Mobilerun on a background thread. The `#words` that steer a turn are in its script.py."""

import asyncio
import copy
from contextlib import contextmanager

from aiohttp import web

from devicegate_cli.sandbox.mobilerun.api import make_app
from devicegate_cli.sandbox.mobilerun.service import Service
from tests.support.faulty import Fault, FaultyServer

ROUTES = ("flat", "paged")


def mobilerun_key(tenant):
    return f"dr_sk_secret-of-{tenant}"


def chat_named_by(request):
    return (request.body or request.query).get("sessionId") or request.path.partition("/sessions/")[2].split("/")[0]


class Mobilerun(FaultyServer):
    """`service` has the switches `route`, `cutoff_seconds`, `cutoff_status`, `slow_seconds` and `stop_seconds`.

    Every fault switch takes `times`, and `chat` to meet only requests that name that conversation.
    """

    SEND = r"^POST .*/message$"
    HISTORY = r"^GET .*/messages$"
    ANSWER = r"^POST .*/(permission|question|question/reject)$"

    def __init__(self, route, tenants):
        super().__init__()
        self.tenants = tenants
        self.service = Service(map(mobilerun_key, tenants), route)
        self.base_url = f"{self.url}/v1"
        self._cuts = []
        self._frozen = {}

    @property
    def env(self):
        """For `running_gateway(env=...)`."""
        return {f"{tenant.upper()}_MOBILERUN_KEY": mobilerun_key(tenant) for tenant in self.tenants}

    def tenant(self, name, profile="full", **more):
        """An entry for the `tenants` setting."""
        return {"mobilerun": {"apiKeyEnv": f"{name.upper()}_MOBILERUN_KEY", "profile": profile}} | more

    def settings(self, **more):
        """Every tenant with the profile `full`."""
        return {"mobilerun": {"baseUrl": self.base_url}, "tenants": {t: self.tenant(t) for t in self.tenants}} | more

    def account(self, tenant):
        """It has `chats`, and the switches `has_credits` and `max_turns`."""
        return self.service.accounts[mobilerun_key(tenant)]

    def chat(self, chat):
        """It has `active`, `turns`, `open_cards`, and the switches `replaced` and `workflow_id`."""
        return next(account.chats[chat] for account in self.service.accounts.values() if chat in account.chats)

    def deliveries(self, chat, message):
        """How many turns this text has started."""
        return [turn.messages[0]["parts"][0]["text"] for turn in self.chat(chat).turns].count(message)

    def sends(self, chat):
        """Every send that was tried, refused and cut ones too."""
        return [request for request in self.seen(self.SEND) if chat_named_by(request) == chat]

    def polls(self, chat):
        return [request for request in self.seen(self.HISTORY) if chat_named_by(request) == chat]

    def end_turn(self, chat, outcome="completed", error=""):
        self.on_thread(self.chat(chat).end, outcome, error)

    def open_card(self, chat, word="question"):
        """`word` is question, questions or approval. Gives the card's id. Once it is answered the turn goes on."""
        return self.on_thread(self.chat(chat).open_card, word)

    def fail(self, pattern, status, retry_after=None, body="", **options):
        headers = None if retry_after is None else {"Retry-After": str(retry_after)}
        return self.respond(pattern, status, body, headers, **options)

    def cut_send(self, moment, chat=None, times=1):
        """Cut the connection `before` the message is stored, `during` its turn, or `after` its turn has ended."""
        if moment != "during":
            return self.drop(self.SEND, acted={"before": False, "after": True}[moment], chat=chat, times=times)
        self._cuts.append(Fault(self.SEND, lambda request: chat in (None, chat_named_by(request)), times))
        return self._cuts[-1]

    def lag_history(self, chat):
        """History shows the conversation as it is now, until `release`."""

        def freeze():
            frozen, live = copy.copy(self.chat(chat)), self.chat(chat)
            frozen.turns = [copy.copy(turn) for turn in live.turns]
            frozen.cards, messages = copy.deepcopy((live.cards, [turn.messages for turn in live.turns]))
            for turn, own in zip(frozen.turns, messages, strict=True):
                turn.messages = own
            return frozen

        fault = self._add(self.HISTORY, chat=chat)
        self._frozen[chat] = fault, self.on_thread(freeze)
        return fault

    def clear_faults(self):
        super().clear_faults()
        self._cuts.clear()

    def _make_app(self):
        return make_app(self.service)

    def _add(self, pattern, chat=None, **options):
        if chat:
            options["when"] = lambda request: chat_named_by(request) == chat
        return super()._add(pattern, **options)

    async def _carry_out(self, request, incoming, handler):
        if cut := next((cut for cut in self._cuts if cut.meets(request)), None):
            cut.hits += 1
            # The handler stores the message before it first waits.
            asyncio.get_running_loop().call_soon(incoming.transport.abort)
        response = await handler(incoming)
        lag, frozen = self._frozen.get(chat_named_by(request), (None, None))
        if lag and not lag.released.is_set() and request.method == "GET" and response.status == 200:
            limit = int(request.query.get("limit", 10))
            flat = self.service.route == "flat"
            return web.json_response(
                frozen.flat_history(limit) if flat else frozen.page(limit, request.query.get("before"))
            )
        return response


@contextmanager
def simulated_mobilerun(route="paged", tenants=("acme", "globex")):
    mobilerun = Mobilerun(route, tenants)
    mobilerun.start()
    try:
        yield mobilerun
    finally:
        mobilerun.stop()
