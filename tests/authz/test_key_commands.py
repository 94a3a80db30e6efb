"""`devicegate keys` against two of each service on Valkey."""

import json
import subprocess
import time

import grpc
import pytest
from click.testing import CliRunner

from devicegate.authz import AuthzClient
from devicegate.authz.v1 import authz_pb2 as pb
from devicegate.authz.v1.authz_pb2_grpc import AuthzServiceStub
from devicegate_cli.keys import keys as command
from tests.support.gateway import DEVICEGATE, clean_environment, key_of, key_record, running_gateway
from tests.support.programs import wait_for
from tests.support.valkey import valkey_server

KEYS = [
    key_record("admin", "acme", roles=["admin"]),
    key_record("rival", roles=["admin"]),
    key_record("ann", "acme"),
    key_record("farm", scopes=["authz:check"], roles=["operator"]),
]


@pytest.fixture(scope="module")
def gateway():
    with valkey_server("aof-use-rdb-preamble no") as valkey:
        settings = {"store": valkey.url, "auth": {"apiKeys": KEYS, "rateLimit": "100000/1h"}, "tenants": {"acme": {}}}
        with running_gateway(settings, replicas=2) as gateway:
            gateway.valkey = valkey
            yield gateway


@pytest.fixture(scope="module")
def accepted(gateway):
    """Whether each AuthZ replica accepts each credential."""
    first, second = (AuthzClient(f"127.0.0.1:{each.port}", key_of("farm"), timeout=20) for each in gateway.authzs)
    with first, second:
        yield lambda *credentials: [a.check(c, "x").allowed for a in (first, second) for c in credentials]


@pytest.fixture
def keys(gateway):
    """The command's JSON, or its error text. It runs in this process, which saves a start each time."""

    def run(line, by="admin"):
        key = by if by.startswith("ak_") else key_of(by)
        result = CliRunner().invoke(command, [*line.split(), "--json", "--url", gateway.base, "--key", key])
        return result.output if result.exit_code else json.loads(result.output)

    return run


def token_of(gateway, key):
    with AuthzClient(f"127.0.0.1:{gateway.authz.port}", key_of("farm"), timeout=20) as authz:
        return authz.issue_token(key).value


def test_a_keys_life_as_real_commands_leaves_no_secret_behind(gateway, accepted):
    def run(*words):
        env = clean_environment(DEVICEGATE_URL=gateway.url, DEVICEGATE_KEY=key_of("admin"))
        return subprocess.check_output([*DEVICEGATE, "keys", *words], env=env, text=True)

    first = run("create", "--subject", "ci", "--id", "life").split("Bearer ")[1].split()[0]
    second = json.loads(run("rotate", "life", "--json"))["key"]
    token = token_of(gateway, second)
    assert all(accepted(first, second, token))
    assert "life" in run("list")
    assert run("revoke", "life") == "Revoked.\n"
    # The promise itself: a call that starts a second after the answer is refused, however slow the machine.
    time.sleep(1)
    assert not any(accepted(first, second, token))
    folder = gateway.folder.joinpath(gateway.valkey.client.config_get("dir")["dir"])
    written = "".join(file.read_text(errors="replace") for file in folder.rglob("*.aof")) + gateway.logs()
    assert "key/life" in written
    assert not any(secret[-24:] in written for secret in (first, second, token))


def test_the_old_secret_and_its_tokens_end_with_the_overlap(gateway, keys, accepted):
    old = keys("create --subject ci --id turning")["key"]
    token = token_of(gateway, old)
    new = keys("rotate turning --overlap 1s")["key"]
    wait_for(lambda: not any(accepted(old, token)))
    assert all(accepted(new))


def test_last_use(keys, accepted):
    def last_use():
        return next(key["lastUsedAt"] for key in keys("list")["keys"] if key["id"] == "used")

    key = keys("create --subject ci --id used")["key"]
    assert not any(accepted(key + "x")) and last_use() is None
    assert all(accepted(key))
    wait_for(last_use)


def test_admins_stay_in_their_tenant(keys):
    keys("create --subject ci --id ours")
    assert {key["tenant"] for key in keys("list", "rival")["keys"]} == {"default"}
    assert {key["tenant"] for key in keys("list", "farm")["keys"]} == {"default", "acme"}
    for line in ("list --tenant acme", "create --subject x --tenant acme"):
        assert "own tenant" in keys(line, "rival")
    for verb in ("rotate", "revoke"):
        assert keys(f"{verb} ours", "rival") == keys(f"{verb} none", "rival").replace("none", "ours")
        assert "in the settings" in keys(f"{verb} ann")
    assert "[insufficient_scope]" in keys("list", "ann")
    assert "[conflict]" in keys("create --subject x --id ours")


@pytest.mark.parametrize("rights", ["--roles operator", "--scopes authz:check", "--scopes assistant:approve"])
def test_an_admin_gets_no_key_that_outranks_their_own(keys, rights):
    assert "outrank" in keys(f"create --subject x {rights}")
    higher = keys(f"create --subject x --tenant acme {rights}", "farm")
    assert "outrank" in keys(f"rotate {higher['id']}")


def test_an_admin_gets_no_key_that_outlasts_their_own(keys):
    temp, lasting = keys("create --subject temp --roles admin --expires-in 1h"), keys("create --subject x")
    assert keys("create --subject y --expires-in 30d", temp["key"])["expiresAt"] == temp["expiresAt"]
    assert "later expiry" in keys(f"rotate {lasting['id']}", temp["key"])
    keys(f"revoke {temp['id']}")
    assert isinstance(keys("create --subject y", temp["key"]), str)


async def test_even_an_idle_stream_ends_with_its_services_key(gateway, keys):
    service = keys("create --subject reports --tenant acme --scopes authz:check", "farm")
    async with grpc.aio.insecure_channel(f"127.0.0.1:{gateway.authzs[1].port}") as channel:
        metadata = [("authorization", f"Bearer {service['key']}")]
        stream = AuthzServiceStub(channel).CheckStream(metadata=metadata, timeout=20)
        await stream.write(
            pb.CheckStreamRequest(ids=[1], items=[pb.CheckRequest(credential=key_of("ann"), action="x")])
        )
        assert (await stream.read()).items[0].allowed
        keys(f"revoke {service['id']}", "farm")
        assert await stream.code() is grpc.StatusCode.UNAUTHENTICATED
