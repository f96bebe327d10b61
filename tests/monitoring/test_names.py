"""The queries against the metrics that the code declares."""

import pytest

from tests.monitoring.queries import ALERT_QUERIES, ALERTS, DASHBOARD_QUERIES, Query
from tools.reference.metrics import declared_metrics


@pytest.fixture(scope="module")
def declared():
    found = {}
    for service in ("controller", "extender", "agent", "guard"):
        for name, kind, labels, _ in declared_metrics(service):
            if kind == "histogram":
                found[f"{name}_bucket"] = {*labels, "le"}
            else:
                found[name] = set(labels)
    return found


def test_every_query_uses_only_metrics_and_labels_that_we_export(declared):
    queries = [*DASHBOARD_QUERIES, *ALERT_QUERIES]
    assert all(query.selectors for query in queries)
    assert not [(q.owner, names) for q in queries if (names := q.unknown_names(declared))]


@pytest.mark.parametrize(
    ("expr", "shown", "unknown"),
    [
        ("sum by (node) (rate(joulie_nothing_total[5m]))", [], "joulie_nothing_total"),
        ("joulie_controller_leader or typo", [], "typo"),
        ('joulie_backend_mode{node=~".+", backend!="rapl"}', [], "backend"),
        ("sum by (node, backend) (joulie_backend_mode)", [], "backend"),
        ("joulie_backend_mode unless on (node) joulie_guard_tainted", [], "node"),
        ("joulie_backend_mode", ["backend"], "backend"),
    ],
)
def test_a_wrong_name_is_found_wherever_it_stands(declared, expr, shown, unknown):
    assert Query("", expr, frozenset(shown)).unknown_names(declared) == {unknown}


def test_each_alert_says_what_to_do_about_it():
    assert not [rule["alert"] for rule in ALERTS if not rule["annotations"].get("remedy")]
