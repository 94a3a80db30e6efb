"""AuthZ as other services see it: the clients, the rules for callers and the manual's examples."""

import asyncio
import dataclasses
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import pytest

from devicegate.authz import AsyncAuthzClient, AuthzClient, Check, Denied, Identity, ServiceRefused, Tls, Unavailable
from devicegate.authz.v1 import authz_pb2 as pb
from devicegate.authz.v1.authz_pb2_grpc import AuthzServiceStub
from devicegate.authz.v1.keys_pb2 import ManageRequest
from devicegate.authz.v1.keys_pb2_grpc import KeyServiceStub
from devicegate.broker.v1 import broker_pb2
from devicegate.broker.v1.broker_pb2_grpc import BrokerServiceStub
from tests.support.gateway import TOKENS, Caller, Gateway, clean_environment, key_of, key_record, listening
from tests.support.programs import free_port, require, wait_for
from tests.support.valkey import valkey_server

ROOT = Path(__file__).parents[2]
EXAMPLES = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs/authz.md").read_text(), re.M | re.S)
ANN, BO = key_of("ann"), key_of("bo")
KEYS = [
    *(key_record(name, "acme", ["authz:check"]) for name in ("reports", "billing")),
    *(key_record(name, "acme", ["reports:read"]) for name in ("ann", "spender", "frozen")),
    key_record("admin", "acme", roles=["admin"]),
    key_record("farm", scopes=["authz:check"], roles=["operator"]),
    key_record("bo"),
]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Two AuthZ replicas and a Broker. No edge is needed."""
    with valkey_server() as valkey:
        auth = {"apiKeys": KEYS, "rateLimit": "1000/1h", "quotas": {"exports": 1}}
        settings = {"store": valkey.url, "auth": auth, "tenants": {"acme": {}}}
        gateway = Gateway(tmp_path_factory.mktemp("authz"), settings, replicas=2)
        gateway.processes, gateway.valkey = [*gateway.authzs, gateway.broker], valkey
        gateway.address = f"127.0.0.1:{gateway.authz.port}"
        try:
            gateway.start()
            yield gateway
        finally:
            gateway.kill()
        assert "Traceback" not in gateway.logs() and "secret-of-" not in gateway.logs()


@pytest.fixture
def service(gateway):
    made = []

    def make(name="reports", address=gateway.address, **options):
        made.append(AuthzClient(address, key_of(name), **{"timeout": 20} | options))
        return made[-1]

    yield make
    for client in made:
        client.close()


def test_imports_stay_light():
    script = """
import sys, devicegate.authz.v1.authz_pb2
assert not {"grpc", "devicegate.authz.types"} & set(sys.modules)
from devicegate.authz import *
assert not {"pydantic", "aiohttp", "devicegate.settings"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("address", "options", "cause"),
    [
        ("authz.invalid:1", {}, "off loopback"),
        ("127.0.0.1:1, authz.invalid:1", {}, "off loopback"),
        ("http://127.0.0.1:1", {}, "host:port"),
        ("127.0.0.1:1", {"tls": Tls(cert_file="a")}, "both"),
        ("127.0.0.1:1", {"timeout": 0}, "timeout"),
    ],
)
def test_unsafe_or_mistaken_options_are_refused_before_connecting(address, options, cause):
    with pytest.raises(ValueError, match=cause):
        AuthzClient(address, "key", **options)


def test_decisions(service):
    authz = service()
    yes = authz.check(f" bearer {ANN}\r\n", "anything", scopes="reports:read")
    assert yes and yes.require() == authz.authenticate(ANN) and yes.identity.subject == "ann"
    with pytest.raises(dataclasses.FrozenInstanceError):
        yes.allowed = False
    asked = [Check(ANN, "x"), Check(None, "x"), Check("ak_\udcff_x", "x"), Check(ANN, ""), Check(ANN, "x", scopes=[])]
    answers = authz.check_many(asked)
    assert [each.reason for each in answers] == [
        "insufficient_scope",
        *["unauthenticated"] * 2,
        "invalid_argument",
        None,
    ]
    assert not any(answers[:4]) and ANN not in repr(asked)
    with pytest.raises(Denied, match="At most 1000"):
        authz.check_many(asked[:1] * 1001)
    assert authz.check(key_of("spender"), "x", scopes=[], cost=1000)
    assert 0 < authz.check(key_of("spender"), "x", scopes=[]).retry_after <= 3600


