"""HTTP+SSE, progress and cancellation, with two of each service on Valkey. The phone and Mobilerun are simulated."""

import asyncio
import base64
import io
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from PIL import Image

from tests.support import unguarded
from tests.support.gateway import SESSIONS, OfficialCaller, key_of, key_record, leave, running_gateway
from tests.support.mobilerun import simulated_mobilerun
from tests.support.phones import simulated_phones
from tests.support.programs import eventually
from tests.support.turns import Agent
from tests.support.valkey import valkey_server

NAMES = ("ann", "bob", "cy", "holder", "leaver")
KEYS = [key_record(name, "acme", ["appium:use", "assistant:use"]) for name in NAMES]
CREATE = {"name": SESSIONS, "arguments": {"action": "create", "platform": "android"}}
EVENTS = {"Accept": "application/json, text/event-stream"}


@pytest.fixture(scope="module")
def gateway():
    with valkey_server() as valkey, simulated_mobilerun(tenants=("acme",)) as mobilerun, simulated_phones(1) as phones:
        settings = mobilerun.settings(
            store=valkey.url,
            tenants={"acme": mobilerun.tenant("acme", pools=["rack"])},
            auth={"apiKeys": KEYS, "maxSessions": 1, "rateLimit": "100000/60000"},
            workers=[phones.worker(pool="rack")],
        )
        with running_gateway(settings, env=mobilerun.env, replicas=2) as running:
            running.phones, running.mobilerun = phones, mobilerun
            yield running


@pytest.fixture
async def busy(gateway):
    """The only phone is held, so a create waits."""
    holder = gateway.caller("holder")
    await holder.open()
    yield
    for name in ("ann", "bob", "cy", "holder"):
        await gateway.caller(name).delete_all()


def base(gateway, edge):
    return f"http://127.0.0.1:{gateway.edges[edge].port}"


class Stream:
    def __init__(self, gateway, name, response):
        self.gateway, self.name, self.response = gateway, name, response

    async def data(self):
        """The next event's data, or None at the end."""
        async with asyncio.timeout(30):
            while line := await self.response.content.readline():
                if line.startswith(b"data: "):
                    return line[6:].strip().decode()
        return None

    async def read(self):
        return json.loads(await self.data())

    async def post(self, edge, method, params=None, request_id=1, name=None):
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}}
        caller = self.gateway.bearer("") if (name or self.name) == "" else self.gateway.caller(name or self.name)
        message |= {"id": request_id} if request_id else {}
        return (await caller.http(url=base(self.gateway, edge) + self.path, json=message)).status


@asynccontextmanager
async def stream_of(gateway, name, edge=0):
    headers = gateway.caller(name).headers if name else {}
    async with (
        aiohttp.ClientSession(headers=headers, read_bufsize=8 << 20) as http,
        http.get(f"{base(gateway, edge)}/sse") as response,
    ):
        assert response.status == 200
        stream = Stream(gateway, name, response)
        stream.path = await stream.data()
        yield stream


@asynccontextmanager
async def over_sse(gateway, name, **options):
    async with Client(sse_client(f"{gateway.base}/sse", gateway.caller(name).headers), **options) as client:
        yield OfficialCaller(client)


async def has_session(gateway, name, wanted=True):
    async def is_so():
        return ("sessionId=" in (await gateway.caller(name).manage("list")).ok().text) == wanted

    await eventually(is_so)


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}])
async def test_the_official_client_drives_a_session(gateway, options):
    async with over_sse(gateway, "ann", **options) as caller:
        assert SESSIONS in await caller.tools()
        session = await caller.open()
        assert "<" in (await caller.call("appium_get_page_source")).ok().text
        (await caller.manage("delete", session)).ok()


