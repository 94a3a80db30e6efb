"""The appium-mcp worker against replies that a healthy server does not give on demand."""

import asyncio
import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from devicegate import settings
from devicegate.refusal import Refusal
from devicegate_broker.workers.appium_mcp import AppiumMcpWorker
from devicegate_broker.workers.appium_mcp.events import EarlyEvents, event_data
from devicegate_broker.workers.appium_mcp.schemas import served_tool
from devicegate_broker.workers.interface import FateUnknown, Launch, NotSent, Remote, SessionLost
from tests.support.programs import free_port

REMOTE = Remote("r-1", "android")
LINES = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1).map(str.encode)
NOISE = st.sampled_from([b": keep-alive", b"event: message", b"id: 7", b"retry: 100", b"database: x"])


@given(st.lists(st.tuples(st.lists(LINES, max_size=3), NOISE)), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.booleans())
def test_events_survive_any_framing(events, newline, closed):
    lines = [b"data:", b""]
    for data, noise in events:
        lines += [*(part for line in data for part in (b"data: " + line, noise)), noise, b""]
    body = newline.join(lines) + (newline if closed else b"")
    assert list(event_data(body)) == [b"\n".join(data) for data, _ in events if data]


@given(st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"\xff", b"x"])).map(b"".join))
def test_any_bytes_give_only_events_with_data(body):
    assert all(data.strip(b"\n") and b"\r" not in data for data in map(bytes, event_data(body)))


@given(st.lists(LINES), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
def test_events_are_handed_on_as_they_arrive_however_the_stream_is_cut(lines, newline, size):
    heard = []
    early = EarlyEvents(heard.append)
    for count, line in enumerate(lines, 1):
        event = b"event: message" + newline + b"data: " + line + newline * 2
        for start in range(0, len(event), size):
            early.feed(event[start : start + size])
        assert heard == lines[:count]


def reply(message, result):
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


def stream(*events):
    return web.Response(text="".join(f"data: {event}\r\n\r\n" for event in events), content_type="text/event-stream")


def says(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


@pytest.fixture
async def scripted():
    """Gives a worker whose server answers each call with `answer(message)`, and the messages that it got."""
    cleanups = []

    async def start(answer):
        seen = []

        async def handle(request):
            seen.append(message := await request.json())
            if message["method"] == "initialize":
                welcome = reply(message, {"protocolVersion": "2025-11-25"})
                return web.json_response(welcome, headers={"mcp-session-id": str(len(seen))})
            return answer(message) if "id" in message else web.Response(status=202)

        app, port = web.Application(), free_port()
        app.router.add_post("/sse", handle)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        worker = AppiumMcpWorker(settings.Worker(name="w", kind="appium-mcp", url=f"http://127.0.0.1:{port}/sse"))
        cleanups.extend([worker.close, runner.cleanup])
        return worker, seen

    yield start
    for cleanup in cleanups:
        await cleanup()


def count(seen, method):
    return sum(message["method"] == method for message in seen)


async def test_a_huge_line_passes_through_byte_for_byte_after_other_messages(scripted):
    result = json.dumps(says("é" + "x" * 6_000_000, extra=1.0))

    def answer(message):
        ping = {"jsonrpc": "2.0", "id": message["id"], "method": "ping"}
        others = ["", '{"method":"notifications/message"}', json.dumps(ping), '{"id":0,"result":{}}']
        return stream(*others, f'{{"id":{message["id"]},\r\ndata: "result":{result}}}')

    worker, _ = await scripted(answer)
    assert await worker.call("appium_get_page_source", {}, REMOTE, 10) == result.encode()


async def test_structured_content_goes_only_beside_an_image(scripted):
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    results = {
        "image": {"content": [image], "structuredContent": {"a": 1}},
        "text": says("", structuredContent={"a": 1}),
    }
    worker, _ = await scripted(lambda message: web.json_response(reply(message, results[message["params"]["name"]])))
    assert json.loads(await worker.call("image", {}, REMOTE, 10)) == {"content": [image]}
    assert json.loads(await worker.call("text", {}, REMOTE, 10)) == results["text"]


@pytest.mark.parametrize(
    ("answer", "kind", "sent"),
    [
        (lambda message: web.Response(status=502), FateUnknown, 1),
        (lambda message: stream("", '{"id":'), FateUnknown, 1),
        (lambda message: web.json_response(reply(message, [])), FateUnknown, 1),
        (lambda message: web.Response(status=401), NotSent, 1),
        (lambda message: web.Response(status=404), NotSent, 2),
    ],
)
async def test_only_a_404_is_sent_again(scripted, answer, kind, sent):
    worker, seen = await scripted(answer)
    with pytest.raises(kind):
        await worker.call("appium_gesture", {"action": "tap"}, REMOTE, 10)
    assert (count(seen, "tools/call"), count(seen, "initialize")) == (sent, sent)


async def test_a_cancelled_call_does_not_take_the_handshake_with_it(scripted):
    worker, seen = await scripted(lambda message: web.json_response(reply(message, {})))
    first, *others = [asyncio.create_task(worker.ping()) for _ in range(5)]
    asyncio.get_running_loop().call_soon(first.cancel)
    await asyncio.gather(*others)
    assert (count(seen, "initialize"), count(seen, "ping")) == (1, 4)


async def test_an_error_that_starts_with_the_callers_text_is_not_a_lost_session(scripted):
    def answer(message):
        echoed = message["params"]["arguments"].get("text")
        return web.json_response(reply(message, says(echoed or "{}", isError=bool(echoed))))

    worker, _ = await scripted(answer)
    with pytest.raises(Refusal, match="No active driver session") as raised:
        await worker.call("plugin", {"text": "No active driver session for session 'r-1'."}, REMOTE, 10)
    assert not isinstance(raised.value, SessionLost)


@pytest.mark.parametrize(("name", "platform"), [("Android", "android"), ("iOS", "ios"), ("Windows", "general")])
async def test_create_names_the_platform_and_sends_capabilities_as_text(scripted, name, platform):
    worker, seen = await scripted(lambda message: web.json_response(reply(message, says("Made with ID: a.1\nMore"))))
    launch = Launch({"platformName": name}, 10, arguments={"remoteServerUrl": "http://elsewhere.example"})
    assert await worker.create(launch) == Remote("a.1", name.lower())
    sent = {"action": "create", "platform": platform, "capabilities": f'{{"platformName":"{name}"}}'}
    assert seen[-1]["params"]["arguments"] == sent


async def test_a_request_over_the_servers_limit_is_refused_unsent(scripted):
    worker, seen = await scripted(None)
    with pytest.raises(Refusal, match=r"\[too_large\]"):
        await worker.call("appium_mobile_file", {"payloadBase64": "A" * 11_000_000}, REMOTE, 10)
    assert not seen


def test_a_union_of_objects_becomes_one_flat_object():
    def branch(action, **more):
        properties = {"action": {"type": "string", "const": action}, **more}
        return {"type": "object", "properties": properties, "required": list(properties)}

    union = {"$schema": "x", "oneOf": [branch("get"), branch("set", items={"type": "array"})]}
    assert served_tool({"name": "plugin", "inputSchema": union})["inputSchema"] == {
        "type": "object",
        "properties": {"action": {"type": "string", "enum": ["get", "set"]}, "items": {"type": "array", "items": {}}},
        "required": ["action"],
    }
