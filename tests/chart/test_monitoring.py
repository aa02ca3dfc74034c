"""The chart's monitoring objects, their settings and their runbooks."""

import json
import re
import sys
from pathlib import Path

import pytest
import yaml
from chart.objects import ON, RULES, chart

from gpuvet_lab import tools
from gpuvet_lab.cluster import CHART
from gpuvet_lab.process import LabError, run

REPO = Path(__file__).parents[2]


def alerts_of(spec):
    return {rule["alert"]: rule for rule in spec["groups"][0]["rules"] if "alert" in rule}


@pytest.mark.parametrize(
    ("script", "file"),
    [
        ("alerts_file.py", RULES),
        ("dashboard_file.py", CHART / "files/dashboard.json"),
        ("metrics_page.py", REPO / "docs/reference/metrics.md"),
    ],
)
def test_generated_files_are_current(script, file):
    assert file.read_text() == run(sys.executable, REPO / "scripts" / script), "run `make docs`"


def test_monitoring_objects_are_optional_and_the_example_turns_them_all_on():
    kinds = ("ServiceMonitor", "PrometheusRule", "ConfigMap")
    assert not chart().keys() & kinds
    objects = chart(REPO / "deploy/examples/kube-prometheus-stack.yaml")
    (monitor, rule, dashboard), service = map(objects.get, kinds), objects["Service"]
    assert {each["metadata"]["labels"]["release"] for each in (monitor, rule)} == {"kube-prometheus-stack"}
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert dashboard["data"] == {"gpuvet.json": (CHART / "files/dashboard.json").read_text()}


def test_the_manuals_example_gives_a_plain_file_that_prometheus_loads(tmp_path):
    values, rules = tmp_path / "values.yaml", tmp_path / "rules.yaml"
    values.write_text(
        re.search(r"(?s)```yaml\n(.*?)```", (REPO / "docs/guides/monitoring.md").read_text())[1]
    )
    rules.write_text(run(sys.executable, REPO / "scripts/alerts_file.py", f"--values={values}"))
    run(tools.promtool(), "check", "rules", "--lint-fatal", rules)
    assert alerts_of(yaml.safe_load(rules.read_text()))["GpuNodeValidationFailed"]["for"] == "10m"


def test_settings_reach_the_alerts_and_the_dashboard():
    own = {"severity": "page", "for": "1d1h30m", "labels": {"team": "ml"}, "thresholds": {"intervals": 7}}
    objects = chart(
        prometheusRule=ON
        | {
            "runbookUrl": "https://wiki.example.test/gpuvet",
            "alertLabels": {"team": "gpu"},
            "alerts": {"GpuNodeVerdictStale": own, "GpuNodeMislabelled": {"enabled": False}},
        },
        dashboard=ON
        | {"namespace": "mon", "labels": {"grafana_dashboard": "gpu"}, "annotations": {"a": "b"}},
    )
    alerts = alerts_of(objects["PrometheusRule"]["spec"])
    assert alerts_of(yaml.safe_load(RULES.read_text())).keys() - alerts.keys() == {"GpuNodeMislabelled"}
    stale = alerts["GpuNodeVerdictStale"]
    assert (stale["for"], stale["labels"]) == ("1d1h30m", {"severity": "page", "team": "ml"})
    assert stale["annotations"]["runbook_url"] == "https://wiki.example.test/gpuvet#gpunodeverdictstale"
    assert alerts["GpuOperatorAbsent"]["labels"] == {"severity": "critical", "team": "gpu"}
    text = json.dumps(objects["PrometheusRule"])
    assert "gpuvet_node_missed_intervals >= 7" in text
    assert "node:gpuvet_stale:since >= 91800" in text
    metadata = objects["ConfigMap"]["metadata"]
    assert (metadata["namespace"], metadata["annotations"]) == ("mon", {"a": "b"})
    assert metadata["labels"]["grafana_dashboard"] == "gpu"


@pytest.mark.parametrize(
    ("alerts", "error"),
    [
        ({"GpuNodeFailed": {}}, "GpuNodeFailed: there is no such alert.*GpuNodeValidationFailed"),
        ({"GpuNodeVerdictStale": {"thresholds": {"hours": 1}}}, "hours: there is no such .* has: intervals"),
        ({"GpuFleetMislabelled": {"for": "1m"}}, "waits as long as the node alert"),
        ({"GpuNodeMislabelled": {"for": "5 minutes"}}, "GpuNodeMislabelled.for"),
        ({"GpuNodeMislabelled": {"labels": {"node": "x"}}}, "'node'"),
        ({"GpuOperatorStuck": {"thresholds": {"errorRatio": 20}}}, "errorRatio"),
        ({"GpuNodeMislabelled": {"enable": False}}, "enable"),
    ],
)
def test_a_bad_alert_setting_is_named(alerts, error):
    with pytest.raises(LabError, match=f"(?s)exited with.*{error}"):
        chart(prometheusRule=ON | {"alerts": alerts})


def test_each_alert_leads_to_its_runbook_entry_and_each_entry_has_two_steps():
    alerts = alerts_of(yaml.safe_load(RULES.read_text()))
    _, *parts = re.split(r"^## (.*)\n", (REPO / "docs/guides/runbooks.md").read_text(), flags=re.MULTILINE)
    entries = dict(zip(parts[::2], parts[1::2], strict=True))
    assert entries.keys() == alerts.keys()
    for name, alert in alerts.items():
        assert alert["annotations"]["runbook"] == f"docs/guides/runbooks.md#{name.lower()}"
        assert re.findall(r"^(\d)\. ", entries[name], flags=re.MULTILINE) == ["1", "2"], name
        command = re.search(r"run: (kubectl \w+ \w+)", alert["annotations"]["description"])[1]
        assert f"1. `{command}" in entries[name], name