async def test_posts_to_another_edge_are_answered_whole_and_once(gateway, busy):
    gateway.phones.large_screenshot()
    async with stream_of(gateway, "holder") as stream:
        for edge in (0, 1):
            assert await stream.post(edge, "tools/call", {"name": "appium_screenshot"}) == 202
            (image,) = [block for block in (await stream.read())["result"]["content"] if block["type"] == "image"]
            assert len(image["data"]) > 64 << 10
            Image.open(io.BytesIO(base64.b64decode(image["data"]))).load()
        for number in range(1, 21):
            assert await stream.post(1, "ping", request_id=number) == 202
        assert sorted([(await stream.read())["id"] for _ in range(20)]) == list(range(1, 21))


async def strangers_posts(gateway):
    async with stream_of(gateway, "ann") as stream:
        statuses = [await stream.post(edge, "ping", request_id="bob", name="bob") for edge in range(len(gateway.edges))]
        await stream.post(0, "ping", request_id="ann")
        return statuses, (await stream.read())["id"]


async def test_only_the_opener_can_post(gateway):
    assert await strangers_posts(gateway) == ([404, 404], "ann")
    nobody = gateway.bearer("")
    assert (await nobody.http("GET", f"{gateway.base}/sse")).status == 401
    assert (await nobody.http(url=f"{gateway.base}/messages?sessionId=x", json={})).status == 401
    for query in ("", "?sessionId=%ff", "?sessionId=" + "x" * 5000):
        assert (await gateway.caller("ann").http(url=f"{gateway.base}/messages{query}", json={})).status == 404


async def test_a_closed_stream_withdraws_its_waiting_creates(gateway, busy):
    async with stream_of(gateway, "ann") as here, stream_of(gateway, "bob") as there:
        for edge, stream in enumerate((here, there)):
            await stream.post(edge, "tools/call", CREATE)
            await has_session(gateway, stream.name)
    for stream in (here, there):
        await has_session(gateway, stream.name, False)
        assert await stream.post(1, "ping") == 404


async def test_progress_comes_during_a_queue_wait_and_a_turn(gateway, busy):
    async def first_progress(client, tool, arguments):
        heard = asyncio.Queue()

        async def hear(progress, total, message):
            heard.put_nowait(message)

        call = asyncio.create_task(client.call_tool(tool, arguments, progress_callback=hear))
        message = await asyncio.wait_for(heard.get(), 30)
        return call, message

    async def follow(name, connection):
        async with connection as caller:
            chat = await Agent(gateway, name).chat()
            send = {"operation": "send_message", "sessionId": chat, "message": "#hold", "waitSeconds": 30}
            (create, queued), (turn, running) = await asyncio.gather(
                first_progress(caller.client, SESSIONS, CREATE["arguments"]),
                first_progress(caller.client, "assistant", send),
            )
            assert "queue" in queued and "turn" in running
            gateway.mobilerun.end_turn(chat)
            assert json.loads((await turn).content[0].text)["status"] == "completed"
            await leave(create)
            await has_session(gateway, name, False)

    await asyncio.gather(
        follow("ann", gateway.client("ann")),
        follow("bob", gateway.client("bob", mode="legacy")),
        follow("cy", over_sse(gateway, "cy")),
    )


async def test_progress_crosses_edges_ahead_of_the_answer_and_only_when_asked_for(gateway, busy):
    unasked = asyncio.create_task(gateway.caller("cy").rpc("tools/call", CREATE, EVENTS))
    async with stream_of(gateway, "ann") as asking, stream_of(gateway, "bob") as silent:
        await silent.post(1, "tools/call", CREATE)
        await has_session(gateway, "bob")
        await has_session(gateway, "cy")
        await asking.post(1, "tools/call", CREATE | {"_meta": {"progressToken": 0}})
        assert (await asking.read())["params"]["progressToken"] == 0
        await silent.post(0, "notifications/cancelled", {"requestId": 1}, None)
        assert "[cancelled]" in json.dumps((await silent.read())["result"])
        await gateway.caller("cy").delete_all()
        assert (await unasked).headers["Content-Type"] == "application/json"
        await asking.post(0, "notifications/cancelled", {"requestId": 1}, None)
        count = 1
        while "params" in (message := await asking.read()):
            assert count < (count := message["params"]["progress"])
        assert "[cancelled]" in json.dumps(message["result"])
        await asking.post(1, "ping", request_id=2)
        assert (await asking.read())["id"] == 2
    await has_session(gateway, "ann", False)


