import subprocess
from pathlib import Path

import yaml

from tests.monitoring.queries import ALERTS, ALERTS_FILE
from tests.support.promtool import find_promtool

CASES = Path(__file__).with_name("alert_cases.yaml")


def cases_with_remedies():
    """promtool compares every annotation, but the cases leave out the remedies' fixed text."""
    remedies = {rule["alert"]: rule["annotations"]["remedy"] for rule in ALERTS}
    cases = yaml.load(CASES.read_text(), yaml.BaseLoader)  # the series `0x10` is not a number
    for case in cases["tests"]:
        for check in case["alert_rule_test"]:
            for alert in check.get("exp_alerts", ()):
                alert["exp_annotations"]["remedy"] = remedies[check["alertname"]]
    return cases | {"rule_files": [str(ALERTS_FILE)]}


def test_the_alerts_fire_when_they_should_and_only_then(tmp_path):
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump(cases_with_remedies()))
    command = [find_promtool(), "test", "rules", tmp_path / "cases.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_alert_is_seen_firing_and_quiet():
    cases = yaml.safe_load(CASES.read_text())["tests"]
    seen = {(c["alertname"], "exp_alerts" in c) for case in cases for c in case["alert_rule_test"]}
    assert seen == {(rule["alert"], firing) for rule in ALERTS for firing in (True, False)}
