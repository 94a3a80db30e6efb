import json
import subprocess

from tests.support.gateway import DEVICEGATE, key_of, key_record, running_gateway


async def test_a_long_list_of_keys_comes_whole_and_in_order():
    records = [key_record("boss", roles=["admin"]), *(key_record(f"k{number}") for number in range(4998))]
    with running_gateway({"auth": {"apiKeys": records}}) as gateway:
        for name in "abc":
            await gateway.caller("boss").http(
                url=f"{gateway.base}/api/v1/keys/create", json={"id": name, "subject": name}
            )
        command = [*DEVICEGATE, "keys", "list", "--json", f"--url={gateway.base}", f"--key={key_of('boss')}"]
        listed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [key["id"] for key in listed["keys"]] == [*(record["id"] for record in records), *"abc"]
