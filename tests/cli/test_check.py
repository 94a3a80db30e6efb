import json

import pytest
from click.testing import CliRunner

from devicegate_cli.main import main
from tests.support.issuer import local_issuer
from tests.support.phones import simulated_phones
from tests.support.valkey import PASSWORD, valkey_server


@pytest.fixture
def check(tmp_path):
    def run(settings):
        (tmp_path / "settings.json").write_text(json.dumps(settings))
        return CliRunner().invoke(main, ["check", f"--config={tmp_path}/settings.json", f"--state-dir={tmp_path}/s"])

    return run


def test_it_tries_the_store_the_issuers_and_the_workers(check):
    with local_issuer() as issuer, simulated_phones() as phones:
        worker = {"name": "rack", "kind": "appium", "url": f"http://u:hunter2@127.0.0.1:{phones.port}"}
        settings = {"auth": {"oauth": issuer.setting()}, "workers": [worker]}
        good = check(settings)
        assert (good.exit_code, good.output.count("ok  "), phones.sessions) == (0, 4, [])
        issuer.down = True
        phones.stop()
        bad = check(settings)
    assert bad.exit_code == 1 and "hunter2" not in bad.output
    assert f"FAILED  issuer {issuer.name}" in bad.output and "FAILED  worker rack" in bad.output


def test_it_names_an_issuer_whose_slash_differs(check):
    with local_issuer("/") as issuer:
        result = check({"auth": {"oauth": issuer.setting(issuer=issuer.origin)}})
    assert result.exit_code == 1 and f"calls itself '{issuer.name}'" in result.output


def test_mistakes_fail_and_warnings_do_not(check):
    wrong, empty = check({"worker": []}), check({})
    assert wrong.exit_code == 1 and "Did you mean 'workers'" in wrong.output
    assert empty.exit_code == 0 and "every call is denied" in empty.output


@pytest.mark.parametrize(
    ("config", "remedy"),
    [
        ("maxmemory-policy volatile-lru", "maxmemory-policy noeviction"),
        ("appendonly no", "appendonly yes"),
        ("appendfsync no", "appendfsync everysec"),
        ("appendfsync everysec", None),
    ],
)
def test_it_reports_a_store_that_would_lose_data(check, config, remedy):
    with valkey_server(config) as server:
        result = check({"store": server.url})
    assert result.exit_code == bool(remedy) and PASSWORD not in result.output
    assert (f"set {remedy}" if remedy else "ok      store") in result.output
