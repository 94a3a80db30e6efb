"""Seeded mutations of each target, and the inputs that once broke a parser."""

import importlib
import json
import random

import msgspec
import pytest

from devicegate.refusal import Refusal
from devicegate_broker.workers.appium_mcp.replies import Reply, read_reply
from devicegate_broker.workers.connection import Response
from devicegate_broker.workers.interface import FateUnknown
from devicegate_broker.workers.screenshots import screenshot_result
from tests.fuzz import TARGETS, credentials, worker_replies
from tests.fuzz.mutations import DEEP, mutated


@pytest.mark.parametrize("name", TARGETS)
async def test_mutated_seeds(name):
    target, chance = importlib.import_module(f"tests.fuzz.{name}"), random.Random(1)
    for data in (*target.SEEDS, *(mutated(chance.choice(target.SEEDS), chance) for _ in range(500))):
        await target.run(data)


async def test_the_seed_token_is_accepted():
    token = credentials.signed(*credentials.lines({}, {}).split(b"\n"))
    assert (await credentials.decider.authenticate(token)).identity.subject == "ada"


@pytest.mark.parametrize("parser", [worker_replies.webdriver, worker_replies.webdriver_error, worker_replies.mcp])
async def test_a_reply_nested_too_deep_has_an_unknown_fate(parser):
    with pytest.raises(FateUnknown):
        await parser(b'{"id":1,"result":%b,"value":%b}' % (DEEP, DEEP))


def passed_on(body):
    whole = worker_replies.mcp_client._result(Response(200, {}, body), 1, msgspec.Raw)
    return json.loads(read_reply(whole).for_caller(whole, "other", "w").decode())


def test_invalid_utf8_in_a_tool_result_is_replaced():
    body = b'{"id":1,"result":{"content":[{"type":"text","text":"\xc3\xa9\x99"}]}}'
    assert passed_on(body)["content"][0]["text"] == "é\ufffd"


async def test_invalid_utf8_in_a_webdriver_value_is_replaced():
    assert json.loads(bytes(await worker_replies.webdriver(b'{"value":["a\x8c"]}'))) == ["a\ufffd"]


async def test_a_control_character_in_a_screenshot_is_refused():
    with pytest.raises(Refusal, match="not a readable image"):
        await screenshot_result(worker_replies.as_json(worker_replies.PNG.decode() + "\0"), None, None)


def test_half_an_emoji_does_not_lose_a_tool_result():
    body = b'{"id":1,"result":{"content":[{"type":"text","text":"a\\ud83d b"}]}}'
    assert worker_replies.mcp_client._result(Response(200, {}, body), 1, Reply).text == "a? b"
