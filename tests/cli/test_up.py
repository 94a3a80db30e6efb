import json
import os
import shlex
import signal
import socket
import subprocess

import pytest

from tests.support import appium_mcp_standin
from tests.support.gateway import DEVICEGATE, Caller, clean_environment, key_of, key_record, listening, official_client
from tests.support.phones import simulated_phones
from tests.support.programs import eventually, free_port, wait_for
from tests.support.up import running_up


async def test_the_sandbox_snippet_drives_a_phone_as_pasted(tmp_path):
    with running_up(tmp_path, "--sandbox") as up:
        assert "simulated" in up.out.read_text()
        key = up.server["headers"]["Authorization"].removeprefix("Bearer ")
        async with official_client(up.url, key) as agent:
            session = await agent.open()
            before = await agent.call("appium_screenshot")
            note = (await agent.call("appium_find_element", strategy="accessibility id", selector="note")).element_id
            (await agent.call("appium_set_value", elementUUID=note, text="Buy milk")).ok()
            save = (await agent.call("appium_find_element", strategy="accessibility id", selector="save")).element_id
            (await agent.call("appium_gesture", action="tap", elementUUID=save)).ok()
            assert "Buy milk" in (await agent.call("appium_get_page_source")).text
            assert (await agent.call("appium_screenshot")).content[1] != before.content[1]
        assert (
            await up.caller("globex-agent").call("appium_screenshot", sessionId=session)
        ).code == "not_session_owner"

        for pid in up.children().values():
            os.kill(pid, signal.SIGKILL)
        await eventually(lambda: up.err.read_text().count("is started again") == 3)
        await eventually(lambda: listening(up.port), 60)
        assert "Buy milk" in (await up.caller("acme-agent").call("appium_get_page_source")).ok().text
    assert up.process.returncode == 0
    assert not listening(up.port)
    assert "Buy milk" not in up.err.read_text() and key not in up.err.read_text()

    with running_up(tmp_path, "--sandbox") as again:
        assert again.key("acme-agent") == key
        again.process.kill()
        wait_for(lambda: not listening(again.port), 30)


async def test_up_supervises_appium_mcp_and_leases_its_phones(tmp_path):
    with simulated_phones(2) as phones:
        env = {
            "APPIUM_MCP_AUTH_API_KEYS": json.dumps([key_record("dev")]),
            "STANDIN_WEBDRIVER_URL": phones.url,
            "STANDIN_DEVICES": json.dumps([{"platform": "android", "udid": spec.udid} for spec in phones.specs]),
            "PYTHONPATH": str(appium_mcp_standin.REPOSITORY),
        }
        port = free_port()
        flags = ["--appium-mcp", shlex.join(appium_mcp_standin.COMMAND), f"--upstream-port={port}", "--endpoint=/sse"]
        with running_up(tmp_path, *flags, env=env) as up:
            dev = Caller(up.url, key_of("dev"))
            await dev.open(), await dev.open()
            assert len({session.phone.spec.udid for session in phones.sessions}) == 2
            await dev.delete_all()

            os.kill(next(pid for line, pid in up.children().items() if "standin" in line), signal.SIGKILL)
            await eventually(lambda: "is started again" in up.err.read_text())
            await eventually(lambda: listening(port), 60)
            await dev.open()
        assert not listening(port)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--port={busy}"], "address already in use"),
        (["--port={free}", "--authz-port={busy}"], "address already in use"),
        (["--port={free}", "--config=missing.yaml"], "missing.yaml"),
        (["--port={free}", "--config=bad.yaml"], "Did you mean 'workers'"),
        (["--port={free}", "--appium-mcp=no-such-program"], "no-such-program"),
        (["--port={free}", "--state-dir=bad.yaml/state"], "cannot open the store"),
        (["--port=eighty"], "--port"),
    ],
)
def test_a_start_that_cannot_work_names_the_cause(tmp_path, flags, cause):
    (tmp_path / "bad.yaml").write_text("wrokers: []")
    with socket.create_server(("127.0.0.1", 0)) as busy:
        flags = [flag.format(busy=busy.getsockname()[1], free=free_port()) for flag in flags]
        done = subprocess.run(
            [*DEVICEGATE, "up", *flags], cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
        )
    assert done.returncode != 0
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
