import asyncio
from collections import Counter

import pytest

from devicegate.authz.v1.authz_pb2 import Hold
from devicegate.common.v1.common_pb2 import Identity
from devicegate.refusal import Refusal
from devicegate_authz.quotas import Quotas
from tests.support.gateway import key_of, key_record

KEYS = [key_record("ann", "acme"), key_record("al", "acme"), key_record("bo")]
ANN, AL, BO = map(key_of, ("ann", "al", "bo"))


async def test_rates_are_exact_per_subject_and_tenant_across_replicas(decider):
    replicas = [decider({"acme": {"rateLimit": "8/1h"}}, apiKeys=KEYS, rateLimit="5/1h") for _ in range(2)]
    for key, allowed in ((ANN, 5), (AL, 3), (BO, 5)):
        verdicts = await asyncio.gather(*(replica.verdict(key) for replica in replicas * 10))
        assert Counter(verdicts) == {"ok": allowed, "rate_limited": 20 - allowed}


async def test_denied_calls_and_a_subjects_other_keys_count(decider):
    authz = decider(apiKeys=[key_record("bo"), key_record("spare", scopes=[], subject="bo")], rateLimit="1/1h")
    assert await authz.verdict(key_of("spare")) == "insufficient_scope"
    refusal = await authz.refusal(BO)
    assert refusal.code == "rate_limited" and 0 < refusal.retry_after_ms <= 3_600_000


async def test_cost(decider):
    authz = decider(apiKeys=KEYS[2:], rateLimit="5/1h")
    assert "will not help" in (await authz.refusal(BO, cost=6)).message
    assert [await authz.verdict(BO, cost=cost) for cost in (4, 2, 1, 0)] == ["ok", "rate_limited", "ok", "ok"]


async def test_callers_without_a_credential_cannot_use_up_a_tenants_rate(decider):
    authz = decider({"default": {"rateLimit": "2/1h"}}, apiKeys=KEYS[2:])
    assert [await authz.verdict("", "auth_login") for _ in range(3)] == ["ok", "ok", "rate_limited"]
    assert await authz.verdict(BO) == "ok"


async def test_a_wait_of_months_fits_in_the_answer(decider):
    authz = decider(apiKeys=KEYS[2:], rateLimit="1/90d")
    assert await authz.verdict(BO) == "ok"
    assert (await authz.refusal(BO)).to_proto().retry_after_ms > 0


async def test_quotas_per_subject_and_tenant(decider, store):
    settings, quotas = decider({"acme": {"maxSessions": 3}}, maxSessions=2).settings, Quotas(store)

    def held(subject, name, tenant="acme"):
        return Hold(resource="sessions", name=name), Identity(tenant=tenant, subject=subject)

    for each in (held("ann", "1"), held("ann", "2"), held("ann", "2"), held("al", "3"), held("ann", "4", "default")):
        await quotas.reserve(settings, "broker", *each, 0)
    with pytest.raises(Refusal, match=r"quota_exceeded.*You are at the limit of 2"):
        await quotas.reserve(settings, "broker", *held("ann", "5"), 0)
    await quotas.release("edge", *held("ann", "1"))
    await quotas.release("broker", *held("al", "1"))
    with pytest.raises(Refusal, match="'acme' is at the limit of 3"):
        await quotas.reserve(settings, "broker", *held("al", "5"), 0)
    await quotas.release("broker", *held("ann", "1"))
    await quotas.reserve(settings, "broker", *held("al", "5"), 0)
    with pytest.raises(Refusal, match="not_found"):
        await quotas.reserve(settings, "broker", *held("al", "6", "nobody"), 0)
