"""TLS among the three services and from the client. Certificates name `localhost`, and no address."""

import pytest

from devicegate.authz import AsyncAuthzClient, AuthzClient, Tls, Unavailable
from tests.support.certificates import Authority
from tests.support.gateway import Gateway, key_of, key_record

KEY = key_of("svc")


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module", params=[False, True], ids=["tls", "mutual"])
def gateway(request, ca, tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("tls"), {})
    cert, key = ca.issue("services", "localhost")
    grpc = {
        "authz": f"localhost:{gateway.authz.port}",
        "broker": f"localhost:{gateway.broker.port}",
        "tls": {"certFile": cert, "keyFile": key, "caFile": ca.ca_file, "requireClientCert": request.param},
    }
    gateway.write_settings(
        {"grpc": grpc, "auth": {"apiKeys": [key_record("svc", scopes=["authz:check", "appium:use"])]}}
    )
    gateway.mutual = request.param
    try:
        gateway.start()
        yield gateway
    finally:
        gateway.kill()


def connects(gateway, tls, host="localhost"):
    with AuthzClient(f"{host}:{gateway.authz.port}", KEY, tls=tls, timeout=20) as authz:
        try:
            return authz.check(KEY, "x").allowed
        except Unavailable:
            return False


async def test_a_call_passes_through_the_edge_authz_and_the_broker(gateway):
    assert (await gateway.caller("svc").manage("list")).code == "ok"


async def test_the_server_is_verified_by_authority_and_name(gateway, ca, tmp_path):
    mine = ca.issue("client")
    async with AsyncAuthzClient(f"localhost:{gateway.authz.port}", KEY, tls=Tls(ca.ca_file, *mine)) as authz:
        assert await authz.check(KEY, "x")
    assert connects(gateway, Tls(ca.ca_file, *mine, server_name="localhost"), "127.0.0.1")
    assert not connects(gateway, Tls(ca.ca_file, *mine), "127.0.0.1")
    assert not connects(gateway, Tls(ca.ca_file, *mine, server_name="other.test"))
    assert not connects(gateway, Tls(Authority(tmp_path).ca_file, *mine))
    assert not connects(gateway, None)


def test_mutual_tls_needs_a_certificate_from_the_authority(gateway, ca, tmp_path):
    for certificate in ((), Authority(tmp_path).issue("stranger")):
        assert connects(gateway, Tls(ca.ca_file, *certificate)) is not gateway.mutual
