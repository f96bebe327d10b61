"""Label and annotation keys, and the names of per-node objects.

The keys' docstrings, here and elsewhere, become docs/reference/labels.md.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Protocol, TypeVar

MANAGED = "joulie.io/managed"
"""Node label: Set it to `true` to let Joulie manage the node. The chart selects the nodes for the
agents and the controller by it.
"""
ENFORCE = "joulie.io/enforce"
"""Node label: `true` lets Joulie limit the node under the chart's preset `pilot`."""
RESERVED = "joulie.io/reserved"
"""Node label: Set it to `true` to take the node out of the plan. Its agent then gives it back as it
was found. `RESERVED_LABEL_KEY` changes this key.
"""
POWER_PROFILE = "joulie.io/power-profile"
"""Node label: The controller sets it to the node's profile, `performance` or `eco`. A pod that
selects `performance` by it is a performance pod. `POWER_PROFILE_LABEL` changes this key.
"""
RACK = "joulie.io/rack"
"""Node label: Set it to the name that your meters use for the node's rack. The twin's PSU stress is
worked out for each rack.
"""
COOLING_ZONE = "joulie.io/cooling-zone"
"""Node label: Set it to the name that your meters use for the node's cooling zone. The twin's
cooling stress then goes by that zone's air temperature.
"""
WORKLOAD_CLASS = "joulie.io/workload-class"
"""Pod annotation: Set it to `performance` for a pod that must stay fast, or to `standard` for one
that may be slowed.
"""
MAX_SLOWDOWN = "joulie.io/max-slowdown"
"""Pod annotation: Set it to the most that the pod may be slowed, like `5%`. It can only tighten the
operator's limit, and a value that cannot be read counts as 0.
"""
OWNED_LABEL = "joulie.io/profile-label"
"""Node annotation: The controller keeps here the key of the profile label that it has written, so
that it can remove that label again.
"""

SLEEP = "joulie.io/sleep"
"""Node label: Set it to `true` to let the adaptive policy power the node off while it is empty. It
also lets consolidation empty the node.
"""
SLEEP_TAINT = "joulie.io/sleeping"
"""Node taint: The controller sets it, with the effect `NoSchedule`, from just before a node shuts
down until the node is awake again.
"""
SLEEP_RECORD = "joulie.io/sleep-record"
"""Node annotation: The controller keeps a node's sleep phase here, so that a restart loses no
sleeping node.
"""
SECOND_CHOICE_TAINT = "joulie.io/second-choice"
"""Node taint: The controller sets it, with the effect `PreferNoSchedule`, on a node that should get
pods only once the untainted nodes are full.
"""
THIRD_CHOICE_TAINT = "joulie.io/third-choice"
"""Node taint: The controller adds it, with the effect `PreferNoSchedule`, on a node that should get
pods only after those of the second choice.
"""
STANDBY_TAINT = "joulie.io/standby"
"""Node taint: The controller adds it, with the effect `PreferNoSchedule`, on a node that should
empty out. Such a node has the taints of the second and the third choice too.
"""
BUDGET_TAINT = "joulie.io/power-budget"
"""Node taint: The controller sets it, with the effect `NoSchedule`, on the nodes of a power budget
that is too tight.
"""
CONSOLIDATE = "joulie.io/consolidate"
"""Node label, pod annotation: Set it to `true` to let consolidation empty the node or move the pod,
or to `false` to forbid that. On a pod it may also be a label.
"""
CONSOLIDATION_TAINT = "joulie.io/consolidating"
"""Node taint: The controller sets it, with the effect `NoSchedule`, on a node that it
is emptying.
"""
CONSOLIDATION_RECORD = "joulie.io/consolidation-record"
"""Node annotation: The controller keeps here how far the emptying of the node has come, and its
recent evictions.
"""
START_WITHIN = "joulie.io/start-within"
"""Job annotation: Set it on a Job that is created suspended, to say how long it may wait for its
start. Give a duration of at most `168h`, like `12h`.
"""
EXPECTED_DURATION = "joulie.io/expected-duration"
"""Job annotation: Set it to say how long such a Job runs, like `90m`. Without it,
`DEFERRAL_JOB_DURATION` is assumed.
"""
STARTED_AT = "joulie.io/started-at"
"""Job annotation: The controller sets it to the time at which it started a held Job. That Job is
never held or started a second time.
"""
SUSPENDABLE = "joulie.io/suspendable"
"""Job annotation: Set it to `true` to let a DemandResponse suspend the Job."""
SUSPENDED_FOR = "joulie.io/suspended-for"
"""Job annotation: The controller sets it to the name of the DemandResponse for which it has
suspended the Job.
"""
EXEMPT_FROM = "joulie.io/exempt-from"
"""Job annotation: The controller sets it when the owner resumes such a Job. The Job is not
suspended again until that DemandResponse has ended.
"""
BMC = "joulie.io/bmc"
"""Secret label: Set it to `true` on a Secret that holds the address and the credentials of a node's
BMC.
"""

