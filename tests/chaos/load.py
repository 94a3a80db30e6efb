"""Tenants that use the gateway and try each other's ids, and the check of what reached the simulated upstreams."""

import asyncio
import itertools
import json
import re
from collections import Counter
from contextlib import suppress

import aiohttp

from devicegate_broker.workers.interface import MARKER
from tests.support.gateway import SESSIONS

TENANTS = ("acme", "globex", "initech")
_COLUMNS = 300


class Failed(Exception):
    pass


class Load:
    def __init__(self, gateway, phones, mobilerun):
        self.gateway, self.phones, self.mobilerun = gateway, phones, mobilerun
        self.running = True
        self.codes = Counter()
        self.violations = []
        # The session that each tap was meant for. None is a tap on another tenant's session.
        self.taps = {}
        self.confirmed_taps = set()
        self.confirmed_messages = set()
        self._numbers = itertools.count(1)
        self._sessions, self._chats = {}, {}

    async def work(self, tenant, name, random):
        while self.running:
            caller = self.gateway.caller(name, random.randrange(2))
            with suppress(Failed):
                await self.visit(tenant, caller, random.randint(1, 5), lambda: random.uniform(0, 0.25))

    async def trespass(self, tenant, name, random):
        while self.running:
            await asyncio.sleep(random.uniform(0, 0.5))
            caller, other = self.gateway.caller(name, random.randrange(2)), random.choice(TENANTS)
            if other == tenant or other not in self._chats:
                continue
            session, chat = self._sessions[other], self._chats[other]
            tool, arguments = random.choice(
                [
                    ("appium_gesture", self._tap(None) | {"sessionId": session}),
                    (SESSIONS, {"action": "delete", "sessionId": session}),
                    ("assistant", {"operation": "get_messages", "sessionId": chat}),
                    ("assistant", {"operation": "send_message", "sessionId": chat, "message": "trespass"}),
                ]
            )
            with suppress(Failed):
                await self._call(caller, tool, **arguments)
                self.violations.append(f"{tenant} reached {other}: {arguments}")

    async def visit(self, tenant, caller, taps=1, pause=lambda: 0):
        """Every kind of call once, or `Failed`. It first deletes whatever an earlier visit left."""
        await asyncio.sleep(pause())
        listed = await self._call(caller, SESSIONS, action="list")
        for left in re.findall(r"sessionId=([\w-]+)", listed.text):
            await self._call(caller, SESSIONS, action="delete", sessionId=left)
        created = await self._call(caller, SESSIONS, action="create", platform="android")
        session = self._sessions[tenant] = created.session_id
        for _ in range(taps):
            await asyncio.sleep(pause())
            tap = self._tap(session)
            await self._call(caller, "appium_gesture", sessionId=session, **tap)
            self.confirmed_taps.add((tap["x"], tap["y"]))
        opened = await self._call(caller, "assistant", operation="create_session", title=tenant)
        chat = self._chats[tenant] = opened.json["session"]["id"]
        message = f"#reply {tenant} {next(self._numbers)}"
        sent = await self._call(
            caller, "assistant", operation="send_message", sessionId=chat, message=message, waitSeconds=2
        )
        if sent.json["status"] == "completed":
            self.confirmed_messages.add(message)
        await self._call(caller, SESSIONS, action="delete", sessionId=session)

    def check_upstreams(self):
        """Adds to `violations`."""
        add, taps, owners = self.violations.append, Counter(), {}
        for request in self.phones.seen(r"^POST .*/actions$"):
            move = next(step for step in request.body["actions"][0]["actions"] if "x" in step)
            taps[point := (move["x"], move["y"])] += 1
            meant_for = self.taps[point]
            if meant_for is None or owners.setdefault(request.path, meant_for) != meant_for:
                add(f"the tap {point} reached another's session")
        sends = self.mobilerun.seen(self.mobilerun.SEND)
        messages = Counter(request.body["message"] for request in sends)
        creates = Counter(request.capabilities[MARKER] for request in self.phones.seen(self.phones.CREATE))
        # A create may be preceded by one plain session that wipes the phone.
        self.violations += [f"{each} was created {count} times" for each, count in creates.items() if count > 2]
        self.violations += [f"{each} was done twice" for each, count in (taps + messages).items() if count > 1]
        confirmed = self.confirmed_taps | self.confirmed_messages
        self.violations += [f"{each} was confirmed but not done" for each in confirmed - {*taps, *messages}]
        self.violations += [f"a trespass was sent: {json.dumps(r.body)}" for r in sends if "trespass" in str(r.body)]
        if self.phones.double_holds:
            add(f"a phone was leased twice, {self.phones.double_holds} times")
        return {"creates": creates.total(), "taps": taps.total(), "messages": messages.total()}

    def _tap(self, session):
        y, x = divmod(next(self._numbers), _COLUMNS)
        self.taps[x, y] = session
        return {"action": "tap", "x": x, "y": y}

    async def _call(self, caller, tool, /, **arguments):
        """Anything but HTTP 200 or a broken connection fails the run: an outage is never a 401 or a 500."""
        try:
            result = await caller.call(tool, **arguments)
        except aiohttp.ClientError:
            self.codes["connection lost"] += 1
            raise Failed("connection lost") from None
        self.codes[result.code] += 1
        if result.is_error:
            raise Failed(result.text)
        return result
