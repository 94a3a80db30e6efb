import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")

# A file runs on one worker, so a slow one that starts late leaves the others idle.
SLOW_FOLDERS = ("observability", "replicas", "kubernetes", "chaos", "farm")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.parent.name not in SLOW_FOLDERS)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every outside program, so a skip there is a failure. Only live upstreams may be absent."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        why = str(report.longrepr)
        if "APPIUM_MCP_URL" not in why and "MOBILERUN_LIVE_KEY" not in why:
            report.outcome, report.longrepr = "failed", f"skipped in CI: {why}"
    return report