GUARD_ANNOTATION = "joulie.io/guard"
"""Node annotation: The guard says here why it has tainted the node, for as long as the taint is
there. A release waits until no node has it.
"""
# A guard's taint may have any key, but always this value.
GUARD_TAINT_VALUE = "high-load"

CPU_MODEL = "joulie.io/hw.cpu-model"
"""Node label: Set it to name the CPU's model, in place of the name that the agent finds. Node
Feature Discovery's label comes before it.
"""
CPU_SOCKETS = "joulie.io/hw.cpu-sockets"
"""Node label: Set it to the number of CPU sockets where neither the agent nor Node Feature
Discovery can tell it.
"""
GPU_MODEL = "joulie.io/hw.gpu-model"
"""Node label: Set it to name the GPU's model. It comes before the vendors' labels."""
GPU_COUNT = "joulie.io/hw.gpu-count"
"""Node label: Set it to the number of physical GPUs. It comes before the vendors' labels and the
device plugin's count.
"""
GPU_PRODUCT = "joulie.io/gpu.product"
"""Node label: You may also name the GPU's model here. It is the first of the labels in
`GPU_PRODUCT_LABEL_KEYS`.
"""

_CONTROL_PLANE_ROLES = [f"node-role.kubernetes.io/{r}" for r in ("control-plane", "master", "etcd")]
HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"

NFD = "feature.node.kubernetes.io/"
NFD_CPU_MODEL = NFD + "cpu-model.name"
NFD_CPU_SOCKETS = NFD + "cpu-sockets"

GPU_PRODUCT_KEYS = (
    GPU_PRODUCT,
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "amd.com/gpu.product",
    "gpu.intel.com/product",
    "amd.com/gpu.family",
)

# KWOK's annotation and taint key; the value `fake` marks a node that no machine stands behind.
FAKE_NODE = "kwok.x-k8s.io/node"
FAKE_NODE_LABEL = ("type", "kwok")

_LONGEST_NAME = 253


def opts_in_to_sleep(labels: Mapping[str, str]) -> bool:
    """Whether a Node's labels let Joulie power it off."""
    return labels.get(SLEEP, "").lower() == "true"


def is_control_plane(labels: Mapping[str, str]) -> bool:
    """Whether a Node's labels give it a role in the control plane."""
    return any(role in labels for role in _CONTROL_PLANE_ROLES)


def first_label(labels: Mapping[str, str], keys: Iterable[str]) -> str:
    """The first non-empty value among the keys, or the empty string."""
    return next((value for key in keys if (value := labels.get(key, "").strip())), "")


def first_count(labels: Mapping[str, str], keys: Iterable[str]) -> int:
    """The first positive whole number among the keys' values, or 0."""
    values = (labels.get(key, "") for key in keys)
    return next((int(v) for v in values if re.fullmatch(r"0*[1-9][0-9]{0,5}", v)), 0)


@lru_cache(maxsize=2**12)
def digest(name: str) -> str:
    """What stands for a tenant's pod or workload in an object that every node can read."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]


@lru_cache(maxsize=2**14)
def object_names(node_name: str) -> tuple[str, str]:
    """The usual name of a node's NodeTwin and NodeHardware, and the name to use when it is taken.

    `a.b` and `a-b` share the usual name. Whichever comes second takes the other, so readers
    look under both and trust only `spec.nodeName`.
    """
    usual = re.sub(r"[^a-z0-9-]", "-", node_name.lower()).strip("-")
    suffix = digest(node_name)[:10]
    return usual, f"{usual[: _LONGEST_NAME - len(suffix) - 1]}-{suffix}"


class _NodeSpec(Protocol):
    """The spec of an object that there is one of for each node."""

    @property
    def node_name(self) -> str:
        """The node that it is about."""


class _PerNode(Protocol):
    """A NodeTwin or a NodeHardware."""

    @property
    def spec(self) -> _NodeSpec:
        """Its spec."""


PerNode = TypeVar("PerNode", bound=_PerNode)


def object_of(node_name: str, by_name: Mapping[str, PerNode]) -> PerNode | None:
    """A node's NodeTwin or NodeHardware, among the objects of that kind."""
    for name in object_names(node_name):
        if (found := by_name.get(name)) and found.spec.node_name == node_name:
            return found
    return None
