"""The default mode, `--gateway`, set up by variables. The worker is the appium-mcp stand-in."""

import json

import grpc
import pytest

from devicegate.authz.v1 import authz_pb2 as pb
from devicegate.authz.v1.authz_pb2_grpc import AuthzServiceStub
from tests.support.appium_mcp_standin import standin
from tests.support.gateway import TOKENS, key_of, key_record, running_gateway
from tests.support.issuer import local_issuer
from tests.support.phones import simulated_phones
from tests.support.programs import eventually

SCOPES = ["farm:use"]
SIZE = "appium_get_window_size"


@pytest.fixture(scope="module")
def issuers():
    with local_issuer() as up, local_issuer() as down:
        down.down = True
        yield up, down


@pytest.fixture(scope="module")
def gateway(issuers):
    keys = [key_record(name, scopes=SCOPES) for name in ("ci", "other")]
    keys += [key_record("hasty", "slow"), key_record("old", roles=["admin"]), key_record("boss", roles=["root"])]
    variables = {
        "API_KEYS": json.dumps(keys),
        "OAUTH": json.dumps([issuer.setting() for issuer in issuers]),
        "TOOL_SCOPES": json.dumps({"appium_screenshot": "farm:see", "appium_gestrue": ["farm:touch"]}),
        "DEFAULT_SCOPES": "farm:use",
        "ADMIN_ROLE": "root",
        "MAX_SESSIONS": "1",
        "SESSION_ID_ARGS": "deviceSession",
        "SESSION_TOOLS": "plugin_open_session",
    }
    with simulated_phones() as phones, standin(f"http://127.0.0.1:{phones.port}") as worker:
        devices = [
            {"name": f"p{n}", "platform": "android", "capabilities": {"appium:udid": f"udid-android-{n}"}}
            for n in (1, 2)
        ]
        settings = {
            "tenants": {"slow": {"rateLimit": "2/1h"}},
            "workers": [{"name": "mac", "kind": "appium-mcp", "url": worker.url, "devices": devices}],
        }
        with running_gateway(settings, env={f"APPIUM_MCP_AUTH_{k}": v for k, v in variables.items()}) as running:
            yield running


@pytest.fixture
async def ci(gateway):
    caller = gateway.caller("ci")

    async def worker_is_known():
        return "plugin_peek" in await caller.tools()

    await eventually(worker_is_known, 30)
    yield caller
    await caller.delete_all()


async def test_no_good_credential_is_401_and_health_is_open(gateway):
    for credential in ("", "ak_ci_wrong", "st_wrong"):
        caller = gateway.bearer(credential)
        assert (await caller.rpc("tools/list")).status == 401
        call = {"name": "auth_whoami", "arguments": {"authToken": key_of("ci")}}
        assert (await caller.rpc("tools/call", call)).status == 401
        assert (await caller.http("GET", gateway.base + "/health")).status == 200


async def test_a_key_a_token_and_a_jwt_are_bearers(gateway, ci, issuers):
    token = (await ci.call("auth_login")).json["sessionToken"]
    for credential, method in ((key_of("ci"), "apiKey"), (token, "sessionToken"), (issuers[0].token(), "oauth")):
        assert (await gateway.bearer(credential).call("auth_whoami")).json["method"] == method
    assert (await gateway.bearer(token).call("auth_login")).code == "unauthenticated"
    (await gateway.bearer(token).call("auth_logout")).ok()
    assert (await gateway.bearer(token).rpc("tools/list")).status == 401


async def test_an_issuer_that_is_down_is_not_a_401(gateway, issuers):
    caller = gateway.bearer(issuers[1].token())
    assert (await caller.call("auth_whoami")).code == "unavailable"
    assert (await caller.rpc("tools/list")).status != 401


async def test_scopes_and_the_admin_role(gateway, ci):
    assert (await ci.call("appium_screenshot")).code == "insufficient_scope"
    assert (await gateway.caller("old").manage("list")).code == "insufficient_scope"
    assert (await gateway.caller("boss").call("appium_screenshot")).code == "no_session"


async def test_no_id_reaches_another_callers_session(gateway, ci, issuers):
    session = await ci.open()
    (await ci.call(SIZE, sessionId=session)).ok()
    namesake = gateway.bearer(issuers[0].token(sub="ci", scope="farm:use"))
    for stranger in (gateway.caller("other"), gateway.caller("boss"), namesake):
        codes = [
            (await stranger.call(SIZE, **given)).code for given in ({"sessionId": session}, {"sessionId": "x"}, {})
        ]
        assert codes == ["not_session_owner", "not_session_owner", "no_session"]


