"""Each alert has a promtool test in alerts/, and an entry in the runbook."""

import re
from pathlib import Path

import pytest
import yaml

from monitoring.alerts import ALERTS
from monitoring.files import ROOT
from tests.monitoring.prometheus import promtool

NAMES = [alert.name for alert in ALERTS]


@pytest.mark.parametrize("name", NAMES)
def test_an_alert_fires_for_a_fault_and_not_for_a_blip(name):
    cases = Path(__file__).with_name("alerts") / f"{name}.yaml"
    tests = yaml.safe_load(cases.read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    outcomes = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert outcomes == {(name, True), (name, False)}
    assert "SUCCESS" in promtool("test", "rules", cases)


def test_the_runbook_has_an_entry_for_each_alert():
    assert re.findall(r"^## (PDCluster\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == NAMES
