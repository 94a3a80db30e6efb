import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.gateway import clean_environment, key_of, key_record, official_client
from tests.support.mobilerun import simulated_mobilerun
from tests.support.up import running_up


async def test_the_printed_steps_work_and_real_keys_stay_out(tmp_path):
    config = tmp_path / "settings.json"
    keys = [key_record(tenant, tenant, ["assistant:use"]) for tenant in ("default", "initech")]
    tenants = {"initech": {"mobilerun": {"apiKeyEnv": "INITECH_KEY"}}, "acme": {"mobilerun": {"apiKeyEnv": "ACME_KEY"}}}
    config.write_text(json.dumps({"auth": {"apiKeys": keys}, "tenants": tenants}))
    real = {"MOBILERUN_API_KEY": "dr_sk_real-1", "ACME_KEY": "dr_sk_real-2", "INITECH_KEY": "real-3"}
    with (
        simulated_mobilerun() as elsewhere,
        running_up(
            tmp_path,
            "--sandbox",
            f"--config={config}",
            env=real | {"MOBILERUN_BASE_URL": elsewhere.base_url},
            command=[str(Path(sys.executable).with_name("devicegate"))],
        ) as up,
    ):
        printed, ids = up.out.read_text(), {}

        def step(number):
            return re.sub(r"<(\w+)>", lambda name: ids[name[1]], re.search(rf"(?m)^  {number}\. (.*)", printed)[1])

        def run(number):
            return subprocess.check_output(shlex.split(step(number)), env=clean_environment(), text=True)

        async with official_client(up.url, up.server["headers"]["Authorization"].removeprefix("Bearer ")) as agent:

            async def call(number):
                return (await agent.call("assistant", **json.loads(step(number)))).json

            ids["id"] = (await call(1))["session"]["id"]
            ids["questionId"] = (await call(2))["pending"]["questions"][0]["questionId"]
            await call(3)
            ids["permissionId"] = (await call(4))["pending"]["permissions"][0]["permissionId"]
            listed = run(5)
            assert ids["permissionId"] in listed and "devices.reset" in listed
            run(6)
            end = await call(4)
            assert end["lastTurnOutcome"] == "completed" and "You chose Friday" in str(end["messages"])

        assert (await up.caller("globex-agent").call("assistant", operation="list_sessions")).json == {"sessions": []}
        assert "left out: ACME_KEY, INITECH_KEY, MOBILERUN_API_KEY" in printed and "real-" not in printed
        for tenant in ("default", "initech"):
            async with official_client(up.url, key_of(tenant)) as outsider:
                assert (await outsider.call("assistant", operation="list_sessions")).code == "unsupported"
        assert elsewhere.requests == []
