"""The alert rules under promtool, on made-up series, and their runbook."""

import itertools
import re
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from devicegate_cli.main import main
from tests.support.programs import require

ROOT = Path(__file__).parents[2]
RULE_FILE = ROOT / "helm/devicegate/alerts/rules.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(RULE_FILE.read_text())["groups"] for rule in group["rules"]}
CASES = yaml.safe_load(Path(__file__).with_name("alert_cases.yaml").read_text())
RUNBOOK = (ROOT / "docs/runbook.md").read_text()
PHASE_MINUTES = 40


def promtool(*arguments):
    done = subprocess.run([require("promtool"), *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def input_series(series, namespace, phases):
    values = [value for value in phases for _ in range(PHASE_MINUTES)]
    if series.partition("{")[0].endswith(("_total", "_bucket")):
        values = itertools.accumulate(values)
    return {
        "series": series.replace("{", f'{{namespace="{namespace}",'),
        "values": " ".join("stale" if value is None else str(value) for value in values),
    }


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_in_the_broken_namespace_alone_and_clears(alert, tmp_path):
    case = CASES[alert]
    inputs = []
    for series, (healthy, broken) in case["series"].items():
        inputs.append(input_series(series, "broken", [healthy, broken, healthy]))
        inputs.append(input_series(series, "healthy", [healthy] * 3))
    firing = {
        "exp_labels": case["labels"] | {"namespace": "broken"},
        "exp_annotations": {"summary": case["summary"], "runbook_url": f"RUNBOOK#{alert.lower()}"},
    }
    # One bad sample, at the first minute of the broken phase, must wake nobody.
    expected = {PHASE_MINUTES - 1: [], PHASE_MINUTES: [], 2 * PHASE_MINUTES - 1: [firing], 3 * PHASE_MINUTES - 1: []}
    checks = [{"eval_time": f"{at}m", "alertname": alert, "exp_alerts": alerts} for at, alerts in expected.items()]
    test = {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}
    file = tmp_path / "test.yaml"
    file.write_text(yaml.safe_dump({"rule_files": [str(RULE_FILE)], "tests": [test]}))
    promtool("test", "rules", file)


def test_every_link_has_its_runbook_entry_and_every_entry_its_alert():
    entries = [f"RUNBOOK#{title.lower()}" for title in re.findall(r"^## (Devicegate\w+)$", RUNBOOK, re.MULTILINE)]
    assert entries == [rule["annotations"]["runbook_url"] for rule in RULES.values()]


@pytest.mark.parametrize("line", sorted(set(re.findall(r"`devicegate ([^`]+)`", RUNBOOK))))
def test_the_runbooks_commands_exist(line):
    command = main
    words = line.split()
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    flags = {flag for parameter in command.params for flag in parameter.opts}
    assert {word for word in words if word.startswith("--")} <= flags