@pytest.mark.parametrize("name", ["admin", "ann", "nobody"])
def test_callers_need_the_scope_by_name(service, name):
    authz, owner = service(name), Identity("acme", "ann")
    for call in (
        lambda: authz.authenticate(ANN),
        lambda: authz.check(ANN, "x"),
        lambda: authz.check_many([]),
        lambda: authz.reserve(owner, "exports"),
        lambda: authz.issue_token(ANN),
        lambda: authz.revoke_token("st_x"),
    ):
        with pytest.raises(ServiceRefused, match="not valid" if name == "nobody" else "authz:check"):
            call()


def test_answers_are_for_ones_own_tenant_unless_operator(service):
    authz, operator = service(), service("farm")
    assert authz.check(BO, "x") == authz.check("ak_bo_wrong", "x")
    assert operator.check(BO, "x") and operator.authenticate(ANN).tenant == "acme"
    hold, token = operator.reserve(operator.authenticate(BO), "exports"), operator.issue_token(BO)
    for call in (authz.authenticate, authz.issue_token):
        with pytest.raises(Denied, match="unauthenticated"):
            call(BO)
    for call in (lambda: authz.reserve(hold.owner, "other"), lambda: authz.release(hold)):
        with pytest.raises(Denied, match="own tenant"):
            call()
    authz.revoke_token(token)
    assert operator.check(token.value, "x")


def test_holds_are_private_and_lapse(service):
    mine, other, owner = service(), service("billing"), Identity("acme", "holder")
    hold = mine.reserve(owner, "exports")
    other.release(hold)
    with pytest.raises(Denied, match="quota_exceeded"):
        other.reserve(owner, "exports", name=hold.name)
    assert mine.reserve(owner, "exports", name=hold.name, ttl=1) == hold

    def taken():
        try:
            return other.reserve(owner, "exports")
        except Denied:
            return None

    wait_for(taken)
    with pytest.raises(Denied, match="policy_denied"):
        mine.reserve(owner, "sessions")
    with pytest.raises(Denied, match="a day"):
        mine.reserve(owner, "exports", ttl=86401)


async def test_the_async_client_releases_quota_after_a_failure_or_a_cancellation(gateway):
    async with AsyncAuthzClient(gateway.address, key_of("reports"), timeout=20) as authz:
        owner, inside = await authz.authenticate(ANN), asyncio.Event()

        async def work():
            async with authz.quota(owner, "exports"):
                inside.set()
                await asyncio.Future()

        working = asyncio.create_task(work())
        await inside.wait()
        with pytest.raises(Denied, match="quota_exceeded"):
            await work()
        working.cancel()
        await asyncio.wait([working])
        with pytest.raises(KeyError):
            async with authz.quota(owner, "exports"):
                raise KeyError
        await authz.release(await authz.reserve(owner, "exports"))
        token = await authz.issue_token(ANN)
        assert all(await authz.check_many([Check(token.value, "x", scopes="reports:read")]))
        await authz.revoke_token(token)
        assert (await authz.check(token.value, "x")).reason == "unauthenticated"


def test_tokens_need_the_end_users_credential(service):
    authz = service("farm")
    token = authz.issue_token(ANN)
    assert token.identity.expires_at and token.value not in repr(token)
    for not_their_key in ("", "ann", "ak_ann_guess", token.value):
        with pytest.raises(Denied, match="unauthenticated"):
            authz.issue_token(not_their_key)
    with pytest.raises(Denied, match="invalid_argument"):
        authz.revoke_token("ann")
    assert authz.authenticate(token.value).subject == "ann"


@pytest.mark.parametrize("credential", ["", key_of("farm"), TOKENS["DEVICEGATE_BROKER_TOKEN"]])
def test_only_the_edge_calls_the_broker_and_manages_keys(gateway, credential):
    manage = ManageRequest(caller={"tenant": "acme", "roles": ["admin"]}, name="keys.list", arguments_json=b"{}")
    as_edge = {"metadata": [("authorization", f"Bearer {TOKENS['DEVICEGATE_EDGE_TOKEN']}")], "timeout": 20}
    as_other = {"metadata": [("authorization", f"Bearer {credential}")], "timeout": 20}
    with grpc.insecure_channel(gateway.address) as a, grpc.insecure_channel(f"127.0.0.1:{gateway.broker.port}") as b:
        keys, broker = KeyServiceStub(a), BrokerServiceStub(b)
        assert keys.Manage(manage, **as_edge).result_json
        for call in (
            lambda: keys.Manage(manage, **as_other),
            lambda: broker.GetCatalog(broker_pb2.GetCatalogRequest(), **as_other),
            lambda: broker.Call(broker_pb2.CallRequest(), **as_other),
            lambda: next(broker.CallStream(iter([broker_pb2.CallStreamRequest()]), **as_other)),
        ):
            with pytest.raises(grpc.RpcError) as refused:
                call()
            assert refused.value.code().name in ("UNAUTHENTICATED", "PERMISSION_DENIED")


