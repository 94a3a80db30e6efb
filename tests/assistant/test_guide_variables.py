"""The variables of Mobilerun's own MCP server set up the tenant `default`."""

import pytest

from devicegate.settings.load import parse
from tests.support.gateway import key_record, running_gateway
from tests.support.mobilerun import mobilerun_key, simulated_mobilerun


@pytest.mark.parametrize(
    ("variable", "profile", "creating"),
    [("MOBILERUN_API_KEY", " Full ", "ok"), ("MOBILERUN_CLOUD_API_KEY", "", "policy_denied")],
)
async def test_variables_alone_are_enough(variable, profile, creating):
    with simulated_mobilerun() as mobilerun:
        env = {variable: f"{mobilerun_key('acme')}\r\n", "MOBILERUN_BASE_URL": f"{mobilerun.base_url}/"}
        settings = {"auth": {"apiKeys": [key_record("ann", scopes=["assistant:use"])]}}
        with running_gateway(settings, env=env | {"MCP_POLICY_PROFILE": profile}) as gateway:
            async with gateway.client("ann") as ann:
                assert (await ann.call("assistant", operation="list_sessions")).json == {"sessions": []}
                assert (await ann.call("assistant", operation="create_session", title="Dinner")).code == creating


def test_the_plain_name_wins_when_both_are_set():
    settings = parse(b"", {"MOBILERUN_CLOUD_API_KEY": "dr_sk_a", "MOBILERUN_API_KEY": "dr_sk_b"})
    assert settings.tenants["default"].mobilerun.api_key_env == "MOBILERUN_API_KEY"


async def test_neither_a_netrc_nor_a_proxy_gets_in_the_way_of_a_local_mobilerun(tmp_path):
    (tmp_path / "netrc").write_text("default login someone password other\n")
    with simulated_mobilerun() as mobilerun, simulated_mobilerun() as proxy:
        env = mobilerun.env | {"NETRC": str(tmp_path / "netrc"), "http_proxy": proxy.url, "no_proxy": ""}
        settings = mobilerun.settings(auth={"apiKeys": [key_record("ann", "acme", ["assistant:use"])]})
        with running_gateway(settings, env=env) as gateway:
            assert (await gateway.caller("ann").call("assistant", operation="list_sessions")).json == {"sessions": []}
        assert proxy.requests == []
