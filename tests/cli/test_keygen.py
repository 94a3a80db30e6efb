import hashlib
import json
import re
import time

import pytest
from click.testing import CliRunner

from devicegate.settings import ApiKey
from devicegate_cli.main import main


def keygen(*flags):
    return CliRunner().invoke(main, ["keygen", "--id=ci", "--subject=ci-bot", *flags])


def test_it_prints_a_bearer_key_and_a_record_without_the_secret():
    output = keygen("--scopes=appium:use").output
    secret = re.search(r"Authorization: Bearer ak_ci_([\w-]{32})\n", output)[1]
    assert json.loads(output.splitlines()[-1]) == {
        "id": "ci",
        "hash": hashlib.sha256(secret.encode()).hexdigest(),
        "subject": "ci-bot",
        "kind": "service",
        "scopes": ["appium:use"],
    }
    assert output.count(secret) == 1 and secret not in keygen().output


def test_every_flag():
    began = time.time()
    flags = ["--scopes=a, b", "--kind=User", "--roles=admin", "--name=Night run", "--expires-in=30d", "--tenant=acme"]
    made = json.loads(keygen(*flags, "--secret=a_b", "--json").output)
    key = ApiKey.model_validate(made["record"])
    assert (made["token"], key.hash) == ("ak_ci_a_b", hashlib.sha256(b"a_b").hexdigest())
    assert (key.scopes, key.kind, key.roles) == (("a", "b"), "user", ("admin",))
    assert (key.name, key.tenant) == ("Night run", "acme")
    assert began - 1 <= key.expires_at.timestamp() - 30 * 86400 <= time.time() + 1


@pytest.mark.parametrize(
    "flag", ["--id=a b", "--subject= ", "--kind=robot", "--expires-in=30", "--expires-in=9999y", "--secret=hunter2é"]
)
def test_a_bad_flag_is_named(flag):
    result = keygen(flag)
    assert result.exit_code == 2 and flag.split("=")[0] in result.output
    assert "hunter2" not in result.output