async def cancel(caller, headers):
    message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert (await caller.http(json=message, headers=headers)).status == 202


async def handshake(caller):
    return {"Mcp-Session-Id": (await caller.rpc("initialize")).headers["Mcp-Session-Id"]}


async def test_a_cancellation_through_another_edge_ends_only_its_own_call(gateway, busy):
    ann, elsewhere = gateway.caller("ann"), gateway.caller("ann", 1)
    mine, other = await handshake(ann), await handshake(ann)
    first = asyncio.create_task(ann.rpc("tools/call", CREATE, mine))
    await has_session(gateway, "ann")
    assert (await ann.create()).code == "quota_exceeded"
    await cancel(elsewhere, mine)
    assert b"[cancelled]" in (await first).body
    await has_session(gateway, "ann", False)

    async def again():
        """The same id, as soon as the quota is back."""
        while b"[quota_exceeded]" in (answer := await ann.rpc("tools/call", CREATE, mine)).body:
            await asyncio.sleep(0.05)
        return answer

    later = asyncio.create_task(again())
    script = asyncio.create_task(gateway.caller("cy").rpc("tools/call", CREATE))
    await has_session(gateway, "ann")
    await has_session(gateway, "cy")
    await cancel(gateway.caller("bob", 1), mine)
    await cancel(elsewhere, other)
    await cancel(elsewhere, {})
    await cancel(gateway.caller("cy", 1), {})
    # A cancellation that does count, and comes last, shows that the others have had their time.
    last = asyncio.create_task(gateway.caller("bob").rpc("tools/call", CREATE, other))
    await has_session(gateway, "bob")
    await cancel(gateway.caller("bob", 1), other)
    assert b"[cancelled]" in (await last).body
    assert not script.done()
    await leave(script)
    await has_session(gateway, "cy", False)
    await gateway.caller("holder").delete_all()
    assert b"ID: " in (await asyncio.wait_for(later, 30)).body


async def test_a_stream_ends_with_its_credential_or_its_edge_and_httpstream_needs_no_header(gateway):
    """One test, so that the edge restarts while the other stream waits for its next check."""
    async with stream_of(gateway, "leaver") as revoked:
        auth = gateway.settings["auth"] | {"apiKeys": KEYS[:-1]}
        gateway.write_settings(gateway.settings | {"auth": auth})
        async with stream_of(gateway, "ann", 1) as stream:
            assert await asyncio.to_thread(gateway.edges[1].stop) == 0
            assert await stream.data() is None

        gateway.edge_flags.append("--httpStream")
        await asyncio.to_thread(gateway.edges[1].restart)
        async with stream_of(gateway, "", 1) as anonymous, stream_of(gateway, "ann", 1) as owned:
            for arguments, text in (({}, "[unauthenticated]"), ({"authToken": key_of("ann")}, '"ann"')):
                assert await anonymous.post(1, "tools/call", {"name": "auth_whoami", "arguments": arguments}) == 202
                assert text in (await anonymous.read())["result"]["content"][0]["text"]
            assert (await gateway.bearer("").http(url=base(gateway, 1) + owned.path, json={})).status == 404

        assert await revoked.data() is None


async def test_a_stranger_can_post_and_cancel_with_the_guard_off():
    with simulated_phones(1) as phones:
        settings = {"auth": {"apiKeys": KEYS}, "tenants": {"acme": {"pools": ["rack"]}}}
        settings["workers"] = [phones.worker(pool="rack")]
        with running_gateway(settings, replicas=2, command=unguarded.command("stream_ownership")) as gateway:
            assert await strangers_posts(gateway) == ([202, 202], "bob")
            await gateway.caller("holder").open()
            anns = await handshake(gateway.caller("ann"))
            waiting = asyncio.create_task(gateway.caller("ann").rpc("tools/call", CREATE, anns))
            await has_session(gateway, "ann")
            await cancel(gateway.caller("bob", 1), anns)
            assert b"[cancelled]" in (await waiting).body
