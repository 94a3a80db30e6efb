import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from devicegate.errors import StartupError
from devicegate.settings import Auth, Settings
from devicegate.settings.load import VARIABLES, parse

FARM = """
publicUrl: https://phones.example.org
auth:
  apiKeys:
    - {id: nightly, secret: "007", subject: Zoë 📱, tenant: blue, kind: service, scopes: ["appium:use"]}
  oauth:
    - {issuer: "https://login.example.org/", audience: farm, tenantClaim: team, tenants: [blue]}
  toolScopes: {"appium_app_lifecycle:uninstall": ["appium:admin"]}
  rateLimit: 30/1000
  maxSessions: 2
sessions: {idleTimeout: 10m, maxAge: 2h, queueTimeout: 1m, allowCapabilities: []}
tenants:
  blue: {pools: [lab], maxSessions: 6, maxTurns: 4, rateLimit: 900/1m, appSources: ["https://ci.example.org/blue/"]}
workers:
  - name: shelf
    kind: appium
    url: http://shelf:4723
    devices:
      - {name: galaxy, pool: lab, platform: android, capabilities: {"appium:udid": "R58M"}}
  - {name: mini, kind: appium-mcp, url: "http://mini:8080/sse", appiumUrl: "http://127.0.0.1:4723", slots: 1}
"""
WORKER = "workers: [{name: w, kind: appium, url: 'http://w', %s}]"


def read(text="", **variables):
    return parse(text.encode(), {f"APPIUM_MCP_AUTH_{name}": value for name, value in variables.items()})


def mistake(text="", **variables):
    with pytest.raises(StartupError) as caught:
        read(text, **variables)
    return str(caught.value)


def test_an_accent_counts_the_same_however_it_is_encoded():
    composed, combining = (FARM.replace("lab", f"lab{accent}") for accent in ("\u00e9", "e\u0301"))
    assert read(combining) == read(composed)


def test_a_whole_farm():
    farm = read(FARM)
    assert (farm.auth.api_keys[0].secret, farm.auth.rate_limit, farm.sessions.max_age) == ("007", (30, 1000), 7200)
    assert (farm.tenants["blue"].rate_limit, farm.tenants["blue"].quota("turns")) == ((900, 60000), 4)
    assert farm.tenants["default"].pools == ("default",)
    assert farm.workers[0].devices[0].capabilities == {"appium:udid": "R58M"}
    assert farm.warnings() == []


RESAVED = {
    "bom and crlf": FARM.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": FARM.encode("utf-16"),
    "names": FARM.replace("apiKeys", "API_KEYS").replace("maxAge", "max-age").replace("service", "Service").encode(),
    "quoted numbers": FARM.replace("maxSessions: 2", "maxSessions: ' 2'").replace('"007"', "007").encode(),
    "json with escapes": json.dumps(yaml.safe_load(FARM), separators=(",", ":")).encode(),
    "json with tabs": json.dumps(yaml.safe_load(FARM), indent="\t").encode(),
}


@pytest.mark.parametrize("form", RESAVED)
def test_the_same_file_saved_another_way(form):
    assert parse(RESAVED[form], {}) == read(FARM)


