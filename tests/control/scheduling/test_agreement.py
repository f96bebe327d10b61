"""The simulation against the real kube-scheduler. `bench_scheduling` runs many more seeds."""

from tests.support.agreement import compare


def test_both_offer_a_pod_the_same_nodes(cluster):
    verdicts = compare(cluster, seed=3, unread=False)
    assert [(v.pod.key, v.pod.rules, v.ours, v.real) for v in verdicts if v.ours != v.real] == []
    assert sum(0 < len(v.real) < v.nodes for v in verdicts) >= 40
    assert sum(not v.real for v in verdicts) >= 10


def test_a_rule_that_is_not_read_never_rules_out_a_node_that_would_do(cluster):
    verdicts = compare(cluster, seed=1, unread=True)
    assert [(v.pod.key, v.pod.rules) for v in verdicts if v.wrongly_refused] == []
    assert any(v.wrongly_offered for v in verdicts if v.pod.unread)
