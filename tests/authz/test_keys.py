import hashlib
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate import apikeys
from tests.support.gateway import key_of, key_record
from tests.support.programs import eventually

CI = key_of("ci")


def now_ms():
    return round(time.time() * 1000)


async def login(authz, at_ms=None):
    return await authz.keys.issue_token(await authz.keys.verify_key(CI), at_ms or now_ms())


@pytest.mark.parametrize("field", ["secret", "hash"])
@pytest.mark.parametrize(("key_id", "secret"), [("ci", "CHANGE-ME"), ("ci", "Tg4s_CdP_"), ("c_i", "_x"), ("ci", "é")])
async def test_old_records_work_unchanged(decider, field, key_id, secret):
    stored = secret if field == "secret" else hashlib.sha256(secret.encode()).hexdigest()
    record = {"id": key_id, field: stored, "subject": "ci-bot", "scopes": ["appium:use"]}
    authz = decider(env={"APPIUM_MCP_AUTH_API_KEYS": json.dumps([record])})
    who = await authz.who(f"ak_{key_id}_{secret}")
    assert (who.subject, who.tenant, who.kind, who.method) == ("ci-bot", "default", "service", "apiKey")
    digest = apikeys.digest(secret)
    for wrong in (f"ak_{key_id}_{secret}x", f"ak_other_{secret}", f"ak_{key_id}_{digest}", f"ak_{key_id}_", secret):
        assert await authz.verdict(wrong) == "unauthenticated"


@given(st.from_regex(apikeys.KEY_ID, fullmatch=True), st.text(min_size=1))
def test_any_key_can_be_read_back(key_id, secret):
    assert (key_id, secret) in apikeys.readings(apikeys.format_key(key_id, secret))


@pytest.mark.parametrize("credential", ["", "ak_", "st_", "a.b.c", CI, "x" * 20000], ids=lambda text: text[:8])
async def test_with_nothing_configured_everything_is_denied(decider, credential):
    assert await decider().verdict(credential) == "unauthenticated"


@pytest.mark.parametrize(
    ("expiry", "verdict"),
    [(each, "ok") for each in ("2099-01-01", "2099-01-01T00:00:00.000Z", 4070908800, 4070908800000)]
    + [(each, "unauthenticated") for each in ("2020-01-01", 1577836800, 1577836800000, 0)],
)
async def test_expiry(decider, expiry, verdict):
    assert await decider(apiKeys=[key_record("ci", expiresAt=expiry)]).verdict(CI) == verdict


async def test_a_token_lasts_for_its_ttl(decider):
    authz = decider(apiKeys=[key_record("ci")], env={"APPIUM_MCP_AUTH_SESSION_TTL_MS": "60000"})
    began = now_ms()
    token, who = await login(authz, began)
    assert (who.expires_at_ms, who.method) == (began + 60000, "sessionToken")
    assert await authz.verdict(token) == "ok"
    assert await authz.verdict((await login(authz, began - 60001))[0]) == "unauthenticated"


async def test_a_token_ends_with_its_key(decider):
    ends = (int(time.time()) + 300) * 1000
    _, who = await login(decider(apiKeys=[key_record("ci", expiresAt=ends)]))
    assert who.expires_at_ms == ends


@pytest.mark.parametrize(
    "change", [{"id": "gone"}, {"secret": "new"}, {"subject": "eve"}, {"tenant": "acme"}, {"expiresAt": "2020-01-01"}]
)
async def test_a_token_does_not_survive_a_change_of_key(decider, change):
    token, _ = await login(decider(apiKeys=[key_record("ci")]))
    assert await decider(apiKeys=[key_record("ci")]).verdict(token) == "ok"
    assert await decider({"acme": {}}, apiKeys=[key_record("ci") | change]).verdict(token) == "unauthenticated"


async def test_a_token_loses_what_its_key_loses_and_gains_nothing(decider):
    token, _ = await login(decider(apiKeys=[key_record("ci", scopes=["a", "b"], roles=["admin"])]))
    who = await decider(apiKeys=[key_record("ci", scopes=["b", "c"], roles=["operator"])]).who(token)
    assert (list(who.scopes), list(who.roles)) == (["b"], [])


async def test_logout_reaches_another_replica_and_spares_other_tokens(decider):
    one, two = decider(apiKeys=[key_record("ci")]), decider(apiKeys=[key_record("ci")])
    (token, _), (other, _) = await login(one), await login(one)
    assert await two.verdict(token) == "ok"
    await one.keys.revoke_token(token)
    await eventually(lambda: two.refusal(token))
    assert [await two.verdict(each) for each in (token, other, CI)] == ["unauthenticated", "ok", "ok"]


async def test_a_store_that_is_down_neither_allows_nor_blames_the_caller(decider, store):
    authz = decider(apiKeys=[key_record("ci")], rateLimit="5/1m")
    token, _ = await login(authz)
    await store.close()
    assert [await authz.verdict(token), await authz.verdict(CI)] == ["unavailable"] * 2
