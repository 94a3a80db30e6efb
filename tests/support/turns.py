"""A gateway in front of the simulated Mobilerun, and an agent that talks to it."""

from contextlib import contextmanager

from tests.support.gateway import key_record, running_gateway
from tests.support.mobilerun import simulated_mobilerun

USE, SHARED, APPROVE = "assistant:use", "assistant:shared", "assistant:approve"
KEYS = [
    key_record("alice", "acme", [USE]),
    key_record("bob", "acme", [USE]),
    key_record("admin", "acme", [], roles=["admin"]),
    key_record("lead", "acme", [USE, SHARED]),
    key_record("pat", "acme", [USE, APPROVE]),
    key_record("gina", "globex", [USE, SHARED, APPROVE]),
    key_record("twin", "twin", [USE, SHARED, APPROVE], subject="alice"),
    key_record("sam", "small", [USE]),
    key_record("sue", "small", [USE]),
]


@contextmanager
def assistant_gateway(route="paged", auth=None, **options):
    """The gateway has `mobilerun`. The tenant `twin` has acme's key, and `small` may run three turns."""
    with simulated_mobilerun(route, ("acme", "globex", "small")) as mobilerun:
        settings = mobilerun.settings(auth={"apiKeys": KEYS} | (auth or {}))
        settings["tenants"] |= {"twin": mobilerun.tenant("acme"), "small": mobilerun.tenant("small", maxTurns=3)}
        with running_gateway(settings, env=mobilerun.env, **options) as gateway:
            gateway.mobilerun = mobilerun
            yield gateway


class Agent:
    def __init__(self, gateway, name, edge=0):
        self.caller = gateway.caller(name, edge)

    async def do(self, operation, **arguments):
        result = await self.caller.call("assistant", operation=operation, **arguments)
        assert "dr_sk_" not in result.text
        return result

    async def chat(self):
        return (await self.do("create_session", title="A task")).json["session"]["id"]

    async def send(self, chat, message, wait=30):
        return await self.do("send_message", sessionId=chat, message=message, waitSeconds=wait)

    async def read(self, chat, **arguments):
        return (await self.do("get_messages", sessionId=chat, **arguments)).json

    async def running(self, message="#hold"):
        chat = await self.chat()
        assert (await self.send(chat, message, 1)).json["status"] == "running"
        return chat

    async def card(self, word):
        """A new conversation whose turn is blocked on a card, and the card's id."""
        chat = await self.chat()
        (card,) = card_ids((await self.send(chat, f"#{word}")).json)
        return chat, card

    async def permit(self, card, response):
        return await self.do("answer_permission", permissionId=card, response=response)

    async def answer(self, card, label="Friday"):
        return await self.do("answer_question", questionId=card, answers=[[{"label": label}]])


def card_ids(result):
    pending = result["pending"]
    return [card["permissionId"] for card in pending["permissions"]] + [c["questionId"] for c in pending["questions"]]
