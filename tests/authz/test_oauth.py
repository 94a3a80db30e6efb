"""The issuer is simulated, and the providers' claims are written in their documented shapes."""

import asyncio
import json
import time

import jwt
import pytest

from devicegate.access import owner_key
from devicegate_authz import jwks
from tests.support.gateway import key_of, key_record
from tests.support.issuer import AUDIENCE, local_issuer

USE = "appium:use"
GUID = "6e74172b-be56-4843-9ff4-e66a39bb12e3"
URL_CLAIM = "https://farm.example.com/roles"
SHAPES = {
    "keycloak realm": ({"rolesClaim": "realm_access.roles"}, {"scope": USE, "realm_access": {"roles": ["qa"]}}),
    "keycloak client": (
        {"rolesClaim": "resource_access.farm.app.roles"},
        {"scope": USE, "aud": ["account", AUDIENCE], "resource_access": {"farm.app": {"roles": ["qa"]}}},
    ),
    "auth0": ({"scopeClaim": "permissions", "rolesClaim": URL_CLAIM}, {"permissions": [USE], URL_CLAIM: ["qa"]}),
    "okta": ({"rolesClaim": "groups"}, {"scp": [USE], "groups": ["qa"]}),
    "entra": ({"audience": GUID}, {"scp": USE, "roles": ["qa"], "aud": GUID}),
}


@pytest.fixture
def issuer():
    with local_issuer() as running:
        yield running


@pytest.mark.parametrize("provider", SHAPES)
async def test_claim_shapes(decider, issuer, provider):
    mapping, claims = SHAPES[provider]
    authz = decider(env={"APPIUM_MCP_AUTH_OAUTH": json.dumps(issuer.setting(**mapping))})
    who = await authz.who(issuer.token(**claims))
    assert (who.subject, list(who.scopes), list(who.roles), who.method) == ("ada", [USE], ["qa"], "oauth")


async def test_unmapped_claims_grant_nothing(decider, issuer):
    token = issuer.token(permissions=[USE], realm_access={"roles": ["admin"]}, scope={USE: 1})
    assert await decider(oauth=issuer.setting()).verdict(token) == "insufficient_scope"


@pytest.mark.parametrize("path", ["", "/", "/realms/farm"])
async def test_the_issuer_is_matched_exactly(decider, path):
    with local_issuer(path) as issuer:
        authz = decider(oauth=issuer.setting())
        assert await authz.verdict(issuer.token(scope=f"openid {USE}")) == "ok"
        respelt = issuer.name[:-1] if path == "/" else issuer.name + "/"
        assert await authz.verdict(issuer.token(iss=respelt)) == "unauthenticated"


async def test_discovery_by_rfc_8414(decider):
    with local_issuer("/farm") as issuer:
        issuer.discovery_path = "/.well-known/oauth-authorization-server/farm"
        assert await decider(oauth=issuer.setting()).verdict(issuer.token(scope=USE)) == "ok"


async def test_two_spellings_of_an_issuer_are_one_owner(decider, issuer):
    authz = decider(oauth=issuer.setting(issuer=["urn:v2", "urn:v1"], jwksUri=issuer.jwks_uri))
    assert {(await authz.who(issuer.token(iss=name))).issuer for name in ("urn:v1", "urn:v2")} == {"urn:v2"}


@pytest.mark.parametrize(
    "wrong",
    [{"aud": "other"}, {"aud": None}, {"exp": None}, {"exp": 1}, {"exp": 10**30}, {"exp": "soon"}, {"nbf": 10**11}]
    + [{"sub": each} for each in (None, "", 7, "\ud800")]
    + [{"signed_by": "stranger"}, {"kid": "unknown"}, {"iss": None}],
    ids=ascii,
)
async def test_bad_tokens(decider, issuer, wrong):
    assert await decider(oauth=issuer.setting()).verdict(issuer.token(scope=USE, **wrong)) == "unauthenticated"


async def test_a_token_just_past_its_end_is_refused(decider, issuer):
    token = issuer.token(scope=USE, exp=int(time.time()) - 1)
    assert await decider(oauth=issuer.setting()).verdict(token) == "unauthenticated"


