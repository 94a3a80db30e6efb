"""The edge through real processes. The phones are simulated, and appium-mcp is the stand-in."""

import asyncio
import gzip
import json

import pytest

from tests.support.appium_mcp_standin import standin
from tests.support.gateway import SESSIONS, key_of, key_record, official_client, running_gateway
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

MODERN = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
KEYS = [
    key_record("ann"),
    key_record("root", scopes=["appium:use", "appium:admin", "x"]),
    key_record("idle", scopes=["y"]),
]
PING = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
AUTHORIZATION = f"Authorization: Bearer {key_of('ann')}".encode()


@pytest.fixture(scope="module")
def phones():
    with simulated_phones(2) as farm:
        yield farm


@pytest.fixture(scope="module")
def gateway(phones):
    with standin(phones.url) as upstream:
        settings = {
            "allowedOrigins": ["https://app.example.com"],
            "auth": {"apiKeys": KEYS, "rateLimit": "100000/60000", "toolScopes": {f"{SESSIONS}:list": ["x"]}},
            "tenants": {"default": {"pools": ["mcp"]}},
            "workers": [phones.worker(), {"name": "mcp", "kind": "appium-mcp", "url": upstream.url, "pool": "mcp"}],
        }
        with running_gateway(settings) as running:
            yield running


@pytest.fixture
def ann(gateway):
    return gateway.caller("ann")


def tool_call(arguments, name=SESSIONS):
    return f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"{name}","arguments":{arguments}}}}}'


async def raw(gateway, *headers, body=b"", length=None):
    """The status and body of the first answer to a request that may promise more than it sends."""
    reader, writer = await asyncio.open_connection("127.0.0.1", gateway.edge.port)
    lines = [b"POST /mcp HTTP/1.1", b"Host: x", b"Content-Length: %d" % (length or len(body)), *headers]
    writer.write(b"\r\n".join([*lines, b"", body]))
    try:
        answer = await asyncio.wait_for(reader.read(65536), 20)
        return int(answer.split()[1]), answer
    finally:
        writer.close()


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
@pytest.mark.parametrize(("options", "version"), [({}, MODERN), ({"mode": "legacy"}, "2025-11-25")])
async def test_the_official_client(gateway, path, options, version):
    async with official_client(gateway.base + path, key_of("ann"), **options) as caller:
        assert caller.client.protocol_version == version
        assert SESSIONS in await caller.tools()
        assert (await caller.manage("list")).code == "insufficient_scope"
        assert (await caller.call("auth_whoami")).json["subject"] == "ann"
        uri = (await eventually(lambda: resources(caller)))[0].uri
        assert uri in (await caller.client.read_resource(uri)).contents[0].text


async def resources(caller):
    return (await caller.client.list_resources(cache_mode="bypass")).resources


@pytest.mark.parametrize("asked", ["2025-03-26", "2025-06-18", "2025-11-25", "1999", ["x"]])
async def test_the_handshake_agrees_on_a_revision_and_keeps_no_session(ann, asked):
    answer = await ann.rpc("initialize", {"protocolVersion": asked})
    agreed = answer.json["result"]["protocolVersion"]
    assert agreed == (asked if "2025" in str(asked) else "2025-11-25")
    assert answer.headers["Mcp-Session-Id"] != (await ann.rpc("initialize")).headers["Mcp-Session-Id"]
    headers = {"MCP-Protocol-Version": agreed, "Mcp-Session-Id": "from-another-server"}
    assert (
        await ann.http(json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    ).status == 202
    assert (await ann.rpc("ping", headers=headers)).json["result"] == {}


async def test_abandoned_handshakes_never_reach_a_worker(gateway, ann):
    stats = gateway.settings["workers"][1]["url"].replace("/sse", "/stats")
    await eventually(lambda: has_tool(ann, "appium_app_lifecycle"))
    before = (await gateway.bearer("").http("GET", stats)).json
    batch = [{"jsonrpc": "2.0", "id": number, "method": "initialize"} for number in range(100)]
    for answer in await asyncio.gather(*(ann.http(json=batch) for _ in range(10))):
        assert [each["id"] for each in answer.json if "result" in each] == list(range(100))
    assert (await gateway.bearer("").http("GET", stats)).json == before


@pytest.mark.parametrize("accept", [None, "application/json", "*/*", "Text/Event-Stream"])
async def test_every_accept_value_is_served(gateway, accept):
    status, answer = await raw(gateway, AUTHORIZATION, *([f"Accept: {accept}".encode()] if accept else []), body=PING)
    assert status == 200
    assert (b"text/event-stream" if accept == "Text/Event-Stream" else b"application/json") in answer


@pytest.mark.parametrize(
    ("changed", "code"),
    [
        ({}, None),
        ({"Mcp-Name": "=?base64?YXV0aF93aG9hbWk=?="}, None),
        ({"Mcp-Name": "auth_logout"}, -32020),
        ({"Mcp-Name": "=?base64?!?="}, -32020),
        ({"Mcp-Method": "tools/list"}, -32020),
        ({"MCP-Protocol-Version": "2025-11-25"}, -32020),
    ],
)
async def test_headers_must_agree_with_the_body(ann, changed, code):
    headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "auth_whoami"} | changed
    answer = await ann.rpc("tools/call", {"name": "auth_whoami", "_meta": META}, headers)
    assert (answer.status, answer.json.get("error", {}).get("code")) == (400 if code else 200, code)


