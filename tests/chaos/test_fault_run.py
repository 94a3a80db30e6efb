"""The short fault run. Calls must recover after each fault; only `make chaos` holds that to five seconds."""

import pytest

from tests.chaos.run import fault_run


@pytest.mark.timeout(240)
async def test_nothing_is_crossed_doubled_or_stranded():
    report = await fault_run(seed=1, rounds=1, agents=1, short=True)
    print(report)
    assert report["violations"] == []
    assert min(report["done"].values()) > 0 and report["answers"]["not_session_owner"] > 0