@pytest.mark.parametrize(("algorithm", "key"), [("none", None), ("HS256", "k" * 32)])
async def test_unsigned_and_symmetric_tokens(decider, issuer, algorithm, key):
    issuer.jwks["keys"].append(jwt.get_algorithm_by_name("HS256").to_jwk("k" * 32, as_dict=True))
    refusal = await decider(oauth=issuer.setting()).refusal(jwt.encode(issuer.claims(scope=USE), key, algorithm))
    assert refusal.code == "unauthenticated" and "algorithm" in refusal.message


@pytest.mark.parametrize("algorithm", ["PS256", "ES256", "EdDSA"])
async def test_algorithms_can_be_pinned(decider, issuer, algorithm):
    issuer.publish("first", algorithm)
    token = issuer.token(scope=USE)
    assert await decider(oauth=issuer.setting()).verdict(token) == "ok"
    assert await decider(oauth=issuer.setting(algorithms="RS256")).verdict(token) == "unauthenticated"


async def test_issuers_and_keys_never_share_an_owner_or_a_signature(decider, issuer):
    with local_issuer() as other:
        other.publish("second")
        authz = decider(oauth=[issuer.setting(), other.setting()], apiKeys=[key_record("ada")])
        callers = [await authz.who(each) for each in (issuer.token(), other.token(), key_of("ada"))]
        assert {who.subject for who in callers} == {"ada"}
        assert len({owner_key(who.tenant, who.issuer, who.subject) for who in callers}) == 3
        assert await authz.verdict(other.token(iss=issuer.name)) == "unauthenticated"


@pytest.mark.parametrize(("allowed", "roles"), [(False, ["qa"]), (True, ["qa", "operator"])])
async def test_operator_only_where_allowed(decider, issuer, allowed, roles):
    who = await decider(oauth=issuer.setting(allowOperator=allowed)).who(issuer.token(roles=["qa", "operator"]))
    assert list(who.roles) == roles


async def test_an_issuer_reaches_only_its_listed_tenants(decider, issuer):
    authz = decider({"a": {}, "b": {}, "c": {}}, oauth=issuer.setting(tenantClaim="org", tenants=["a", "b"]))
    for org in ("a", ["a", "c"], {"a": {"id": "1"}}):
        assert (await authz.who(issuer.token(org=org))).tenant == "a"
    for org in ("c", "default", "unknown", "ab", None, ["a", "b"], 1):
        assert await authz.verdict(issuer.token(org=org, scope=USE)) == "unauthenticated"


async def test_rotation_a_flood_of_key_ids_and_an_outage(decider, issuer, monkeypatch):
    monkeypatch.setattr(jwks, "_COOL_DOWN_SECONDS", 3600)
    authz = decider(oauth=issuer.setting())
    assert await authz.verdict(issuer.token(scope=USE)) == "ok"
    withdrawn = issuer.token(scope=USE, sub="bob")
    issuer.publish("second")
    assert await authz.verdict(issuer.token(scope=USE)) == "ok"
    flood = [withdrawn, *(issuer.token(kid=f"random-{number}") for number in range(100))]
    assert set(await asyncio.gather(*map(authz.verdict, flood))) == {"unauthenticated"}
    assert issuer.fetches == 2

    issuer.down = True
    monkeypatch.setattr(jwks, "_COOL_DOWN_SECONDS", 0)
    assert await authz.verdict(issuer.token(kid="third")) == "unavailable"
    assert await authz.verdict(issuer.token(scope=USE, sub="cy")) == "ok"


@pytest.mark.parametrize("broken", [{"down": True}, {"jwks": []}, {"jwks": {"keys": "x"}}, {"jwks": {"keys": []}}])
async def test_a_broken_issuer_is_unavailable_until_it_recovers(decider, issuer, monkeypatch, broken):
    monkeypatch.setattr(jwks, "_COOL_DOWN_SECONDS", 0)
    authz, token = decider(oauth=issuer.setting()), issuer.token(scope=USE)
    with monkeypatch.context() as outage:
        outage.setattr(issuer, *next(iter(broken.items())))
        assert await authz.verdict(token) == "unavailable"
    assert await authz.verdict(token) == "ok"


async def test_rotation_under_the_same_key_id(decider, issuer):
    authz = decider(oauth=issuer.setting())
    assert await authz.verdict(issuer.token(scope=USE)) == "ok"
    issuer.publish("second")
    issuer.jwks["keys"][0]["kid"] = "first"
    assert await authz.verdict(issuer.token(scope=USE, kid="first")) == "ok"