async def has_tool(caller, name):
    return name in await caller.tools()


def lint(schema):
    if isinstance(schema, dict):
        assert schema.get("type") != "array" or isinstance(schema.get("items"), dict), schema
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        lint(part)


async def test_listed_schemas_are_flat_and_show_only_what_the_caller_may_use(gateway, ann):
    await eventually(lambda: has_tool(ann, "appium_app_lifecycle"))
    everything, hers = await gateway.caller("root").tools(), await ann.tools()
    for tool in everything.values():
        schema = tool["inputSchema"]
        assert schema["type"] == "object" and not {"oneOf", "anyOf", "allOf"} & schema.keys()
        assert "authToken" not in schema["properties"]
        lint(schema)
    actions = [set(tools[SESSIONS]["inputSchema"]["properties"]["action"]["enum"]) for tools in (everything, hers)]
    assert actions[0] - actions[1] == {"list", "attach"}
    assert set(await gateway.caller("idle").tools()) == {"auth_login", "auth_whoami", "auth_logout"}
    assert (await gateway.caller("idle").create()).code == "insufficient_scope"


@pytest.mark.parametrize(
    ("arguments", "runs"),
    [
        ('{"action":"LIST"}', True),
        ('{"action":" list\\r\\n"}', True),
        ('{"Action":"list"}', True),
        ('{"\\u0061ction":"l\\u0069st"}', True),
        ('{"action":"select","action":"list"}', True),
        (json.dumps('{"ACTION":"List"}'), True),
        ('{"action":null,"Action":"list"}', True),
        ('{"action":"select","Action":"list"}', False),
        ('{"action":["list"]}', False),
        ('{"action":"list\\u0000"}', False),
        ('[{"action":"list"}]', False),
    ],
)
async def test_no_spelling_of_an_action_slips_past_its_scope(gateway, ann, arguments, runs):
    denied, allowed = [
        (await caller.http(data=tool_call(arguments))).json["result"]["content"][0]["text"]
        for caller in (ann, gateway.caller("root"))
    ]
    assert denied.startswith("[insufficient_scope]" if runs else "[invalid_argument]")
    assert allowed.startswith("No active sessions" if runs else "[invalid_argument]")


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"jsonrpc":', 400, "not valid JSON"),
        (b'"\xff"', 400, "not valid JSON"),
        (b'"\\ud800"', 400, "not valid JSON"),
        (b"1e999", 400, "out of range"),
        (b"9" * 5000, 400, "out of range"),
        (b"[]", 400, "1 to 100"),
        (b"[" * 65 + b"]" * 65, 400, "64 levels"),
        (b'{"id":1,"method":"ping"}', 400, "jsonrpc"),
        (PING.replace(b"1", b"null"), 400, "id must be"),
        (PING.replace(b'"ping"', b"7"), 400, "method must be"),
        (PING.replace(b"}", b',"params":[]}'), 400, "params must be"),
        (PING.replace(b"ping", b"pong"), 200, "no method 'pong'"),
        (PING.replace(b"ping", b"tools/call"), 200, "params.name"),
        (PING.replace(b"ping", b"resources/read"), 200, "params.uri"),
        (tool_call("{}", "appium_screenshots"), 200, "Did you mean 'appium_screenshot'"),
        (tool_call('"{"'), 200, "not valid JSON"),
        (tool_call('{"maxWidth":"wide"}', "appium_screenshot"), 200, "maxWidth must be a number"),
        (b"\xef\xbb\xbf" + PING + b"\r\n", 200, '"result":{}'),
    ],
    ids=lambda value: str(value)[-24:],
)
async def test_bad_input_is_told_its_cause_but_only_with_a_credential(gateway, ann, body, status, cause):
    answer = await ann.http(data=body)
    assert answer.status == status and cause in answer.body.decode()
    assert (await gateway.bearer("").http(data=body)).status == 401