async def test_session_tools_and_id_arguments_add_to_the_defaults(gateway, ci):
    session = (await ci.call("plugin_open_session", platform="android")).ok().session_id
    assert session in (await ci.call("plugin_peek", deviceSession=session)).ok().text
    (await ci.call(SIZE, sessionId=session)).ok()
    assert (await gateway.caller("other").call("plugin_peek", deviceSession=session)).code == "not_session_owner"
    assert (await ci.create()).code == "quota_exceeded"
    (await ci.manage("delete", session)).ok()
    (await ci.create()).ok()


async def test_a_scope_for_an_unknown_tool_is_a_warning(gateway, ci):
    assert "'appium_gestrue', which is no tool or action here. Did you mean 'appium_gesture'" in gateway.logs()


async def test_capabilities_apps_and_servers_are_not_the_callers_choice(gateway, ci):
    for capability, setting in (("chromedriverExecutable", "allowCapabilities"), ("app", "appSources")):
        result = await ci.create(capabilities=json.dumps({f"appium:{capability}": str(gateway.folder / "x")}))
        assert result.code == "policy_denied" and setting in result.text
    assert (await ci.create(remoteServerUrl=gateway.base)).code == "policy_denied"


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}])
async def test_the_official_client_outlives_a_rate_limit(gateway, options):
    async with gateway.client("hasty", **options) as client:
        results = [await client.call("auth_whoami") for _ in range(4)]
        assert [result.code for result in results[2:]] == ["rate_limited"] * 2
        assert "try again in" in results[-1].text
        assert "auth_whoami" in await client.tools()


async def test_audit_lines_and_the_store_hold_no_argument_or_credential(gateway, ci, issuers):
    token, jwt = (await ci.call("auth_login")).json["sessionToken"], issuers[0].token(sub="audited")
    await gateway.bearer(token).open()
    await gateway.bearer(token).call("appium_set_value", elementUUID="e", text="typed-words")
    await gateway.bearer(jwt).call("appium_set_value", elementUUID="e", text="typed-words")
    (line,) = await eventually(lambda: gateway.audit(subject="audited", action="appium_set_value"))
    assert (line["verdict"], line["reason"], line["tenant"]) == ("deny", "insufficient_scope", "default")
    assert line["requestId"] and gateway.audit(subject="ci", action="appium_set_value", verdict="allow")
    written = gateway.logs().encode() + b"".join(path.read_bytes() for path in gateway.state_dir.glob("*.db*"))
    assert b"token/" in written
    for private in (token[3:], jwt.rpartition(".")[2], "secret-of-", "typed-words"):
        assert private.encode() not in written


@pytest.mark.parametrize("bearer", [None, "wrong", key_of("boss")])
def test_every_grpc_method_checks_the_calling_service(gateway, bearer):
    refused = grpc.StatusCode.PERMISSION_DENIED if bearer == key_of("boss") else grpc.StatusCode.UNAUTHENTICATED
    with grpc.insecure_channel(f"127.0.0.1:{gateway.authz.port}") as channel:
        stub, metadata = AuthzServiceStub(channel), [("authorization", f"Bearer {bearer}")] if bearer else []
        for method in pb.DESCRIPTOR.services_by_name["AuthzService"].methods:
            call, request = getattr(stub, method.name), getattr(pb, method.input_type.name)()
            with pytest.raises(grpc.RpcError) as caught:
                if method.client_streaming:
                    next(call(iter([]), metadata=metadata))
                else:
                    call(request, metadata=metadata)
            assert caught.value.code() == refused, method.name
        good = [("authorization", f"Bearer {TOKENS['DEVICEGATE_EDGE_TOKEN']}")]
        assert stub.Check(pb.CheckRequest(credential=key_of("ci"), action="x"), metadata=good).allowed


async def test_a_hold_with_a_ttl_lapses(gateway):
    metadata = [("authorization", f"Bearer {TOKENS['DEVICEGATE_BROKER_TOKEN']}")]
    with grpc.insecure_channel(f"127.0.0.1:{gateway.authz.port}") as channel:

        def reserve(name, **more):
            hold, owner = {"resource": "sessions", "name": name}, {"tenant": "default", "subject": "brief"}
            request = pb.ReserveQuotaRequest(hold=hold, owner=owner, **more)
            return AuthzServiceStub(channel).ReserveQuota(request, metadata=metadata).granted

        assert reserve("first", ttl_seconds=1)
        await eventually(lambda: reserve("second"))
        assert not reserve("third")