def test_a_stream_that_has_finished_sending_gets_its_answers(gateway):
    batch = pb.CheckStreamRequest(ids=[7], items=[pb.CheckRequest(credential=BO, action="x")])
    with grpc.insecure_channel(gateway.address) as channel:
        metadata = [("authorization", f"Bearer {key_of('farm')}")]
        answers = list(AuthzServiceStub(channel).CheckStream(iter([batch]), metadata=metadata, timeout=20))
    assert [(i, item.allowed) for each in answers for i, item in zip(each.ids, each.items, strict=True)] == [(7, True)]


def test_a_new_replica_gets_calls_and_a_failed_look_up_loses_none(gateway, service, monkeypatch):
    """The name look-up is simulated. Each listed port stands for a pod, which resolves once it is up."""
    up, real = {gateway.authz.port}, socket.getaddrinfo

    def look_up(host, port, *more, **options):
        if host == "authz.test" and port not in up:
            raise socket.gaierror
        return real("127.0.0.1" if host == "authz.test" else host, port, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    authz = service("farm", [f"authz.test:{replica.port}" for replica in gateway.authzs], plaintext=True)

    def served(label):
        assert all(authz.check(BO, label, cost=0) for _ in range(4))
        return [label in replica.log() for replica in gateway.authzs]

    assert wait_for(lambda: any(seen := served("before-scaling")) and seen) == [True, False]
    up = {gateway.authzs[1].port}
    wait_for(lambda: all(served("after-scaling")))


def test_a_dead_address_is_skipped_and_alone_it_raises(gateway, service):
    dead = f"127.0.0.1:{free_port()}"
    authz = service("farm", [dead, gateway.address])
    assert all(authz.check(BO, "x") for _ in range(6))
    with pytest.raises(Unavailable):
        service("farm", dead).check(BO, "x")


def test_a_frozen_replica_raises_at_the_deadline_and_the_cost_is_not_counted_twice(gateway, service):
    hasty, patient, user = service(timeout=0.5), service(), key_of("frozen")
    assert patient.check(user, "x", scopes=[], cost=0)
    gateway.authz.signal(signal.SIGSTOP)
    try:
        with pytest.raises(Unavailable, match="DEADLINE"):
            hasty.check(user, "x", scopes=[], cost=400)
    finally:
        gateway.authz.signal(signal.SIGCONT)
    assert patient.check(user, "x", scopes=[], cost=600)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
async def test_the_manuals_example(gateway, number):
    (language, code), port = EXAMPLES[number], free_port()
    env = clean_environment(AUTHZ_ADDRESS=gateway.address, AUTHZ_KEY=key_of("reports"), USER_KEY=ANN, PORT=str(port))
    argv = {"python": [sys.executable, "-c", code], "sh": ["sh", "-ec", code]}[language]
    if "run_app" in code:
        with subprocess.Popen(argv, env=env) as app:
            try:
                wait_for(lambda: listening(port), 60)
                url = f"http://127.0.0.1:{port}/report"
                answers = [await Caller(url, key).http("GET") for key in (ANN, key_of("billing"), BO, None)]
            finally:
                app.terminate()
        assert [answer.status for answer in answers] == [200, 403, 401, 401] and app.returncode == 0
        assert answers[0].json == {"tenant": "acme", "subject": "ann"}
        return
    if language == "sh":
        require("grpcurl")
    output = subprocess.run(argv, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    if language == "python":
        assert output.splitlines() == re.findall(r"print\(.*  # (.*)", code)
    else:
        signs = {" list": "v1.AuthzService", "Health/Check": '"SERVING"', "AuthzService/Check": '"allowed": true'}
        assert next(sign for call, sign in signs.items() if call in code) in output


def test_a_store_outage_raises_and_does_not_hide_finished_work(gateway, service, caplog):
    authz = service()
    try:
        with authz.quota(Identity("acme", "outage"), "exports"):
            gateway.valkey.kill()
        assert "will lapse" in caplog.text
        with pytest.raises(Unavailable):
            authz.check(ANN, "x", scopes=[])
    finally:
        gateway.valkey.start()