@pytest.mark.parametrize(
    ("header", "status"),
    [
        (b"Origin: https://app.example.com", 200),
        (b"Origin: http://localhost:6274", 200),
        (b"Origin: https://app.example.com.other.example", 403),
        (b"Origin: http://app.example.com", 403),
        (b"Origin: null", 403),
        (b"Origin: http://[", 403),
        (b"Origin: http://localhost/\xff", 403),
        (b"MCP-Protocol-Version: \xff", 400),
        (b"Mcp-Method: \xff", 400),
        (b"Content-Type: \xff", 200),
    ],
)
async def test_origins_and_odd_headers(gateway, header, status):
    assert (await raw(gateway, AUTHORIZATION, header, body=PING))[0] == status


async def test_credentials_paths_and_methods(gateway, ann):
    nobody = gateway.bearer("")
    for credential in (b"Bearer \xff", b"Bearer", b"Basic YTpi", b"Bearer ak_ann_wrong", b"Bearer " + b"a" * 17000):
        status, answer = await raw(gateway, b"Authorization: " + credential, body=PING)
        assert status == 401 and b"WWW-Authenticate: Bearer" in answer
    assert (await nobody.http(data=tool_call(json.dumps({"authToken": key_of("ann")}), "auth_whoami"))).status == 401
    assert (await nobody.http("GET", f"{gateway.base}/health")).json == {"status": "ok"}
    assert "not_found" in (await nobody.http("GET", f"{gateway.base}/metrics")).json["error"]["message"]
    assert [(await ann.http(method)).status for method in ("GET", "DELETE")] == [405, 405]
    assert (await ann.http(data=gzip.compress(PING), headers={"Content-Encoding": "gzip"})).status == 415


async def test_size_limits(gateway, ann):
    assert (await raw(gateway, length=64 * 1024 + 1))[0] == 401
    assert (await raw(gateway, b"Expect: 100-continue", length=1 << 20))[0] == 401
    assert (await raw(gateway, AUTHORIZATION, b"Expect: 100-continue", length=1 << 20))[0] == 100
    assert (await raw(gateway, AUTHORIZATION, length=(32 << 20) + 1))[0] == 413

    async def endless():
        for _ in range(33):
            yield b" " * (1 << 20)

    assert (await ann.http(data=endless())).status == 413


async def test_arguments_that_grow_when_written_out_are_refused_at_the_edge(ann):
    await eventually(lambda: has_tool(ann, "appium_driver_settings"))
    arguments = '{"action":"update","settings":{"a":[' + "1e15," * 2_000_000 + "0]}}"
    assert b"[too_large]" in (await ann.http(data=tool_call(arguments, "appium_driver_settings"))).body


async def test_six_megabytes_arrive_whole(gateway, phones):
    source = "<a>" + "x" * 6_000_000 + "</a>"
    async with gateway.client("ann") as caller:
        session = await caller.open(capabilities={"udid": "udid-android-1"})
        phones.respond("/source$", 200, {"value": source}, times=1)
        assert source in (await caller.call("appium_get_page_source")).text
        (await caller.manage("delete", session)).ok()


@pytest.mark.parametrize("service", ["authz", "broker"])
async def test_a_service_that_is_down_is_unavailable_and_recovers(gateway, service):
    root, process = gateway.caller("root"), getattr(gateway, service)

    async def works():
        return (await root.manage("list")).code == "ok"

    async def unhealthy():
        return (await root.http("GET", f"{gateway.base}/health")).status == 503

    process.kill()
    await eventually(unhealthy)
    called, listed = await asyncio.gather(root.manage("list"), root.rpc("tools/list"))
    assert called.code == "unavailable"
    assert listed.status == (503 if service == "authz" else 200)
    process.start()
    await eventually(works, 60)


async def test_the_credential_as_an_argument(gateway, phones):
    gateway.edge_flags = ["--httpStream"]
    gateway.edge.restart()
    try:
        for options in ({}, {"mode": "legacy"}):
            async with official_client(gateway.url, "", **options) as caller:
                assert "authToken" in (await caller.tools())[SESSIONS]["inputSchema"]["properties"]
                assert (await caller.call("auth_whoami")).code == "unauthenticated"
                token = (await caller.call("auth_login", apiKey=key_of("ann"))).json["sessionToken"]
                session = await caller.open(authToken=token, capabilities={"udid": "udid-android-1"})
                (await caller.call(SESSIONS, action="delete", sessionId=session, authToken=token)).ok()
                assert token not in repr(phones.requests) + gateway.logs()
        assert (await gateway.caller("idle").call("auth_whoami", authToken=key_of("root"))).json["subject"] == "idle"
    finally:
        gateway.edge_flags = []
        gateway.edge.restart()
