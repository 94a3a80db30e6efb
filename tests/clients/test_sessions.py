"""Real clients drive a session on a simulated phone."""

import base64
import json
import subprocess
from pathlib import Path

import pytest

from tests.clients.drive import drive
from tests.support.gateway import clean_environment, key_of
from tests.support.programs import require

HERE = Path(__file__).parent


def run(*command, **environment):
    done = subprocess.run(command, env=clean_environment(**environment), capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_driven(results):
    assert [result.get("isError", False) for result in results] == [False] * 5, results
    created, found, _, screenshot, _ = (result["content"] for result in results)
    assert "ID: " in created[0]["text"]
    assert found[0]["text"].startswith("elementId '")
    (image,) = (block for block in screenshot if block["type"] == "image")
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")


@pytest.mark.parametrize("options", [{}, {"mode": "legacy"}], ids=["2026-07-28", "handshake"])
async def test_python_2(gateway, options):
    async with gateway.client("ann", **options) as caller:
        assert_driven(await drive(caller.client))


def test_python_1(python_1, gateway):
    assert_driven(run(python_1, HERE / "drive.py", gateway.url, key_of("ann")))


def test_python_1_signs_in_starting_from_our_401(python_1, gateway):
    assert_driven(run(python_1, HERE / "drive.py", gateway.url))
    assert any("olivia" in str(line.get("subject")) for line in gateway.audit(action="appium_screenshot"))


@pytest.mark.parametrize(("transport", "path"), [("streamable", "/mcp"), ("sse", "/sse"), ("mcp-remote", "/mcp")])
def test_typescript(gateway, tmp_path, transport, path):
    # The client library is installed beside mcp-remote.
    modules = Path(require("mcp-remote")).parents[1]
    command = [require("node"), HERE / "drive.cjs", transport, gateway.base + path, key_of("ann")]
    assert_driven(run(*command, NODE_PATH=str(modules), HOME=str(tmp_path)))
