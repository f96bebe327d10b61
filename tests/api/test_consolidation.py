import msgspec
import pytest

from joulie.api.consolidation import (
    CONSOLIDATING,
    ConsolidationReason,
    ConsolidationRecord,
    PastEviction,
    has_consolidation_marks,
    node_objection,
    record_annotation,
    record_of,
    taints_for,
)
from joulie.api.core import Node, Taint

OURS, SLEEP = "joulie.io/consolidate", "joulie.io/sleep"
RECORD = "joulie.io/consolidation-record"
KARPENTER = "karpenter.sh/do-not-disrupt"
SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
THEN = "2026-03-02T09:00:00Z"


def node(tags=None, notes=None, taints=(), **spec):
    spec["taints"] = [{"key": key, "effect": "NoSchedule"} for key in taints]
    metadata = {"labels": {SLEEP: "true"} if tags is None else tags, "annotations": notes or {}}
    return msgspec.convert({"metadata": metadata, "spec": spec}, Node)


@pytest.mark.parametrize(
    ("details", "objection"),
    [
        ({}, None),
        ({"tags": {OURS: "true"}}, None),
        ({"tags": {}}, "NotOptedIn"),
        ({"tags": {SLEEP: "false"}}, "NotOptedIn"),
        ({"tags": {SLEEP: "true", OURS: "false"}}, "NodeOptedOut"),
        ({"tags": {OURS: "true"}, "notes": {OURS: "False"}}, "NodeOptedOut"),
        ({"notes": {KARPENTER: "true"}}, "NodeOptedOut"),
        ({"notes": {KARPENTER: "30m"}}, None),  # only a pod's may be a duration
        ({"notes": {SCALE_DOWN: "true"}}, "NodeOptedOut"),
        ({"notes": {SCALE_DOWN: "false"}}, None),
        ({"unschedulable": True}, "DrainedByOthers"),
        ({"taints": ["karpenter.sh/disrupted"]}, "DrainedByOthers"),
        ({"taints": ["ToBeDeletedByClusterAutoscaler"]}, "DrainedByOthers"),
        ({"taints": ["DeletionCandidateOfClusterAutoscaler"]}, "DrainedByOthers"),
        ({"taints": ["nvidia.com/gpu", CONSOLIDATING.key]}, None),
    ],
)
def test_what_forbids_emptying_a_node(details, objection):
    found = node_objection(node(**details))
    assert (found and found.name) == objection


def test_a_record_is_read_as_it_was_written():
    record = ConsolidationRecord(
        "evicting",
        THEN,
        210.5,
        "n2",
        (PastEviction("ab", THEN),),
        "u",
        1,
        THEN,
    )
    assert record_of(node(notes={RECORD: record_annotation(record)})) == record
    assert (record_annotation(None), record_of(node())) == (None, None)


@pytest.mark.parametrize(
    ("version", "more", "readable"),
    [
        (1, {}, True),
        (1, {"addedLater": 1}, True),
        (2, {}, False),
        (1, {"phase": "paused"}, False),
        (1, {"gainWatts": -1}, False),
        (1, {"failures": 10**6}, False),
        (1, {"evictions": [{"workload": "w", "at": THEN}] * 513}, False),
    ],
)
def test_a_record_out_of_bounds_is_as_good_as_none(version, more, readable):
    stored = {"version": version, "consolidation": {"phase": "ended", "since": THEN} | more}
    marked = node(notes={RECORD: msgspec.json.encode(stored).decode()})
    assert (record_of(marked) is not None) == readable


@pytest.mark.parametrize("text", ["", "{", "null", '{"x":' + "[" * 100_000], ids=len)
def test_a_broken_record_is_still_a_mark_to_remove(text):
    marked = node(notes={RECORD: text})
    assert (record_of(marked), has_consolidation_marks(marked)) == (None, True)


def test_the_taint_alone_is_a_mark():
    marks = [has_consolidation_marks(node(taints=[key])) for key in (CONSOLIDATING.key, "other")]
    assert marks == [True, False]


@pytest.mark.parametrize("before", [["other"], [CONSOLIDATING.key, "other"]])
@pytest.mark.parametrize(
    ("phase", "tainted"), [("evicting", True), ("emptied", True), ("ended", False), (None, False)]
)
def test_the_taint_follows_the_phase_and_others_stay(before, phase, tainted):
    taints = taints_for(node(taints=before), phase and ConsolidationRecord(phase, THEN))
    assert taints == (Taint("other", "NoSchedule"), *[CONSOLIDATING] * tainted)


def test_each_reason_has_a_message_of_its_own_in_the_form_of_its_kind():
    # An Enum would make two names with one message a single member.
    assert len(ConsolidationReason) == len(ConsolidationReason.__members__)
    for reason in ConsolidationReason:
        assert reason.value.endswith(".") != reason.is_about_a_pod, reason