def test_capabilities_keep_their_type_or_their_spelling():
    worker = read(WORKER % "capabilities: {a: 17.10, b: 0123, c: no, d: True, e: 60, f: 0.5}").workers[0]
    assert worker.capabilities == {"a": "17.10", "b": "0123", "c": "no", "d": True, "e": 60, "f": 0.5}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("auht: {}", "Did you mean 'auth'"),
        ("auht:", "Did you mean 'auth'"),
        ("auth: {maxSesions: 1}", "auth: there is no setting 'maxSesions'. Did you mean 'maxSessions'"),
        ("auth: {maxSessions: -1}", "auth.maxSessions"),
        ("auth: {rateLimit: 120}", "120/60000"),
        (f"auth: {{sessionTtlMs: {10**18}}}", "auth.sessionTtlMs"),
        ("auth: {}\nauth: {}", "line 2: 'auth' is given twice"),
        ("sessions: {maxAge: 30}", "sessions.maxAge: must be a number with a unit"),
        ("auth: {oauth: {issuer: 'https://i', audience: a, algorithms: HS256}}", "auth.oauth[0].algorithms"),
        ("auth: {oauth: {issuer: 'https://i'}}", "audience: is required"),
        (FARM.replace("tenant: blue", "tenant: bleu"), "Did you mean 'blue'"),
        (WORKER % "capabilities: &a {x: *a}", "refers to itself"),
        ("auth:\n\taudit: true", "not tabs"),
        ("```yaml\nauth: {}\n```", "Remove the ```"),
        ("auth:\u00a0\n  audit: true", "non-breaking"),
        ('// farm\n{\n"auth": {}}', "Comments start with #"),
        (FARM.replace("kind: service", "expiresAt: 01/02/2030"), "expiresAt: must be a date such as"),
        ("[1]", "must be a mapping"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_are_named(text, told):
    assert told in mistake(text)


@pytest.mark.parametrize(
    "field",
    [
        *("secret:hunter2", "secret=hunter2", "secret hunter2", "secret: a,hunter2", "secret: !hunter2 "),
        *("secret: *hunter2", "secret: 'hunter2", "secret: [hunter2]", "hash: hunter2", "secrte: hunter2"),
        *("secret: {hunter2}", "secret: @hunter2", "secret: !!hunter2 ", "secret: hunter2, kind: hunter2"),
    ],
)
def test_no_error_shows_a_secret(field):
    assert "hunter2" not in mistake(f"auth: {{apiKeys: [{{id: a, subject: b, {field}}}]}}")


def test_no_secret_shows_through_variables_urls_or_repr():
    assert "hunter2" not in mistake(API_KEYS='[{"secret":"hunter2"') + mistake(API_KEYS='["ak_a_hunter2"]')
    assert "hunter2" not in mistake("workers: [{name: w, kind: appium, url: 'ftp://u:hunter2@w'}]")
    assert "hunter2" not in repr(read(FARM.replace("007", "hunter2").replace("//shelf", "//u:hunter2@shelf")))


@given(
    st.sampled_from([*Auth.model_fields, *Settings.model_fields]),
    st.recursive(
        st.none() | st.integers() | st.text(max_size=5), lambda v: st.lists(v) | st.dictionaries(st.text(), v)
    ),
)
def test_any_value_is_accepted_or_explained(name, value):
    with suppress(StartupError):
        document = {"auth": {name: value}} if name in Auth.model_fields else {name: value}
        assert "default" in read(json.dumps(document)).tenants


@pytest.mark.parametrize(
    ("variable", "text", "field", "default", "value"),
    [
        ("ARG", "token", "credential_arg", "authToken", "token"),
        ("PUBLIC_TOOLS", "auth_login, x", "public_tools", ("auth_login",), ("auth_login", "x")),
        ("TOOL_SCOPES", '{"a":"s","b":["s","t"]}', "tool_scopes", {}, {"a": ("s",), "b": ("s", "t")}),
        ("DEFAULT_SCOPES", "a,b", "default_scopes", ("appium:use",), ("a", "b")),
        ("ADMIN_ROLE", "root", "admin_role", "admin", "root"),
        ("SESSION_TTL_MS", "5", "session_ttl_ms", 3600000, 5),
        ("RATE_LIMIT", "120/60000", "rate_limit", None, (120, 60000)),
        ("MAX_SESSIONS", "3", "max_sessions", 0, 3),
        ("ENFORCE_OWNERSHIP", "FALSE", "enforce_ownership", True, False),
        ("AUDIT", "0", "audit", True, False),
        ("GATEWAY_HEADER", "X-Key", "gateway_header", "authorization", "x-key"),
    ],
)
def test_variables(variable, text, field, default, value):
    assert getattr(read(**{variable: ""}).auth, field) == default
    for typed in (text, f" '{text}'\r"):
        assert getattr(read(**{variable: typed}).auth, field) == value


def test_variables_win_over_the_file():
    auth = read(FARM, API_KEYS='[{"id":"x","secret":"s","subject":"x"}]', TOOL_SCOPES="{}", MAX_SESSIONS="0").auth
    assert ([key.id for key in auth.api_keys], auth.tool_scopes, auth.max_sessions) == (["x"], {}, 0)
    assert auth.rate_limit == (30, 1000)


def test_a_bad_variable_is_named():
    assert mistake(AUDIT="maybe").startswith("APPIUM_MCP_AUTH_AUDIT")
    assert "Did you mean 'APPIUM_MCP_AUTH_API_KEYS'" in mistake(API_KEY="[]")


@pytest.mark.parametrize("tool", ["appium_gesture", "Appium_Session_Management", "select_device", "assistant"])
def test_a_device_tool_cannot_be_public(tool):
    assert f"cannot open {tool}" in mistake(PUBLIC_TOOLS=f"auth_login,{tool}")


def test_warnings():
    assert "every call is denied" in read().warnings()[0]
    assert "Did you mean 'lab'" in read(FARM.replace("[lab]", "[labs]")).warnings()[0]
    assert "expired on 1970" in read(FARM.replace("kind: service", "expiresAt: 20300115")).warnings()[0]


def test_the_migration_guide_maps_every_variable():
    guide = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
    rows = re.findall(r"^\| `([A-Z_]+)` \| `(auth\.\w+)` \|", guide, re.MULTILINE)
    assert {f"APPIUM_MCP_AUTH_{name}": path for name, path in rows} == {
        name: path for name, path in VARIABLES.items() if name.startswith("APPIUM_MCP_AUTH_")
    }
