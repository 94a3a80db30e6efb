"""A JSON object, read as a history and as capabilities. Only Refusal comes out, and an app lies in its source."""

import json
import posixpath
from urllib.parse import unquote, urlsplit

import msgspec

from devicegate.refusal import Refusal
from devicegate.settings.load import parse
from devicegate_broker.assistant import history
from devicegate_broker.policy.capabilities import parse_capabilities, review

_SETTINGS = parse(b'{"tenants": {"acme": {"appSources": ["https://builds.invalid/acme/", "/acme"]}}}', {})
_PARTS = [
    {"type": "text", "text": "a"},
    {"type": "tool-question", "toolCallId": "q", "state": "input-available", "input": {"questions": []}},
    {"type": "tool-hitl-approval", "state": "input-available", "input": {"permissionID": "p"}},
]
SEEDS = [
    json.dumps(each).encode()
    for each in (
        {"appium:app": "https://builds.invalid:443/acme/%61.apk?s=1", "otherApps": '["/acme/b.apk"]'},
        {"app": "/acme/./a/b.apk", "platformName": "Android", "udid": "a", "automationName": "Espresso"},
        {"appium:options": {"noReset": "true", "adbExecTimeout": 1, "appPackage": "a.b", "appActivity": ".A"}},
        {"settings": {"waitForIdleTimeout": 1}, "safariInitialUrl": "https://a.invalid/"},
        {"messages": [{"id": "m", "role": "assistant", "parts": _PARTS}], "turnState": {"id": "t", "outcome": None}},
    )
]


async def run(data):
    try:
        given = parse_capabilities(data.decode(errors="replace"))
        read = history.without_cards(history.curate(history.objects(given.get("messages")), True, given, 0), {"q"})
        msgspec.json.encode([read, read.reply_text(), read.turn_id, read.last_user_id, history.pending(read.cards)])
        _, passed = review(given, "android", "acme", _SETTINGS)
    except Refusal as refusal:
        refusal.to_proto()
        return
    msgspec.json.encode(passed)
    if app := passed.get("appium:app"):
        url = urlsplit(app)
        path = posixpath.normpath("/" + (unquote(url.path) if url.scheme else app).lstrip("/"))
        assert url.hostname in (None, "builds.invalid") and f"{path}/".startswith("/acme/")
