"""What a client without a credential is told."""

import pytest

from tests.support.gateway import key_record, running_gateway
from tests.support.programs import eventually

WELL_KNOWN = "/.well-known/oauth-protected-resource"
ELSEWHERE = {
    "Host": "other.example",
    "X-Forwarded-Host": "other.example",
    "X-Forwarded-Proto": "https",
    "Forwarded": "host=other.example;proto=https",
}


@pytest.mark.parametrize("path", ["", "/mcp", "/sse"])
async def test_metadata_comes_from_the_public_url(gateway, issuer, path):
    answer = await gateway.bearer(None).http("GET", gateway.base + WELL_KNOWN + path, ELSEWHERE)
    assert answer.headers["Content-Type"].startswith("application/json")
    assert (answer.json["resource"], answer.json["authorization_servers"]) == (gateway.base + path, [issuer])
    assert answer.json["scopes_supported"] == ["appium:use"]


@pytest.mark.parametrize("credential", [None, "ak_ann_wrong"])
async def test_the_challenge_names_the_metadata(gateway, credential):
    answer = await gateway.bearer(credential).rpc("tools/list", headers=ELSEWHERE)
    challenge = answer.headers["WWW-Authenticate"]
    assert answer.status == 401
    assert f'resource_metadata="{gateway.base}{WELL_KNOWN}/mcp"' in challenge
    assert ('error="invalid_token"' in challenge) == bool(credential)


async def test_nothing_is_advertised_until_there_is_an_issuer(issuer):
    settings = {"publicUrl": "https://devices.example.com/farm/", "auth": {"apiKeys": [key_record("ann")]}}
    with running_gateway(settings) as gateway:
        nobody = gateway.bearer(None)

        async def challenge():
            return (await nobody.rpc("tools/list")).headers["WWW-Authenticate"]

        async def advertised():
            return f'resource_metadata="https://devices.example.com{WELL_KNOWN}/farm/mcp"' in await challenge()

        assert await challenge() == 'Bearer realm="devicegate"'
        for path in (WELL_KNOWN, WELL_KNOWN + "/mcp", "/.well-known/oauth-authorization-server", "/register"):
            answer = await nobody.http("GET", gateway.base + path)
            assert answer.status == 404
            assert "[not_found]" in answer.json["error"]["message"]

        gateway.write_settings(settings | {"auth": {"oauth": [{"issuer": issuer, "audience": "devicegate"}]}})
        await eventually(advertised, 30)
        answer = await nobody.http("GET", f"{gateway.base}{WELL_KNOWN}/farm/mcp")
        assert answer.json["resource"] == "https://devices.example.com/farm/mcp"
