"""The order of the writes that take a node to its plan, so that no performance pod is capped.

Towards eco, the label goes first: it turns performance pods away, and the caps wait until any
that were already being bound have shown up. Towards performance, or out of the plan, the caps
go first and the label after them. A status describes a spec, so it follows its spec.
"""

from enum import IntEnum, auto
from typing import NamedTuple

from joulie.api.twin import TwinSpec
from joulie.control.columns import NodeClass
from joulie.control.intent import class_of


class Step(IntEnum):
    """A kind of write. They are listed most urgent first, for when the rate limit binds."""

    LIFT_CAPS = auto()
    REMOVE_TWIN = auto()
    SET_TAINTS = auto()  # opens a node, or closes one whose budget is too tight
    SET_CONSOLIDATION = auto()  # a node's record, with its taint
    LABEL_ECO = auto()
    SET_SPEC = auto()
    LABEL_PERFORMANCE = auto()
    REMOVE_LABEL = auto()
    ADD_STANDBY = auto()
    EVICT = auto()
    REPORT_PLAN = auto()
    HEARTBEAT = auto()
    REPORT_READING = auto()


class ObservedNode(NamedTuple):
    """A node's twin spec, profile label and pods, as the cluster has them now."""

    spec: TwinSpec | None
    twin_is_ours: bool
    label: str | None
    label_is_ours: bool
    clear_of_performance_pods: bool  # none is there, and none can still be on its way


def steps_towards(wanted: TwinSpec, observed: ObservedNode) -> list[Step]:
    """The spec and label writes that may go out now, in any order."""
    capped = observed.spec is not None and class_of(observed.spec) is NodeClass.ECO
    steps = []
    if observed.spec != wanted or not observed.twin_is_ours:
        if class_of(wanted) is not NodeClass.ECO:
            steps.append(Step.LIFT_CAPS if capped else Step.SET_SPEC)
        elif observed.clear_of_performance_pods:
            steps.append(Step.SET_SPEC)
    if observed.label != wanted.profile or not observed.label_is_ours:
        if wanted.profile == "eco":
            steps.append(Step.LABEL_ECO)
        elif not capped:
            steps.append(Step.LABEL_PERFORMANCE)
    return steps
