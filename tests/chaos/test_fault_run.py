"""The short fault run. Calls must recover after each fault; only `make chaos` holds that to five seconds."""

import asyncio
from random import Random

import pytest

from tests.chaos.run import fault_run, running_farm
from tests.support import unguarded
from tests.support.programs import eventually


@pytest.mark.timeout(240)
async def test_nothing_is_crossed_doubled_or_stranded():
    report = await fault_run(seed=1, rounds=1, agents=1, short=True)
    print(report)
    assert report["violations"] == []
    assert min(report["done"].values()) > 0 and report["answers"]["not_session_owner"] > 0


async def test_the_checks_see_a_trespass_with_the_guard_off():
    with running_farm(1, unguarded.command("ownership")) as (_, load, _):

        async def seen_by_the_caller_and_on_the_phone():
            load.check_upstreams()
            return all(
                any(words in each for each in load.violations) for words in ("reached acme", "another's session")
            )

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(load.work("acme", "acme-0", Random(1)))
            for seed in range(8):
                tasks.create_task(load.trespass("globex", "globex-0", Random(seed)))
            await eventually(seen_by_the_caller_and_on_the_phone, 60)
            load.running = False
