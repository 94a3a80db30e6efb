import os
import tempfile

import pytest

from tests.clients.fixture_worker import fixture_worker
from tests.clients.provider import openid_provider
from tests.support.gateway import Gateway, key_record
from tests.support.phones import simulated_phones


@pytest.fixture(scope="package")
def phones():
    with simulated_phones(2) as farm:
        yield farm


@pytest.fixture(scope="package")
def issuer():
    with openid_provider() as url:
        yield url


@pytest.fixture(scope="package")
def gateway(phones, issuer):
    admin = ("appium:use", "appium:admin")
    keys = [
        key_record("ann"),
        key_record("suite", "suite", admin),
        key_record("member", "suite"),
        key_record("outsider", scopes=admin),
    ]
    with fixture_worker() as worker:
        settings = {
            "auth": {"apiKeys": keys, "rateLimit": "100000/60000"},
            "tenants": {"suite": {"pools": ["suite"]}},
            "workers": [phones.worker(), {"name": "suite", "kind": "appium-mcp", "url": worker, "pool": "suite"}],
        }

        def with_addresses(running):
            oauth = [{"issuer": issuer, "audience": running.url}]
            return settings | {"publicUrl": running.base, "auth": settings["auth"] | {"oauth": oauth}}

        with tempfile.TemporaryDirectory() as folder:
            running = Gateway(folder, settings)
            running.write_settings(with_addresses(running))
            try:
                running.start()
                yield running
            finally:
                running.kill()
            assert "Traceback" not in running.logs()


@pytest.fixture
def python_1():
    return os.environ.get("MCP_1_PYTHON") or pytest.skip("MCP_1_PYTHON does not name a Python with mcp 1.x")
