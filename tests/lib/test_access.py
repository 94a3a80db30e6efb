from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate.access import ScopeRules, owner_key
from devicegate.authz.v1.authz_pb2 import CheckRequest, Scopes
from devicegate.common.v1.common_pb2 import Identity, Reason
from devicegate.refusal import Code, Refusal
from devicegate.settings import Auth

RULES = ScopeRules(Auth.model_validate({"toolScopes": {"app": "a", "App : Clear": ["b", "c"], "free": []}}))


@pytest.mark.parametrize(
    ("check", "needed"),
    [
        ({"action": "other"}, ["appium:use"]),
        ({"action": "app:install"}, ["a"]),
        ({"action": "APP:clear"}, ["b", "c"]),
        ({"action": "auth_login"}, []),
        ({"action": "other", "default_scopes": Scopes()}, []),
        ({"action": "app", "default_scopes": Scopes(names=["d"])}, ["a"]),
        ({"action": "free", "required_scopes": ["r"]}, ["r"]),
    ],
)
def test_the_most_specific_entry_wins(check, needed):
    assert RULES.needed(CheckRequest(**check)) == needed


def test_all_scopes_are_needed():
    assert RULES.missing(Identity(scopes=["b"]), ["b", "c"]) == ["c"]


def test_admin_passes_all_but_the_explicit_scopes():
    explicit = ["assistant:approve", "assistant:shared", "authz:check"]
    assert RULES.missing(Identity(roles=["admin"]), ["appium:admin", "x", *explicit]) == explicit
    assert RULES.missing(Identity(scopes=["admin"]), ["x"]) == ["x"]


@given(st.lists(st.tuples(*[st.text("a/%2F", max_size=3)] * 3), unique=True))
def test_different_owners_have_different_keys(owners):
    assert len({owner_key(*owner) for owner in owners}) == len(owners)


def test_codes_equal_the_proto_enum():
    assert {f"REASON_{code.upper()}" for code in get_args(Code)} == set(Reason.keys()) - {"REASON_UNSPECIFIED"}
    for code in get_args(Code):
        assert Refusal.from_proto(Refusal(code, "why").to_proto()).code == code
